package selftest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/eal"
)

// suite is the checks of one class, on a device of type D. Its steps are open,
// reopen, and then the checks. Reports are compared by these numbers, so add a
// check only at the end.
type suite[D io.Closer] struct {
	name   string
	open   func(*step, *eal.Runtime) (D, error)
	checks []check[D]
}

type check[D io.Closer] struct {
	name string
	run  func(*step, D) error
}

// session is an open device, with a runtime and a log of its own. Steps pass it
// on until one fails, and the next then starts afresh.
type session[D io.Closer] struct {
	rt     atomic.Pointer[eal.Runtime] // nil while closed
	device D
	log    lines
}

func (n *session[D]) start(s *step, open func(*step, *eal.Runtime) (D, error)) error {
	if n.rt.Load() != nil {
		return nil
	}
	rt, err := s.newRuntime()
	if err != nil {
		return err
	}
	n.rt.Store(rt)
	n.device, err = open(s, rt)
	return err
}

// close may be called while a step that hung is still using the device.
func (n *session[D]) close() error {
	if rt := n.rt.Swap(nil); rt != nil {
		return rt.Close()
	}
	return nil
}

func (u suite[D]) run(r *runner, t *target) {
	n := new(session[D])
	var blocked error // why the device cannot be used
	checks := append([]check[D]{{"open", func(*step, D) error { return nil }}, {"reopen", nil}}, u.checks...)
	for i, c := range checks {
		id := fmt.Sprintf("%s.%d", u.name, i+1)
		if blocked != nil {
			r.record(t, Step{ID: id, Name: c.name}, blocked)
			continue
		}
		mine := n
		var mistake error
		result, finished := r.execute(t, id, c.name, &mine.log, func(s *step) error {
			opener := s
			if i > 0 {
				opener = s.quiet()
			}
			if err := mine.start(opener, u.open); err != nil {
				// With a bare address, a refused setting is the test's own, and belongs in the report.
				if i == 0 && errors.Is(err, eal.ErrUsage) && (t.Kind == kindVirtual || t.keys != "") {
					mistake = err
				}
				return err
			}
			if c.run == nil {
				return u.reopen(s, mine)
			}
			return c.run(s, mine.device)
		})
		if finished && r.mistake == nil {
			r.mistake = mistake
		}
		if i == 0 && result != resultPass {
			if blocked = skip(id + " failed"); result == resultSkipped {
				blocked = skip(t.Steps[len(t.Steps)-1].Reason)
			}
		}
		if result == resultFail || !finished || blocked != nil || i == len(checks)-1 {
			r.release(t, u.name, &mine.log, mine.close)
			n = new(session[D])
		}
	}
}

// release closes a session, even after an interrupt, so that DMA has ended and
// settings are restored. It is in the report, as step 0, only if it fails.
func (r *runner) release(t *target, suite string, log *lines, closeSession func() error) {
	ctx, cancel := context.WithTimeout(r.ctx, r.Timeout)
	defer cancel()
	s, start := &step{runner: r, ctx: ctx, log: log}, time.Now()
	if _, err := s.guard(func(*step) error { return closeSession() }); err != nil {
		r.record(t, Step{ID: suite + ".0", Name: "close", Seconds: time.Since(start).Seconds(), Log: log.all()}, err)
	}
}

// reopen closes the session, and then opens and closes the device twice in one
// runtime. Closing a runtime reports the memory and buffers that are still held.
func (u suite[D]) reopen(s *step, n *session[D]) error {
	if err := n.close(); err != nil {
		return fmt.Errorf("closing: %w", err)
	}
	before, err := openFiles()
	if err != nil {
		return err
	}
	if err := n.start(s.quiet(), u.open); err != nil {
		return fmt.Errorf("opening again: %w", err)
	}
	rt := n.rt.Load()
	if err := n.device.Close(); err != nil || rt == nil {
		return errors.Join(err, s.ctx.Err())
	}
	device, err := u.open(s.quiet(), rt)
	if err != nil {
		return fmt.Errorf("opening again in the same runtime: %w", err)
	}
	if err := errors.Join(device.Close(), n.close()); err != nil {
		return fmt.Errorf("closing again: %w", err)
	}
	var after int
	err = s.await("descriptors to close", func() (_ bool, err error) {
		after, err = openFiles()
		return after <= before, err
	})
	if err != nil {
		return fmt.Errorf("%d descriptors have leaked: %w", after-before, err)
	}
	return nil
}

func openFiles() (int, error) {
	entries, err := os.ReadDir("/proc/self/fd")
	return len(entries), err
}
