package ring

import "fmt"

// A Reservation lends consecutive slots of a ring to one goroutine until
// [Reservation.Commit]. Meanwhile the other goroutines on the same side of the
// ring wait, so keep it short. Its holder must not use that side either: the
// call would panic on a single side and wait forever on a shared one.
//
// An empty reservation holds nothing and need not be committed.
type Reservation[T any] struct {
	// First and then Second are the slots, in queue order. Second is empty
	// unless they wrap around the end of the ring's storage.
	First, Second []T

	ring  *Ring[T]
	side  *side
	start uint64
	n     int
}

// ReserveEnqueue lends up to n free slots for the caller to fill. What they
// hold beforehand is unspecified.
func (r *Ring[T]) ReserveEnqueue(n int) Reservation[T] { return r.reserve(&r.prod, n) }

// ReserveDequeue lends up to n of the oldest elements, in place.
func (r *Ring[T]) ReserveDequeue(n int) Reservation[T] { return r.reserve(&r.cons, n) }

func (r *Ring[T]) reserve(s *side, most int) Reservation[T] {
	start, n := s.hold(most)
	if n == 0 {
		return Reservation[T]{}
	}
	first, second := r.span(start, n)
	return Reservation[T]{First: first, Second: second, ring: r, side: s, start: start, n: n}
}

// Len returns the number of slots reserved.
func (v *Reservation[T]) Len() int { return v.n }

// Commit enqueues or dequeues the first n slots and gives the rest back, in
// every mode: elements not dequeued stay at the front of the ring. It leaves the
// reservation empty, so a deferred Commit(0) is a safe way to cancel.
// It panics unless n is between 0 and Len.
func (v *Reservation[T]) Commit(n int) {
	if n < 0 || n > v.n {
		panic(fmt.Sprintf("ring: Commit(%d) of a reservation of %d slots", n, v.n))
	}
	if v.n == 0 {
		return
	}
	r := v.ring
	if !v.side.heldAt(v.start) {
		panic("ring: a copy of this reservation was already committed")
	}
	if r.pointers {
		if v.side == &r.cons {
			r.vacate(v.start, n)
		} else {
			r.vacate(v.start+uint64(n), v.n-n)
		}
	}
	v.side.commit(v.start, n)
	*v = Reservation[T]{}
}
