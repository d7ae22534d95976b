package workers

import (
	"sync"
	"time"
)

// Hand lets a test turn a crew's workers one at a time. Each waits, offline, in Attend
// until it is given a turn or told to stop. One goroutine calls the methods.
type Hand struct {
	changed chan struct{} // a worker has begun to wait, or has returned

	mu       sync.Mutex
	seats    []seat
	stopping bool
}

// Turn is what a worker did in one turn of its loop.
type Turn struct {
	Moved bool
	// Sleeps says that it would now have slept, for Sleep at most.
	Sleeps bool
	Sleep  time.Duration
}

type seat struct {
	hand    *Hand
	granted sync.Cond
	state   seatState
	last    Turn
	next    Turn // the worker's own, until its turn ends
}

type seatState uint8

const (
	absent seatState = iota
	working
	waiting
)

// ByHand makes the workers wait for turns. Call it before they run.
func (c *Crew) ByHand() *Hand {
	c.hand = &Hand{changed: make(chan struct{}, 1), seats: make([]seat, len(c.workers))}
	for i := range c.workers {
		s := &c.hand.seats[i]
		s.hand, s.granted.L, c.workers[i].seat = c.hand, &c.hand.mu, s
	}
	c.request(waitTurn, 0)
	return c.hand
}

// Await waits until some workers are waiting and none is at work. It reports false if abort ends first.
func (h *Hand) Await(abort <-chan struct{}) bool {
	for !h.still() {
		select {
		case <-h.changed:
		case <-abort:
			return false
		}
	}
	return true
}

func (h *Hand) still() (still bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range h.seats {
		if h.seats[i].state == working {
			return false
		}
		still = still || h.seats[i].state == waiting
	}
	return still
}

// Grant starts a worker's turn, if it is waiting for one.
func (h *Hand) Grant(worker int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := &h.seats[worker]; s.state == waiting {
		s.set(working)
	}
}

// Last returns the last turn of a worker, if it is waiting.
func (h *Hand) Last(worker int) (turn Turn, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.seats[worker].last, h.seats[worker].state == waiting
}

// release sets the workers going, to start or to stop. A nil Hand does nothing.
func (h *Hand) release(stopping bool) {
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stopping = stopping
	for i := range h.seats {
		if s := &h.seats[i]; !stopping || s.state == waiting {
			s.set(working)
		}
	}
}

// set needs the lock.
func (s *seat) set(state seatState) {
	if s.state = state; state == working {
		s.granted.Signal()
		return
	}
	select {
	case s.hand.changed <- struct{}{}:
	default:
	}
}

func (s *seat) wait() {
	s.hand.mu.Lock()
	defer s.hand.mu.Unlock()
	if s.last, s.next = s.next, (Turn{}); s.hand.stopping {
		return
	}
	for s.set(waiting); s.state == waiting; {
		s.granted.Wait()
	}
}

func (s *seat) leave() {
	if s != nil {
		s.hand.mu.Lock()
		defer s.hand.mu.Unlock()
		s.set(absent)
	}
}

// ByHand reports whether a test turns the worker, which must then never sleep. It may be nil.
func (w *Worker) ByHand() bool { return w != nil && w.seat != nil }

// WouldSleep takes the place of a sleep in a worker that is turned by hand.
func (w *Worker) WouldSleep(busy bool, limit time.Duration) {
	w.seat.next = Turn{Moved: busy, Sleeps: true, Sleep: limit}
}
