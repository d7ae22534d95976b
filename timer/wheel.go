// Package timer keeps many timers for one goroutine, such as a worker, which asks on each
// turn of its loop which have expired. Nothing allocates after [NewWheel].
package timer

import (
	"fmt"
	"iter"
	"math/bits"
	"time"
)

// MaxTimers is the most that a wheel can hold.
const MaxTimers = 1 << 27

// A time in ticks is a number of base 64, with a level of slots for each digit. A timer
// waits at the highest digit in which it differs from the present, and moves down when
// the present reaches its slot.
const (
	digitBits = 6
	slots     = 1 << digitBits
	levels    = (63 + digitBits - 1) / digitBits
)

// ID names a running timer. It goes stale when that expires or is stopped. The zero ID names none.
type ID struct{ index, generation uint32 }

type node[T any] struct {
	due            uint64 // in ticks
	next, previous uint32 // in a slot's ring, or next in the free list
	generation     uint32 // odd while it runs
	slot           uint16
	value          T
}

// Wheel is a hierarchical timing wheel, whose timers each carry a T. Starting, stopping
// and expiring one take constant time. Times are those of any monotonic clock, such as
// eal.Worker.Now. One goroutine at a time may use a Wheel.
type Wheel[T any] struct {
	tick     time.Duration
	present  uint64
	occupied [levels]uint64 // a bit for each slot
	first    [levels * slots]uint32
	nodes    []node[T] // 0 stands for none
	free     uint32
	running  int
}

// NewWheel returns a wheel with room for so many timers. A timer never expires early, and is due
// at most one tick late.
func NewWheel[T any](timers int, tick time.Duration) (*Wheel[T], error) {
	if timers < 1 || timers > MaxTimers || tick <= 0 {
		return nil, fmt.Errorf("timer: %d timers with a tick of %v: choose 1 to %d, and a tick above zero", timers, tick, MaxTimers)
	}
	return &Wheel[T]{tick: tick, nodes: make([]node[T], 1, 1+timers)}, nil
}

// Len returns how many timers are running.
func (w *Wheel[T]) Len() int { return w.running }

// Start starts a timer that is due at a time. It reports false if the wheel is full.
func (w *Wheel[T]) Start(due time.Duration, value T) (ID, bool) {
	i := w.free
	switch {
	case i != 0:
		w.free = w.nodes[i].next
	case len(w.nodes) < cap(w.nodes):
		i, w.nodes = uint32(len(w.nodes)), w.nodes[:len(w.nodes)+1]
	default:
		return ID{}, false
	}
	n := &w.nodes[i]
	n.generation, n.value, n.due = n.generation+1, value, w.ticks(due)
	w.running++
	w.link(i)
	return ID{i, n.generation}, true
}

// Reset gives a timer a new time, and reports whether it was still running.
func (w *Wheel[T]) Reset(id ID, due time.Duration) bool {
	if !w.runs(id) {
		return false
	}
	w.unlink(id.index)
	w.nodes[id.index].due = w.ticks(due)
	w.link(id.index)
	return true
}

// Stop cancels a timer, and reports whether it was still running.
func (w *Wheel[T]) Stop(id ID) bool {
	if !w.runs(id) {
		return false
	}
	w.release(id.index)
	return true
}

// Expired removes and yields the timers that are due by now, earliest first. The loop may
// start and stop timers; one that is due already is yielded too. Those that a break leaves wait
// for the next call.
func (w *Wheel[T]) Expired(now time.Duration) iter.Seq[T] {
	return func(yield func(T) bool) {
		for i := w.nextDue(now); i != 0 && yield(w.release(i)); {
			i = w.nextDue(now)
		}
	}
}

// Next returns a time before which no timer is due, to sleep until. It reports false if none runs.
func (w *Wheel[T]) Next() (time.Duration, bool) {
	_, start, ok := w.earliest()
	return time.Duration(min(start*uint64(w.tick), 1<<63-1)), ok
}

func (w *Wheel[T]) nextDue(now time.Duration) uint32 {
	for {
		slot, start, ok := w.earliest()
		if !ok || start*uint64(w.tick) > uint64(max(now, 0)) {
			return 0
		}
		if w.present = start; slot < slots {
			return w.first[slot]
		}
		for i := w.first[slot]; i != 0; i = w.first[slot] {
			w.unlink(i)
			w.link(i)
		}
	}
}

// earliest returns the first slot that has a timer, and the tick at which it begins.
func (w *Wheel[T]) earliest() (slot int, start uint64, ok bool) {
	for level, occupied := range w.occupied {
		if occupied != 0 {
			digit, shift := bits.TrailingZeros64(occupied), level*digitBits
			return level*slots + digit, (w.present>>shift&^(slots-1) | uint64(digit)) << shift, true
		}
	}
	return 0, 0, false
}

func (w *Wheel[T]) ticks(due time.Duration) uint64 {
	return max((uint64(max(due, 0))+uint64(w.tick)-1)/uint64(w.tick), w.present)
}

func (w *Wheel[T]) runs(id ID) bool {
	return id.index != 0 && int(id.index) < len(w.nodes) && w.nodes[id.index].generation == id.generation
}

// link puts a timer last in its slot.
func (w *Wheel[T]) link(i uint32) {
	n := &w.nodes[i]
	level := (bits.Len64(n.due^w.present|1) - 1) / digitBits
	digit := int(n.due >> (level * digitBits) % slots)
	n.slot = uint16(level*slots + digit)
	if first := w.first[n.slot]; first != 0 {
		n.next, n.previous = first, w.nodes[first].previous
		w.nodes[n.previous].next, w.nodes[first].previous = i, i
		return
	}
	n.next, n.previous, w.first[n.slot] = i, i, i
	w.occupied[level] |= 1 << digit
}

func (w *Wheel[T]) unlink(i uint32) {
	n := &w.nodes[i]
	w.nodes[n.previous].next, w.nodes[n.next].previous = n.next, n.previous
	if n.next == i {
		w.first[n.slot] = 0
		w.occupied[n.slot/slots] &^= 1 << (n.slot % slots)
	} else if w.first[n.slot] == i {
		w.first[n.slot] = n.next
	}
}

func (w *Wheel[T]) release(i uint32) T {
	w.unlink(i)
	value := w.nodes[i].value
	w.nodes[i] = node[T]{next: w.free, generation: w.nodes[i].generation + 1}
	w.free = i
	w.running--
	return value
}
