package packet

import (
	"crypto/rand"
	"fmt"
	"net"
	"strings"
)

// MAC is an Ethernet address.
type MAC [6]byte

const (
	macGroup = 1 << 0
	macLocal = 1 << 1
)

// RandomMAC returns a locally administered unicast address.
func RandomMAC() MAC {
	var m MAC
	rand.Read(m[:])
	m[0] = m[0]&^macGroup | macLocal
	return m
}

// IsMulticast reports whether m names a group, as the broadcast address does.
func (m MAC) IsMulticast() bool { return m[0]&macGroup != 0 }

// String returns the address in the form 02:00:5e:10:00:01.
func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// MarshalText returns the same form as String.
func (m MAC) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText accepts the six-byte forms of [net.ParseMAC].
func (m *MAC) UnmarshalText(text []byte) error {
	parsed, err := net.ParseMAC(strings.TrimSpace(string(text)))
	if err != nil || len(parsed) != len(m) {
		return fmt.Errorf("packet: %.64q is not a MAC address: write six hexadecimal bytes, as in 02:00:5e:10:00:01", text)
	}
	*m = MAC(parsed)
	return nil
}
