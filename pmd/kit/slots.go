package kit

import "github.com/gopmd/gopmd/mbuf"

// Slots has the buffers that a descriptor ring keeps alive. The device holds the
// slots from position Tail up to Next. Positions count up for ever, and wrap.
type Slots struct {
	Bufs       []mbuf.Buf // by slot; a slot may hold a zero Buf
	Tail, Next uint16
	size       int
}

// NewSlots returns empty slots. Their number is a power of two, at most 32768.
func NewSlots(size int) Slots { return Slots{Bufs: make([]mbuf.Buf, size), size: size} }

// Size returns the number of slots.
func (s *Slots) Size() int { return s.size }

// Held returns how many slots the device holds.
func (s *Slots) Held() int { return int(s.Next - s.Tail) }

// Room returns how many slots are free.
func (s *Slots) Room() int { return s.size - s.Held() }

// Slot returns the slot at a position.
func (s *Slots) Slot(position uint16) int { return int(position) & (s.size - 1) }

// Run returns the slot at a position, and how many of n slots lie between it and the
// ring's end. A loop over a run needs no wrapping.
func (s *Slots) Run(position uint16, n int) (slot, count int) {
	slot = s.Slot(position)
	return slot, min(n, s.size-slot)
}

// Push keeps b in the next slot, which must be free, and returns that slot.
func (s *Slots) Push(b mbuf.Buf) (slot int) {
	slot = s.Slot(s.Next)
	s.Bufs[slot] = b
	s.Next++
	return slot
}

// Alloc puts new packets of that port and length in the free slots from Next up to
// the ring's end, and reports whether the pool had enough. The caller describes
// them to the device and advances Next.
func (s *Slots) Alloc(cache *mbuf.Cache, port uint16, length int) (fresh []mbuf.Buf, enough bool) {
	slot, count := s.Run(s.Next, s.Room())
	n := cache.AllocPackets(s.Bufs[slot:][:count], port, length)
	return s.Bufs[slot:][:n], n == count
}

// Retire frees the n oldest slots. It gives their buffers to free, which is a
// cache's Free or [mbuf.Free].
func (s *Slots) Retire(n int, free func(...mbuf.Buf)) {
	for n > 0 {
		slot, count := s.Run(s.Tail, n)
		free(s.Bufs[slot:][:count]...)
		s.Tail, n = s.Tail+uint16(count), n-count
	}
}
