// Package bufabi tells amd64 assembly outside mbuf where a buffer header keeps
// its fields. mbuf does not compile if these are wrong.
package bufabi

// Byte offsets from a handle's address.
const (
	Offset     = 0  // uint16: of the data within the room
	SegmentLen = 2  // uint16
	PacketLen  = 4  // uint32
	Flags      = 10 // uint16
	Room       = 16 // address
	Owner      = 24 // word with the state bits
	Hash       = 40 // uint32
)

// Bits of Flags, besides the values of mbuf.Checksum.
const (
	OffloadBits = 15
	HashBit     = 1 << 11
)

// NotPlainBits, in Owner, say that the buffer is chained or that a clone may share it.
const NotPlainBits = 7
