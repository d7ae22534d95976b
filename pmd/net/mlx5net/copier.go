package mlx5net

import (
	"sync"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// A queue that copies packets into its requests frees them at once, so a long burst of
// them needs no completion of its own. Only the counters miss it, and only if no other
// burst follows. Whoever reads them then asks for it, with a request that sends nothing.

const (
	// idleAfter is how long a reader watches a queue before it takes it to be idle.
	idleAfter = 100 * time.Microsecond
	// lateWait is how long it then waits for the completion.
	lateWait = 2 * time.Millisecond
)

// copier is the state of a queue that inlines packets in every burst.
type copier struct {
	// mu is held during Send, and by a reader that posts a request.
	mu     sync.Mutex
	copied []mbuf.Buf // in this burst; nil in any other queue
	asked  uint16     // the ring's head when a completion was last asked for
	owed   uint32     // the blocks since then, for readers
}

func (c *copier) on() bool       { return c.copied != nil }
func (c *copier) debt() uint32   { return barrier.LoadAcquire32(&c.owed) }
func (c *copier) owe(blocks int) { barrier.StoreRelease32(&c.owed, uint32(blocks)) }

func (c *copier) endBurst(q *ethdev.Queue) {
	q.Cache().Free(c.copied...)
	c.copied = c.copied[:0]
	c.mu.Unlock()
}

// asks reports whether the burst just posted is to ask for a completion. If not, more
// than half of the ring will come free without one, and askLate has room.
func (c *copier) asks(ring *mlx5.SendRing, must bool) bool {
	blocks := int(ring.Head() - c.asked)
	if must || 2*blocks >= ring.Size() || ring.Free() == 0 {
		c.asked, blocks = ring.Head(), 0
	}
	c.owe(blocks)
	return blocks == 0
}

// idleInDebt reports whether the last burst asked for no completion, and none follows.
// So a reader keeps away from the lock of a busy queue.
func (c *copier) idleInDebt() bool {
	owed := c.debt()
	if owed == 0 {
		return false
	}
	for start := time.Now(); c.debt() == owed; {
		if time.Since(start) > idleAfter {
			return true
		}
	}
	return false
}

// askLate asks for the completion that the last burst did without, and reports whether
// it has. Any goroutine may call it.
func (s *sender) askLate() bool {
	c := &s.copier
	if c.debt() == 0 || s.device.adapter.Err() != nil || !c.mu.TryLock() {
		return false
	}
	defer c.mu.Unlock()
	if c.debt() == 0 {
		return false
	}
	s.note(s.ring.Head())
	s.ring.Submit(prm.WQENop, 1)
	return c.asks(&s.ring, true)
}
