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

// The kinds of packet.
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
	var l layout
	if !l.parse(frame) {
		return 0, false
	}
	fields := h.fields
	if !l.isIPv4() {
		fields /= HashIPv6 // onto the IPv4 bits
	}
	withPorts := !l.fragment && l.transport+portsLen <= len(frame) &&
		(l.protocol == ProtocolTCP && fields&HashTCPv4 != 0 || l.protocol == ProtocolUDP && fields&HashUDPv4 != 0)
	if !withPorts && fields&HashIPv4 == 0 {
		return 0, false
	}
	n := 2 * l.addrLen
	for at := 0; at < n; at += 4 {
		hash ^= hashWord((*[4]hashTable)(h.table[at:]), (*[4]byte)(frame[l.source+at:]))
	}
	if withPorts {
		hash ^= hashWord((*[4]hashTable)(h.table[n:]), (*[4]byte)(frame[l.transport:]))
	}
	return hash, true
}

func hashWord(t *[4]hashTable, word *[4]byte) uint32 {
	return t[0][word[0]] ^ t[1][word[1]] ^ t[2][word[2]] ^ t[3][word[3]]
}
