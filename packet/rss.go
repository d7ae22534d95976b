package packet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
)

// HashFields is a set of the kinds of packet that receive-side scaling hashes.
// TCP and UDP hash on addresses and ports. Fragments, other protocols, and TCP
// or UDP whose bit is clear hash on addresses, if their IP version's bit is set.
type HashFields uint32

// The kinds of packet. HashAll stays these six, whatever kinds are added.
const (
	HashIPv4 HashFields = 1 << iota
	HashTCPv4
	HashUDPv4
	HashIPv6
	HashTCPv6
	HashUDPv6

	HashAll = HashIPv4 | HashTCPv4 | HashUDPv4 | HashIPv6 | HashTCPv6 | HashUDPv6
)

const (
	portsLen     = 4
	maxHashInput = 2*16 + portsLen
	rssKeyLen    = maxHashInput + 4
)

// DefaultRSSKey returns the 40-byte key of Microsoft's RSS specification.
func DefaultRSSKey() []byte {
	return []byte{
		0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67,
		0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
		0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30,
		0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
	}
}

// SymmetricRSSKey returns a 40-byte key under which both directions of a flow
// hash alike, because it repeats every 16 bits.
func SymmetricRSSKey() []byte { return bytes.Repeat([]byte{0x6d, 0x5a}, rssKeyLen/2) }

// Hasher computes the Toeplitz hash that a NIC uses to choose a receive queue.
// It is safe for concurrent use.
type Hasher struct {
	fields HashFields
	table  [maxHashInput]hashTable
}

// hashTable holds the hash of each value of the byte at one position.
type hashTable [256]uint32

// NewHasher returns a Hasher for a key of at least 40 bytes. The longer keys of
// some NICs are accepted; their extra bytes never affect a hash.
func NewHasher(key []byte, fields HashFields) (*Hasher, error) {
	if len(key) < rssKeyLen {
		return nil, fmt.Errorf("packet: an RSS key of %d bytes: give at least %d, as DefaultRSSKey does", len(key), rssKeyLen)
	}
	if unknown := fields &^ HashAll; unknown != 0 {
		return nil, fmt.Errorf("packet: unknown RSS hash fields %#x: choose among the bits of HashAll", uint32(unknown))
	}
	h := &Hasher{fields: fields}
	for at := range h.table {
		window := uint64(binary.BigEndian.Uint32(key[at:]))<<8 | uint64(key[at+4])
		table := &h.table[at]
		for v := uint(1); v < 256; v++ {
			table[v] = table[v&(v-1)] ^ uint32(window>>(1+bits.TrailingZeros(v)))
		}
	}
	return h, nil
}

// Frame returns the hash of an Ethernet frame, looking past VLAN tags and IPv6
// extension headers. It reports false if the frame is of no kind that h hashes.
func (h *Hasher) Frame(frame []byte) (hash uint32, ok bool) {
	if isPlainIPv4(frame) && h.fields.withPorts(Protocol(frame[EthernetLen+9])) {
		tuple := frame[EthernetLen+ipv4SourceAt:]
		return h.word(0, tuple) ^ h.word(4, tuple[4:]) ^ h.word(8, tuple[8:]), true
	}
	var l layout
	if !l.parse(frame) {
		return 0, false
	}
	fields := h.fields
	if !l.isIPv4() {
		fields /= HashIPv6 // onto the IPv4 bits
	}
	// To adapters and to flow rules, whatever has a fragment header is a fragment.
	withPorts := !l.fragment && !l.fragmentable && !l.authenticated && l.transport+portsLen <= len(frame) && fields.withPorts(l.protocol)
	if !withPorts && fields&HashIPv4 == 0 {
		return 0, false
	}
	addresses := frame[l.source:][:2*l.addrLen]
	for at := 0; at < len(addresses); at += 4 {
		hash ^= h.word(at, addresses[at:])
	}
	if withPorts {
		hash ^= h.word(len(addresses), frame[l.transport:])
	}
	return hash, true
}

// isPlainIPv4 reports whether frame has no tag or options, is no fragment and
// reaches past the ports, which then follow the addresses directly.
func isPlainIPv4(frame []byte) bool {
	return len(frame) >= EthernetLen+IPv4Len+portsLen &&
		binary.BigEndian.Uint32(frame[etherTypeAt:])>>8 == uint32(EtherTypeIPv4)<<8|0x45 &&
		binary.BigEndian.Uint16(frame[EthernetLen+6:])&(ipv4MoreFragments|ipv4OffsetMask) == 0
}

// withPorts reports whether the IPv4 bits of f ask for the ports of p.
func (f HashFields) withPorts(p Protocol) bool {
	return p == ProtocolTCP && f&HashTCPv4 != 0 || p == ProtocolUDP && f&HashUDPv4 != 0
}

// word returns the hash of four bytes at a position in the input.
func (h *Hasher) word(at int, data []byte) uint32 {
	t, w := (*[4]hashTable)(h.table[at:]), (*[4]byte)(data)
	return t[0][w[0]] ^ t[1][w[1]] ^ t[2][w[2]] ^ t[3][w[3]]
}
