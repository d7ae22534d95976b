package mbuf

import (
	"iter"
	"math"
)

// Buf is a handle to a packet buffer. The zero Buf refers to nothing.
type Buf struct {
	life life // empty unless debugging
	addr uintptr
}

// IsZero reports whether b refers to nothing.
func (b Buf) IsZero() bool { return b.addr == 0 }

// Bytes returns the first segment's data, with its capacity clipped. The slice
// is valid until b is freed or sent, and may be written only if [Buf.Writable].
func (b Buf) Bytes() []byte { return b.header().bytes() }

// Len returns the length of the whole packet.
func (b Buf) Len() int { return int(b.header().packetLen) }

// Headroom returns how many bytes Prepend can add.
func (b Buf) Headroom() int { return int(b.header().offset) }

// Tailroom returns how many bytes Append can add.
func (b Buf) Tailroom() int { return b.header().lastSegment().tailroom() }

// Prepend grows the packet by n bytes at its front and returns them,
// uninitialised. It returns nil if the headroom is short or shared with a clone.
func (b Buf) Prepend(n int) []byte {
	h := b.header()
	if uint(n) > uint(h.offset) || !h.exclusive() {
		return nil
	}
	h.offset -= uint16(n)
	h.segmentLen += uint16(n)
	h.packetLen += uint32(n)
	return h.span(h.offset, n)
}

// Append grows the last segment by n bytes and returns them, uninitialised. It
// returns nil if the tailroom is short or shared with a clone. [Cache.Write]
// adds segments as needed.
func (b Buf) Append(n int) []byte {
	h := b.header()
	last := h.lastSegment()
	if uint(n) > uint(last.tailroom()) || !last.exclusive() {
		return nil
	}
	end := last.offset + last.segmentLen
	last.segmentLen += uint16(n)
	h.packetLen += uint32(n)
	return last.span(end, n)
}

// TrimFront removes n bytes from the first segment. It reports false, and
// changes nothing, if that segment is shorter. Removing the header that has an
// unfinished checksum, as decapsulation may, makes the checksum's state unknown.
func (b Buf) TrimFront(n int) bool {
	h := b.header()
	if uint(n) > uint(h.segmentLen) {
		return false
	}
	if h.flags&flagUnfinished != 0 && h.checksumStart-h.offset < uint16(n) {
		h.dropTransport()
	}
	h.offset += uint16(n)
	h.segmentLen -= uint16(n)
	h.packetLen -= uint32(n)
	return true
}

// TrimBack removes n bytes from the last segment. It reports false, and changes
// nothing, if that segment is shorter. [Cache.Truncate] crosses segments.
func (b Buf) TrimBack(n int) bool {
	h := b.header()
	last := h.lastSegment()
	if uint(n) > uint(last.segmentLen) {
		return false
	}
	last.segmentLen -= uint16(n)
	h.packetLen -= uint32(n)
	h.shortened()
	return true
}

// Chained reports whether another segment follows b.
func (b Buf) Chained() bool { return b.header().owner&stateChained != 0 }

// Next returns the segment after b, or the zero Buf. The packet keeps owning
// it: use only its Bytes, Addr, IOVA, Chained and Next. A segment may be empty.
func (b Buf) Next() Buf {
	if next := b.header().nextSegment(); next != nil {
		return next.handle()
	}
	return Buf{}
}

// Segments yields the data of each segment in order.
func (b Buf) Segments() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for h := b.header(); h != nil && yield(h.bytes()); {
			h = h.nextSegment()
		}
	}
}

// Chain appends the packet tail to b, which takes ownership of it. The metadata
// of tail is dropped, but b may be new headers for it: so unless b has an
// unfinished checksum, it takes over that of tail, and the segment size.
func (b Buf) Chain(tail Buf) {
	h, t := b.header(), tail.header()
	if t.flags&^h.flags&flagUnfinished != 0 {
		start, offset, _ := tail.UnfinishedChecksum()
		if start += b.Len(); start <= math.MaxUint16 {
			b.SetUnfinishedChecksum(start, offset)
			b.SetSegmentSize(t.segmentSize)
		}
	}
	h.lastSegment().link(t)
	h.packetLen += t.packetLen
}

// CopyTo copies the packet's bytes from offset on into dst, across segments,
// and returns how many it copied.
func (b Buf) CopyTo(dst []byte, offset int) int {
	copied := 0
	for h := b.header(); h != nil && copied < len(dst); h = h.nextSegment() {
		if data := h.bytes(); offset < len(data) {
			copied += copy(dst[copied:], data[offset:])
			offset = 0
		} else {
			offset -= len(data)
		}
	}
	return copied
}

// Writable reports whether the packet's bytes may be changed, which is so
// unless a clone shares them. See [Cache.MakeWritable].
func (b Buf) Writable() bool {
	return b.header().owner&stateMask == 0 || b.allExclusive()
}

// allExclusive stays out of line, so that Writable's common case inlines.
//
//go:noinline
func (b Buf) allExclusive() bool {
	for h := b.header(); h != nil; h = h.nextSegment() {
		if !h.exclusive() {
			return false
		}
	}
	return true
}

// Private returns the application's bytes in this buffer, as reserved by
// [PoolConfig.PrivateSize]. They are zero when the pool is made and are never
// cleared, copied or cloned. Do not store Go pointers in them.
func (b Buf) Private() []byte { return b.header().private() }
