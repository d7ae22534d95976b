package mbuf

// Write appends a copy of data to the packet, adding segments as needed. If the
// pool has too few buffers it reports false and leaves the packet as it was.
func (c *Cache) Write(b Buf, data []byte) bool {
	head := b.header()
	before := int(head.packetLen)
	last := head.lastSegment()
	for fill := last.exclusive(); ; fill = true {
		if fill {
			end := last.offset + last.segmentLen
			n := copy(last.span(end, last.tailroom()), data)
			last.segmentLen += uint16(n)
			head.packetLen += uint32(n)
			data = data[n:]
		}
		if len(data) == 0 {
			return true
		}
		segment, ok := c.Alloc()
		if !ok {
			c.Truncate(b, before)
			return false
		}
		last.link(segment.header())
		last = segment.header()
	}
}

// Truncate shortens the packet to at most n bytes, freeing the segments that
// are no longer needed.
func (c *Cache) Truncate(b Buf, n int) {
	h := b.header()
	n = min(max(n, 0), int(h.packetLen))
	h.packetLen = uint32(n)
	h.shortened()
	for n > int(h.segmentLen) {
		n -= int(h.segmentLen)
		h = h.nextSegment()
	}
	h.segmentLen = uint16(n)
	if rest := h.nextSegment(); rest != nil {
		h.owner &^= stateChained
		c.Free(rest.handle())
	}
}
