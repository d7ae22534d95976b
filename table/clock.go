package table

import (
	"time"

	"github.com/gopmd/gopmd/internal/sys/clock"
)

// Clock is a monotonic clock that is cheap enough for every turn of a polling loop,
// and right however long its goroutine slept. A worker has one in eal.Worker.Now.
//
// The zero Clock is ready to use. It belongs to one goroutine.
type Clock struct{ cheap clock.Clock }

// Now returns the time since the program started, less than a millisecond late.
// All clocks of a program agree to within that.
func (c *Clock) Now() time.Duration { return c.cheap.Now() }
