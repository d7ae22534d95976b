package mbuf

import (
	"errors"

	"github.com/gopmd/gopmd/hugepage"
)

// This file holds what only drivers need.

// Addr returns the virtual address of the segment's first byte. Its room
// starts Headroom bytes earlier.
func (b Buf) Addr() uintptr {
	h := b.header()
	return h.room + uintptr(h.offset)
}

// IOVA returns the address at which a device sees the segment's first byte.
func (b Buf) IOVA() uint64 {
	h := b.header()
	return h.roomIOVA + uint64(h.offset)
}

// SetLen makes a buffer of one segment n bytes long, keeping its headroom, and
// returns those bytes. It panics if they do not fit its room.
func (b Buf) SetLen(n int) []byte {
	h := b.header()
	if uint(n) > uint(h.roomSize-h.offset) {
		panic("mbuf: SetLen beyond the buffer's room")
	}
	h.segmentLen, h.packetLen = uint16(n), uint32(n)
	return h.span(h.offset, n)
}

// SetSpan says where in its room a device put the n bytes of a buffer of one
// segment. It reports false, and changes nothing, if they do not fit.
func (b Buf) SetSpan(headroom, n int) bool {
	h := b.header()
	if uint(headroom) > uint(h.roomSize) || uint(n) > uint(h.roomSize)-uint(headroom) {
		return false
	}
	h.offset, h.segmentLen, h.packetLen = uint16(headroom), uint16(n), uint32(n)
	return true
}

// Block returns the memory that holds every buffer's room and nothing else: no
// header and no free list. It can serve as an AF_XDP UMEM and, if CheckForPeer
// allows, be shared with a peer. A room that fits a page never crosses one. The
// pool keeps owning the block.
func (p *Pool) Block() *hugepage.Block { return p.rooms }

// CheckForPeer returns an error unless Block has a descriptor of its own.
func (p *Pool) CheckForPeer() error {
	if fd, _ := p.rooms.File(); fd < 0 {
		return errors.New("the pool shares a gigantic page with memory that a peer must not see: make it with PoolConfig.ForPeer")
	}
	return nil
}

// BufAt returns the buffer whose room holds the byte at offset in Block, or the
// zero Buf. Ownership does not change: the caller must know that it holds it.
func (p *Pool) BufAt(offset int) Buf {
	index, ok := p.layout.roomAt(offset)
	if !ok {
		return Buf{}
	}
	return p.headerOf(index).handle()
}

// DataPool returns the pool whose Block holds the segment's bytes. For a clone
// that is the original's pool.
func (b Buf) DataPool() *Pool {
	h := b.header()
	if h.owner&stateClone != 0 {
		h = headerAt(h.parent)
	}
	return h.pool()
}
