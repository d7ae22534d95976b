package eal

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/gopmd/gopmd/internal/workers"
)

// run is one call of Runtime.Run.
type run struct {
	crew   *workers.Crew
	ctx    context.Context
	cancel func()
	done   chan struct{}

	failOnce sync.Once
	err      error
}

// Run calls work once for each worker, on a thread pinned to that worker's CPU,
// and waits for all of them. A worker with nothing to do may simply return nil.
//
// Workers are told to stop when ctx ends, when the runtime is closed, or when
// one of them returns an error or panics. Run returns that first error, a
// panic as a [*PanicError]; being told to stop is not an error. One Run may
// follow another, but they cannot overlap.
//
// While workers run, GOMAXPROCS is higher by at least their number, so that the rest of
// the program keeps the processors it had. A process that a worker starts
// inherits its CPU; start those from another goroutine.
func (rt *Runtime) Run(ctx context.Context, work func(*Worker) error) error {
	ctx, cancel := context.WithCancel(rt.crew.Mark(ctx))
	defer cancel()
	r := &run{crew: rt.crew, ctx: ctx, done: make(chan struct{})}
	r.cancel = sync.OnceFunc(func() {
		rt.crew.Stop()
		cancel()
	})
	if err := rt.begin(r); err != nil {
		return err
	}
	defer rt.end(r)
	defer r.cancel() // now, so that a late call cannot stop the next run
	defer reserveProcessors(rt.Workers())()
	if ctx.Err() != nil {
		r.cancel()
	}
	context.AfterFunc(ctx, r.cancel)

	start := goPinned
	if rt.config.Unpinned {
		start = goUnpinned
	}
	var workers sync.WaitGroup
	for index, cpuID := range rt.config.CPUs {
		w := &Worker{state: rt.crew.Worker(index), run: r, index: index, cpu: cpuID, fakeTime: rt.config.Clock}
		workers.Add(1)
		start(cpuID, func(pinErr error) {
			if pinErr != nil {
				r.fail(w, pinErr)
				return
			}
			defer w.state.TakeThread()()
			w.state.Enter()
			defer w.state.Leave()
			defer w.finish()
			r.guard(w, func() error { return work(w) })
		}, workers.Done)
	}
	workers.Wait()
	return r.err
}

// Synchronize waits for a grace period: until every worker has called
// [Worker.Running], been offline, or returned. Whatever was unlinked from a
// shared table before the call is then out of the workers' sight, and can be
// reused. Without running workers it returns at once.
//
// A worker may call it too. That worker is offline meanwhile, so it must keep
// nothing from a shared table across the call.
func (rt *Runtime) Synchronize() { rt.crew.Synchronize() }

func (rt *Runtime) begin(r *run) error {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.closed {
		return ErrClosed
	}
	if rt.run != nil {
		return errors.New("eal: the workers are already running; wait for the other Run to return")
	}
	rt.run = r
	rt.crew.Resume()
	return nil
}

func (rt *Runtime) end(r *run) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.run = nil
	close(r.done)
}

// guard calls f, and fails the run if f fails in any way.
func (r *run) guard(w *Worker, f func() error) {
	err := errors.New("runtime.Goexit was called")
	defer func() {
		if value := recover(); value != nil {
			cause, ok := value.(error)
			if !ok {
				cause = errors.New(fmt.Sprint(value))
			}
			err = &PanicError{Cause: cause, Stack: string(debug.Stack())}
		}
		if err != nil {
			r.fail(w, err)
		}
	}()
	err = f()
}

func (r *run) fail(w *Worker, err error) {
	r.failOnce.Do(func() { r.err = fmt.Errorf("worker %d on CPU %d: %w", w.index, w.cpu, err) })
	r.cancel()
}

// PanicError is a worker's panic.
type PanicError struct {
	Cause error  // the panic's value if that is an error, else its text
	Stack string // of the worker, where it panicked
}

// Error returns the cause, followed by the stack.
func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v\n\n%s", e.Cause, e.Stack) }

// Unwrap returns Cause.
func (e *PanicError) Unwrap() error { return e.Cause }
