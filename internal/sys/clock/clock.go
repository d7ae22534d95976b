// Package clock tells the time for less than a system call or the vDSO would cost.
package clock

import (
	"time"

	"github.com/gopmd/gopmd/barrier"
)

const (
	// A stride that passes within clockShortStride doubles, and one that outlasts
	// clockLongStride halves. So the counter's rate need not be known.
	clockShortStride = 100 * time.Microsecond
	clockLongStride  = 500 * time.Microsecond
	// clockMaxStride bounds the harm of a counter that jumps from CPU to CPU.
	clockMaxStride = 1 << 21
)

var clockEpoch = time.Now()

// Exact returns the time since the program started.
func Exact() time.Duration { return time.Since(clockEpoch) }

// Clock watches the CPU's counter, and asks the system for the time only when that
// has moved on. The zero Clock is ready to use. It belongs to one goroutine.
type Clock struct {
	now    time.Duration
	ticks  uint64 // the counter when now was read
	stride uint64 // for how many ticks now will do
}

// Now is Exact, less than a millisecond late.
func (c *Clock) Now() time.Duration {
	if ticks := barrier.Cycles(); c.stale(ticks) {
		c.set(ticks, Exact())
	}
	return c.now
}

// stale is also true of a counter that went backwards.
func (c *Clock) stale(ticks uint64) bool { return ticks-c.ticks >= c.stride }

func (c *Clock) set(ticks uint64, now time.Duration) {
	switch elapsed := now - c.now; {
	case elapsed > clockLongStride:
		c.stride /= 2
	case elapsed < clockShortStride && c.ticks != 0 && ticks != c.ticks:
		c.stride = min(2*c.stride+1, clockMaxStride)
	}
	c.ticks, c.now = ticks, now
}
