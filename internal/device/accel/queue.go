package accel

import (
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
)

// How far a device has got with closing.
const (
	running  = iota
	stopping // take no more operations; the device may still write to those in flight
	stopped  // DMA has ended, so those in flight can be handed back
)

// Counters are a queue's totals. Each class says what it counts where.
type Counters [8]uint64

// Queue holds the operations in flight on one queue, oldest first. Only the
// goroutine that leased it may call its methods, unless they say otherwise.
type Queue[Op any] struct {
	_        cpu.CacheLinePad
	pushed   atomic.Uint64 // also aligns what follows on 32-bit machines
	popped   uint64
	counters Counters
	state    atomic.Uint32
	ring     []*Op

	// Guarded by the device's lock.
	leased bool
	zero   Counters
	_      cpu.CacheLinePad
}

// Push records as many of ops as there is room for, and returns those. It is a
// full barrier: whoever changes something and then calls Pushed either sees
// these operations or has its change seen by this goroutine.
func (q *Queue[Op]) Push(ops []*Op) []*Op {
	pushed := q.pushed.Load()
	ops = ops[:min(len(ops), len(q.ring)-int(pushed-q.popped))]
	if len(ops) > 0 {
		n := copy(q.ring[pushed&uint64(len(q.ring)-1):], ops)
		copy(q.ring, ops[n:])
		q.pushed.Store(pushed + uint64(len(ops)))
	}
	return ops
}

// At returns the operation in flight that has i before it.
func (q *Queue[Op]) At(i int) *Op { return q.ring[(int(q.popped)+i)&(len(q.ring)-1)] }

// Pop forgets the n oldest operations.
func (q *Queue[Op]) Pop(n int) { barrier.StoreRelease64(&q.popped, q.popped+uint64(n)) }

// Pushed returns how many operations there have ever been. Any goroutine may call it.
func (q *Queue[Op]) Pushed() uint64 { return q.pushed.Load() }

// Popped returns how many of those are over. Any goroutine may call it.
func (q *Queue[Op]) Popped() uint64 { return barrier.LoadAcquire64(&q.popped) }

// Count adds to a counter. With one writer, an ordered store does in place of
// an atomic addition.
func (q *Queue[Op]) Count(counter int, n uint64) {
	barrier.StoreRelease64(&q.counters[counter], q.counters[counter]+n) // pairs with load
}

func (q *Queue[Op]) load() (now Counters) {
	for c := range now {
		now[c] = barrier.LoadAcquire64(&q.counters[c])
	}
	return now
}
