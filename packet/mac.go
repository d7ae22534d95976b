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

// UnmarshalText accepts the six-byte forms of [net.ParseMAC], and DPDK's: six
// groups of one or two digits, or three of four, between colons, hyphens or dots.
func (m *MAC) UnmarshalText(text []byte) error {
	parsed, err := net.ParseMAC(usualMAC(strings.TrimSpace(string(text))))
	if err != nil || len(parsed) != len(m) {
		return fmt.Errorf("packet: %.64q is not a MAC address: write six hexadecimal bytes, as in 02:00:5e:10:00:01", text)
	}
	*m = MAC(parsed)
	return nil
}

// usualMAC respells DPDK's forms as net.ParseMAC wants them.
func usualMAC(text string) string {
	i := strings.IndexAny(text, ":-.")
	if i < 0 {
		return text
	}
	groups := strings.Split(text, text[i:i+1])
	if len(groups) == 3 {
		return strings.Join(groups, ".")
	}
	for i, group := range groups {
		if len(group) == 1 {
			groups[i] = "0" + group
		}
	}
	return strings.Join(groups, ":")
}
