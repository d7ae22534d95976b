package packet

import (
	"math/bits"

	"github.com/gopmd/gopmd/mbuf"
)

// cursor walks the bytes of a packet across its segments.
type cursor struct {
	segment mbuf.Buf
	rest    []byte // of segment
}

func seek(b mbuf.Buf, offset int) cursor {
	c := cursor{b, b.Bytes()}
	for offset > 0 {
		n := len(c.take(offset))
		if n == 0 {
			break
		}
		offset -= n
	}
	return c
}

// take passes over up to n contiguous bytes and returns them. With n above zero
// it returns none only at the end of the packet.
func (c *cursor) take(n int) []byte {
	for len(c.rest) == 0 && c.segment.Chained() {
		c.segment = c.segment.Next()
		c.rest = c.segment.Bytes()
	}
	n = min(n, len(c.rest))
	data := c.rest[:n]
	c.rest = c.rest[n:]
	return data
}

// appendTo copies the next n bytes, which must exist, to the end of b. It reports
// false if the pool runs out.
func (c *cursor) appendTo(cache *mbuf.Cache, b mbuf.Buf, n int) bool {
	for n > 0 {
		data := c.take(n)
		if !cache.Write(b, data) {
			return false
		}
		n -= len(data)
	}
	return true
}

// write overwrites the next bytes, which must exist.
func (c *cursor) write(data []byte) {
	for len(data) > 0 {
		data = data[copy(c.take(len(data)), data):]
	}
}

// writeAt overwrites bytes of b, which must exist.
func writeAt(b mbuf.Buf, offset int, data []byte) {
	c := seek(b, offset)
	c.write(data)
}

// write16At overwrites a field of b, which must exist.
func write16At(b mbuf.Buf, offset int, v uint16) {
	if first := b.Bytes(); offset+2 <= len(first) {
		put16(first, offset, v)
	} else {
		writeAt(b, offset, []byte{byte(v >> 8), byte(v)})
	}
}

// ChecksumFrom is [Checksum] for a packet's bytes from an offset to its end, in all of its
// segments. seed is a [PseudoHeaderSum], or 0 for a protocol without a pseudo-header.
func ChecksumFrom(b mbuf.Buf, offset int, seed uint16) uint16 {
	return ^add(seed, sumRange(b, min(max(offset, 0), b.Len()), b.Len()))
}

// sumRange returns the sum of b's bytes between two offsets within it.
func sumRange(b mbuf.Buf, from, to int) uint16 {
	if first := b.Bytes(); to <= len(first) {
		return sum(first[from:to])
	}
	var total uint16
	for c, at := seek(b, from), from; at < to; {
		data := c.take(to - at)
		part := sum(data)
		if (at-from)%2 != 0 {
			part = bits.ReverseBytes16(part)
		}
		total = add(total, part)
		at += len(data)
	}
	return total
}

// headerRoom holds a copy of headers that may span segments.
type headerRoom [maxHeaders]byte

// scattered reports whether b's headers may reach past its first segment.
func scattered(b mbuf.Buf) bool { return b.Chained() && len(b.Bytes()) < maxHeaders }

// gather returns a copy of the first bytes of b.
func (r *headerRoom) gather(b mbuf.Buf) []byte { return r[:b.CopyTo(r[:], 0)] }

// leading returns enough of b's first bytes to hold its headers: its own, or a
// copy in room if they are scattered.
func leading(b mbuf.Buf, room *headerRoom) []byte {
	if scattered(b) {
		return room.gather(b)
	}
	return b.Bytes()
}
