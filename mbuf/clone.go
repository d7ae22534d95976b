package mbuf

// Clone returns a packet that shares b's bytes and has its own lengths and
// metadata. Each is freed separately, by any goroutine, and both are read-only
// while the other lives. A clone takes one buffer per segment; Clone returns
// false if the pool has too few.
func (c *Cache) Clone(b Buf) (Buf, bool) {
	var clone Buf
	var last *header
	for source := b.header(); source != nil; source = source.nextSegment() {
		segment, ok := c.Alloc()
		if !ok {
			c.Free(clone)
			return Buf{}, false
		}
		h := segment.header()
		h.attach(source)
		if last == nil {
			clone = segment
		} else {
			last.link(h)
		}
		last = h
	}
	clone.CopyMetadata(b)
	return clone, true
}

// attach points h into the room that source uses.
func (h *header) attach(source *header) {
	parent := source
	if source.owner&stateClone != 0 {
		parent = headerAt(source.parent)
	} else if source.owner&stateShared == 0 {
		source.owner |= stateShared
		source.holders.Store(1)
	}
	parent.holders.Add(1)
	h.fresh, h.room, h.roomIOVA = source.fresh, source.room, source.roomIOVA
	h.parent = parent.address()
	h.owner |= stateClone
}

// Copy returns a copy of b's bytes and metadata in as few segments as hold
// them, or false if the pool has too few buffers.
func (c *Cache) Copy(b Buf) (Buf, bool) {
	duplicate, ok := c.Alloc()
	if !ok {
		return Buf{}, false
	}
	for data := range b.Segments() {
		if !c.Write(duplicate, data) {
			c.Free(duplicate)
			return Buf{}, false
		}
	}
	duplicate.CopyMetadata(b)
	return duplicate, true
}

// MakeWritable returns b if it is writable, and otherwise frees it and returns
// a copy. If the pool has too few buffers it returns b, unchanged, and false.
func (c *Cache) MakeWritable(b Buf) (Buf, bool) {
	if b.Writable() {
		return b, true
	}
	duplicate, ok := c.Copy(b)
	if !ok {
		return b, false
	}
	c.Free(b)
	return duplicate, true
}
