package ethdev

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/ring"
)

const (
	// quietSpell is how long queues must stay empty before a worker sleeps. It
	// outlasts the gaps of a loaded link, so that load is served by polling.
	quietSpell = 200 * time.Microsecond
	// pollsPerClock keeps reading the clock out of most empty polls.
	pollsPerClock = 16
	// settle bounds the first sleep after arming. A peer in shared memory may
	// publish a packet and test our flag with no fence between; looking again
	// once its store must have landed closes that race at no cost to the peer.
	settle = time.Millisecond
	// nap bounds a sleep on a queue that has nothing to wake us with.
	nap = 2 * time.Millisecond
	// longestSleep returns control to the worker now and then, for its timers.
	longestSleep = time.Second
)

// Sleeper lets a worker sleep while its receive queues are quiet, trading
// microseconds on the first packet after a pause for an idle CPU. It belongs to
// the goroutine that has the queues.
type Sleeper struct {
	emptyPolls int
	quietSince time.Time
	queues     []*RxQueue
	rings      []Ring
	worker     *workers.Worker // may be nil
	byHand     bool            // a test turns the worker
	fds        []unix.PollFd
	ctx        context.Context
	unhook     func() bool
	limit      time.Duration // of this turn's sleep

	asleep, woken atomic.Bool // for Wake

	mu    sync.Mutex // keeps wake from writing to a closed descriptor
	event eventfd.FD
}

// NewSleeper watches some leased queues. A sleep ends when a packet arrives,
// one of their ports closes, or ctx ends, and after a second at most. Queues
// whose driver cannot wake anybody are polled every two milliseconds.
//
// A worker is offline while it sleeps, if the queues have its cache, or it passes its own
// Context and no queue.
func NewSleeper(ctx context.Context, queues ...*RxQueue) (*Sleeper, error) {
	event, err := eventfd.New()
	if err != nil {
		return nil, fmt.Errorf("ethdev: %w", err)
	}
	s := &Sleeper{ctx: ctx, event: event, worker: workers.Caller(ctx), limit: longestSleep, fds: make([]unix.PollFd, 0, len(queues)+1)}
	s.unhook = context.AfterFunc(ctx, s.wake)
	for _, rx := range queues {
		if q := rx.q; q != nil {
			s.queues, s.worker = append(s.queues, rx), q.worker
			q.port.mu.Lock()
			q.wake = s.wake
			q.port.mu.Unlock()
		}
	}
	s.byHand = s.worker.ByHand()
	return s, nil
}

// Ring is a [ring.Ring] of any element.
type Ring interface {
	Arm(ring.Waker) (ready bool)
	Disarm(ring.Waker)
}

// Watch has a sleep also end when one of these rings holds something. Their producers
// need do nothing. Several Sleepers may watch one ring, and are all woken.
func (s *Sleeper) Watch(rings ...Ring) { s.rings = append(s.rings, rings...) }

// Polled ends a turn of the polling loop that moved n packets in all. It sleeps
// if turns have been empty for a while. Packets still to be sent count as moved.
func (s *Sleeper) Polled(n int) {
	switch {
	case s.byHand:
		s.worker.WouldSleep(s.woken.Swap(false) || n > 0, s.limit)
	case n > 0:
		s.emptyPolls = 0
	default:
		s.empty()
	}
	s.limit = longestSleep
}

// WakeWithin keeps this turn's sleep from lasting longer than d, as for a timer that is
// due. Call it before Polled, on each turn. The shortest wins.
func (s *Sleeper) WakeWithin(d time.Duration) { s.limit = min(s.limit, d) }

// Wake ends a sleep, or prevents the next. Any goroutine may call it, after it has left
// work for the worker. It makes a system call only if the worker is asleep.
func (s *Sleeper) Wake() {
	if !s.woken.Swap(true) && s.asleep.Load() {
		s.wake()
	}
}

func (s *Sleeper) empty() {
	const asleep = -1 // nothing has come since the last sleep
	if s.emptyPolls != asleep {
		if s.emptyPolls++; s.emptyPolls == pollsPerClock {
			s.quietSince = time.Now()
		}
		if s.emptyPolls%pollsPerClock != 0 || time.Since(s.quietSince) < quietSpell {
			return
		}
	}
	if s.sifted() {
		s.emptyPolls = 0
		return
	}
	s.asleep.Store(true)
	defer s.asleep.Store(false)
	if s.woken.Swap(false) || s.limit <= 0 { // pairs with Wake
		s.emptyPolls = 0
		return
	}
	s.emptyPolls = asleep
	s.worker.Offline(func() {
		if !s.wait(min(settle, s.limit)) && s.limit > settle {
			s.wait(s.limit - settle)
		}
	})
	for _, r := range s.rings {
		r.Disarm(s)
	}
	for _, rx := range s.queues {
		if q := rx.q; q != nil {
			q.sleeper.Store(nil)
			if w, ok := q.receiver.(Waker); ok {
				w.Disarm(q)
			}
		}
	}
}

// sifted reports whether a queue that looks quiet has been dropping packets or handing them on.
func (s *Sleeper) sifted() (busy bool) {
	for _, rx := range s.queues {
		if q := rx.q; q != nil && q.sifted {
			busy, q.sifted = true, false
		}
	}
	return busy
}

// wait arms the queues and reports whether something happened within limit.
func (s *Sleeper) wait(limit time.Duration) bool {
	s.fds = append(s.fds[:0], unix.PollFd{Fd: int32(s.event), Events: unix.POLLIN})
	for _, r := range s.rings {
		if r.Arm(s) {
			return true
		}
	}
	for _, rx := range s.queues {
		q := rx.q
		if q == nil || !q.begin() {
			continue
		}
		if q.sleeper.Store(s); q.hasMail() {
			return true
		}
		if q.end != nil {
			continue
		}
		fd, ready := -1, false
		if w, ok := q.receiver.(Waker); ok {
			fd, ready = w.Arm(q)
		}
		switch {
		case ready:
			return true
		case fd < 0:
			limit = min(limit, nap)
		default:
			s.fds = append(s.fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
		}
	}
	if s.ctx.Err() != nil {
		return true
	}
	timeout := unix.NsecToTimespec(int64(limit))
	n, _ := unix.Ppoll(s.fds, &timeout, nil) // a signal is just an early wake-up
	if s.fds[0].Revents != 0 {
		s.event.Clear()
	}
	return n != 0
}

func (s *Sleeper) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.event >= 0 {
		s.event.Signal()
	}
}

// Close frees the Sleeper, which must not be used again.
func (s *Sleeper) Close() {
	s.unhook()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.event >= 0 {
		s.event.Close()
		s.event = -1
	}
}
