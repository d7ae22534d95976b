package hugepage

import (
	"errors"
	"fmt"
	"sync/atomic"
)

// Block is one allocation. Any goroutine may call its methods. It stays mapped
// until Free, even if it becomes unreachable.
type Block struct {
	memory  *Memory
	segment *segment
	offset  int  // within the segment
	taken   int  // from the segment, with padding
	private bool // it asked to be exclusive, but is not
	bytes   []byte
	freed   atomic.Bool
}

func newBlock(m *Memory, s *segment, r request, offset, size int) *Block {
	s.blocks++
	s.used += r.size
	return &Block{memory: m, segment: s, offset: offset, taken: r.size, private: r.Exclusive && !s.exclusive, bytes: s.bytes[offset : offset+size : offset+size]}
}

// Bytes returns the block's memory, which must not be touched after Free. For
// a freed block it returns nil.
func (b *Block) Bytes() []byte {
	if b.freed.Load() {
		return nil
	}
	return b.bytes
}

// Addr returns the virtual address of the first byte.
func (b *Block) Addr() uintptr { return addressOf(b.bytes) }

// Memory returns the memory that the block came from.
func (b *Block) Memory() *Memory { return b.memory }

// Size returns the size that Alloc was asked for.
func (b *Block) Size() int { return len(b.bytes) }

// PageSize returns the size of the physically contiguous pages that are
// guaranteed to lie behind the block. Transparent hugepages can be split at any
// time, so for them it is the base page size.
func (b *Block) PageSize() int { return b.segment.pageSize }

// IOVA returns the address at which a device finds the byte at offset. It
// panics if offset is outside the block.
func (b *Block) IOVA(offset int) uint64 {
	if offset < 0 || offset >= len(b.bytes) {
		panic(fmt.Sprintf("hugepage: offset %d is outside a block of %d bytes", offset, len(b.bytes)))
	}
	return b.segment.iovaAt(b.offset + offset)
}

// File returns the descriptor behind the block and the block's offset in it,
// or -1 after Free and where [Options.MayShare] has taken effect.
// The block still owns the descriptor. Unless the block is
// [Options.Exclusive], whoever receives it can reach other blocks too. The file
// is a whole number of [Block.PageSize] pages long.
func (b *Block) File() (fd int, offset int64) {
	if b.freed.Load() || b.private {
		return -1, 0
	}
	return b.segment.fd, int64(b.offset)
}

// Free gives the block back. Stop any device that uses it first. Freeing a
// block twice is an error and does no harm.
func (b *Block) Free() error {
	m, s := b.memory, b.segment
	m.mu.Lock()
	defer m.mu.Unlock()
	if b.freed.Swap(true) {
		return errors.New("hugepage: the block is already free")
	}
	s.free.give(uint64(b.offset), uint64(b.taken))
	s.used -= b.taken
	if s.blocks--; s.blocks > 0 {
		return nil
	}
	return prefixed(m.release(s))
}
