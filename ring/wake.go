package ring

import (
	"slices"
	"sync"
)

// A Waker is a consumer that sleeps, such as an ethdev.Sleeper. It must be comparable.
type Waker interface {
	// Wake is called by a producer. It must not block or use the ring.
	Wake()
}

type wakers struct {
	sync.Mutex
	armed []Waker
}

// Arm has the next enqueue call w.Wake, and then reports whether the ring holds anything. Most
// programs leave this to ethdev.Sleeper.Watch.
//
// Producers pay for no fence, so an enqueue that overlaps Arm may be missed in both ways.
// Sleep for only a millisecond at first, and then call Arm again.
func (r *Ring[T]) Arm(w Waker) (ready bool) {
	s := &r.prod
	s.wakers.Lock()
	defer s.wakers.Unlock()
	if !slices.Contains(s.wakers.armed, w) {
		s.wakers.armed = append(s.wakers.armed, w)
	}
	s.watched.Store(true)
	return r.Len() > 0
}

// Disarm undoes Arm.
func (r *Ring[T]) Disarm(w Waker) {
	s := &r.prod
	s.wakers.Lock()
	defer s.wakers.Unlock()
	s.wakers.armed = slices.DeleteFunc(s.wakers.armed, func(other Waker) bool { return other == w })
	s.watched.Store(len(s.wakers.armed) > 0)
}

func (s *side) wake() {
	s.wakers.Lock()
	defer s.wakers.Unlock()
	s.watched.Store(false)
	for _, w := range s.wakers.armed {
		w.Wake()
	}
	s.wakers.armed = slices.Delete(s.wakers.armed, 0, len(s.wakers.armed))
}
