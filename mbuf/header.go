package mbuf

import "sync/atomic"

// header describes one buffer. Headers lie apart from packet data, so a peer
// or device that can write the data cannot reach them. The packet path touches
// only the first cache line.
type header struct {
	fresh
	room     uintptr // address of the bytes in use; a clone's is its parent's
	owner    uintptr // address of the Pool, with state bits
	roomIOVA uint64

	// These are valid only under their flag, so allocation need not clear them.

	hash, mark     uint32
	headers        Headers
	vlan           VLAN
	checksumStart  uint16 // from room, so that Prepend and TrimFront keep it right
	checksumOffset uint16

	next      uintptr // valid under stateChained
	parent    uintptr // valid under stateClone
	timestamp int64
	uncut     uint32       // bytes that were on the wire but not captured
	holders   atomic.Int32 // of this buffer's own room; valid under stateShared
	index     uint32
	trace     trace
}

// fresh is all that allocation resets: 16 bytes, two stores.
type fresh struct {
	offset      uint16 // of the data within the room
	segmentLen  uint16
	packetLen   uint32
	port        uint16
	flags       uint16
	roomSize    uint16
	segmentSize uint16
}

// State bits in header.owner. They share a word with the pool's address so
// that one comparison tells Free that a buffer is plain: the cache's own, with
// one segment and one holder.
const (
	stateChained = 1 << iota
	stateShared  // clones point, or pointed, into this buffer's room
	stateClone   // room belongs to parent
	stateMask    = 7
)

// Bits in fresh.flags. The lowest are the Offload values.
const (
	flagUnfinished = uint16(OffloadChecksum)
	flagSegment    = uint16(OffloadSegmentation)
	flagVLAN       = uint16(OffloadVLAN)
	flagCRC        = uint16(OffloadCRC)
	offloadFlags   = flagUnfinished | flagSegment | flagVLAN | flagCRC

	typeShift = 4
	typeFlags = 15 << typeShift // a PacketType

	flagChecksumGood = 1 << 8
	flagChecksumBad  = 1 << 9
	flagHeaders      = 1 << 10
	flagHash         = 1 << 11
	flagMark         = 1 << 12
	flagTimestamp    = 1 << 13
	flagCut          = 1 << 14
	// flagFreed exposes a double free. Allocation clears it at no cost, with the
	// rest of fresh, so only Free pays for it.
	flagFreed = 1 << 15

	checksumFlags = flagUnfinished | flagCRC | flagChecksumGood | flagChecksumBad
)

// nextSegment returns nil after the last segment.
func (h *header) nextSegment() *header {
	if h.owner&stateChained == 0 {
		return nil
	}
	return headerAt(h.next)
}

func (h *header) lastSegment() *header {
	for h.owner&stateChained != 0 {
		h = headerAt(h.next)
	}
	return h
}

func (h *header) link(next *header) {
	h.next = next.address()
	h.owner |= stateChained
}

func (h *header) bytes() []byte {
	return h.span(h.offset, int(h.segmentLen))
}

func (h *header) tailroom() int {
	return int(h.roomSize) - int(h.offset) - int(h.segmentLen)
}

// exclusive reports whether nobody else can see this segment's bytes.
func (h *header) exclusive() bool {
	switch {
	case h.owner&stateClone != 0:
		return headerAt(h.parent).holders.Load() == 1
	case h.owner&stateShared != 0:
		return h.holders.Load() == 1 // pairs with the decrement in release
	}
	return true
}
