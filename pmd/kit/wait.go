package kit

import (
	"cmp"
	"context"
	"time"

	"github.com/gopmd/gopmd/eal/vfio"
)

// Await reports whether done comes true within the timeout, as when it reads a
// register. It looks often at first, and once more after the timeout, so that a
// process that was not scheduled meanwhile does not blame the device.
func Await(timeout time.Duration, done func() bool) bool {
	start := time.Now()
	for late := false; !done(); late = time.Since(start) > timeout {
		if late {
			return false
		}
		time.Sleep(min(max(time.Since(start), time.Microsecond), 10*time.Millisecond))
	}
	return true
}

// Watch calls check after each interrupt of the first vector, if there is one, and
// at least once a period. It returns the first error of check, or nil when ctx ends.
func Watch(ctx context.Context, vectors []*vfio.Interrupt, period time.Duration, check func() error) error {
	for {
		turn, cancel := context.WithTimeout(ctx, period)
		if len(vectors) == 0 || vectors[0].Wait(turn) != nil {
			<-turn.Done()
		}
		if cancel(); ctx.Err() != nil {
			return nil
		}
		if err := check(); err != nil {
			return err
		}
	}
}

// Redial calls connect, which lasts as long as one connection to a peer, again and
// again until ctx ends. connect returns the pause before the next call, or 0 for one
// that starts at shortest and doubles up to longest.
func Redial(ctx context.Context, shortest, longest time.Duration, connect func() time.Duration) {
	for pause := shortest; ; pause = min(2*pause, longest) {
		pause = cmp.Or(connect(), pause)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}
