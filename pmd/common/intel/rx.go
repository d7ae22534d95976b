package intel

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

// The status bits that every receive descriptor has.
const (
	RxDone = 1 << 0 // DD
	RxEnd  = 1 << 1 // EOP
)

const maxBuffers = 17 // of one frame: 16 KiB in the smallest, and an empty one

// RxFormat says how to read the descriptors that a device has written back. Its functions
// get words in the machine's byte order.
type RxFormat struct {
	Wide bool // a descriptor takes two Descriptors, and the second is not read
	// Length returns how many bytes the device put in the descriptor's buffer.
	Length func(status uint64) int
	// Annotate gives a frame what its last descriptor says, and reports false for a bad frame.
	Annotate func(b mbuf.Buf, first, status uint64) bool
	// Harvest is the fast path. It gives each posted buffer its length and annotations, and
	// copies it to out, until that is full or a descriptor is not done. It also stops at any
	// frame that it leaves to the functions above, as it must one that is chained, bad, shorter
	// than a header or longer than longest. The three slices start at the same slot, and
	// the others are at least as long as out.
	Harvest func(out, posted []mbuf.Buf, ring []Descriptor, longest int) (n, bytes int)
}

// RxQueue is an [ethdev.Receiver].
type RxQueue struct {
	Ring
	slots                   kit.RxSlots
	format                  RxFormat
	link                    *kit.LinkState
	width, bufferLen, batch int

	partial kit.Partial
	buffers int  // in partial
	broken  bool // one of its descriptors made no sense
}

// Start hands the buffers to the device, which must have enabled the queue. The last one
// is kept back, as a tail that reached the head would mean an empty ring.
func (r *RxQueue) Start() {
	if r.slots.Held() > 0 {
		r.ring(r.slots.Slot(r.slots.Next - 1))
	}
}

// Receive implements [ethdev.Receiver].
func (r *RxQueue) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	if r.halted.Load() && !r.resumed(func() { r.rewind(q) }) {
		if r.link.Fault() != nil {
			q.End(r.link.Fault())
		}
		return 0, 0
	}
	s := &r.slots
	for n < len(bufs) && s.Held() > 0 {
		slot, count := s.Run(s.Tail, min(len(bufs)-n, s.Held()))
		ring := r.descriptors[slot*r.width:]
		status := ring[0].Status()
		if status&RxDone == 0 {
			break
		}
		if r.buffers == 0 {
			more, moreBytes := r.format.Harvest(bufs[n:n+count], s.Bufs[slot:], ring, min(q.MaxFrame(), r.bufferLen))
			if more > 0 {
				s.Tail, n, bytes = s.Tail+uint16(more), n+more, bytes+moreBytes
				continue
			}
		}
		kit.AfterCompletion()
		s.Tail++
		if b := r.take(q, s.Bufs[slot], LittleEndian(ring[0][0]), status); !b.IsZero() {
			bufs[n] = b
			n, bytes = n+1, bytes+b.Len()
		}
	}
	if s.Room() >= r.batch {
		before := s.Next
		if s.Refill(q); s.Next != before {
			r.ring(s.Slot(s.Next - 1))
		}
	} else if n == 0 && r.link.Fault() != nil {
		q.End(r.link.Fault())
	}
	return n, bytes
}

// take deals with any one descriptor, and returns the frame that it ends, if that is good.
func (r *RxQueue) take(q *ethdev.Queue, b mbuf.Buf, first, status uint64) mbuf.Buf {
	length := r.format.Length(status)
	if length > r.bufferLen || length == 0 && status&RxEnd == 0 {
		r.broken, length = true, 0
	}
	// A frame without an end must not drain the pool.
	if b.SetLen(length); r.buffers == 0 || r.buffers < maxBuffers && !r.broken {
		r.partial.Add(b)
		r.buffers++
	} else {
		r.broken = true
		q.Cache().Free(b)
	}
	if status&RxEnd == 0 {
		return mbuf.Buf{}
	}
	broken := r.broken
	r.buffers, r.broken = 0, false
	return r.partial.Finish(q, func(b mbuf.Buf) bool { return !broken && r.format.Annotate(b, first, status) })
}

// offer points descriptors at fresh buffers. That also clears their RxDone.
func (r *RxQueue) offer(slot int, fresh []mbuf.Buf) {
	offer(r.descriptors[slot*r.width:], fresh, r.width)
}

// rewind empties a ring that the device has forgotten, and counts the frames that were in it.
func (r *RxQueue) rewind(q *ethdev.Queue) {
	for at := r.slots.Tail; at != r.slots.Next; at++ {
		if r.descriptors[r.slots.Slot(at)*r.width].Status()&(RxDone|RxEnd) == RxDone|RxEnd {
			q.Count(ethdev.RxMissed, 1)
		}
	}
	r.empty()
}

func (r *RxQueue) empty() {
	r.slots.Empty()
	r.partial.Discard()
	r.buffers, r.broken = 0, false
}
