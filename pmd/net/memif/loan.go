package memif

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/sys/shm"
)

// A zero-copy client lends buffers that it reuses once it has disconnected. So
// it waits for the server to hang up, which ours does when no burst uses them.
const (
	drainTime  = 100 * time.Millisecond // for the server to read what was sent
	hangUpTime = time.Second
)

// loan is a server's use of such buffers. Each side writes its own word and
// then reads the other's: either enter finds the recall, or recall the burst.
type loan struct {
	bursts   atomic.Int32
	recalled atomic.Bool
}

// enter reports whether a burst may use the buffers. If so, leave must follow.
// Both do nothing without a loan.
func (l *loan) enter() bool {
	if l == nil {
		return true
	}
	if l.bursts.Add(1); l.recalled.Load() {
		l.leave()
		return false
	}
	return true
}

func (l *loan) leave() {
	if l != nil {
		l.bursts.Add(-1)
	}
}

// recall returns once no burst uses the buffers, nor ever will.
func (l *loan) recall() {
	for l.recalled.Store(true); l.bursts.Load() > 0; {
		time.Sleep(10 * time.Microsecond)
	}
}

// endLoan settles a zero-copy client's buffers, at either end of a connection
// that is over for that cause.
func (d *device) endLoan(s *session, c channel, cause error) {
	switch {
	case errors.Is(cause, errPeerGone): // a dead peer touches nothing more
	case s.loan != nil:
		s.loan.recall()
	case d.options.ZeroCopy:
		for limit := time.Now().Add(drainTime); errors.Is(cause, errStopped) && slices.ContainsFunc(s.tx, (*ring).unread) && time.Now().Before(limit); {
			time.Sleep(time.Millisecond)
		}
		c.disconnect(cause)
		c.awaitHangUp()
	}
}

// unread reports whether the peer has yet to take some of what was published.
// Any goroutine may call it.
func (r *ring) unread() (some bool) {
	shm.Guard(func() { some = barrier.LoadAcquire16(r.own) != barrier.LoadAcquire16(r.peer) })
	return some
}
