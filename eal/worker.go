package eal

import (
	"context"
	"time"

	"github.com/gopmd/gopmd/internal/sys/clock"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/mbuf"
)

// Worker is one pinned goroutine of [Runtime.Run]. Only that goroutine may call
// its methods.
type Worker struct {
	state    *workers.Worker
	run      *run
	index    int
	cpu      int
	caches   map[*mbuf.Pool]*mbuf.Cache
	deferred []func()
	clock    clock.Clock
	fakeTime func() time.Duration // Config.Clock
}

// Index returns the worker's number, from 0 to Runtime.Workers()-1.
func (w *Worker) Index() int { return w.index }

// CPU returns the CPU that the worker is pinned to, unless Config.Unpinned is set.
func (w *Worker) CPU() int { return w.cpu }

// Running reports whether the worker should go on. It costs one load; call it
// on every turn of the polling loop. It is also the worker's quiescent point:
// see [Runtime.Synchronize].
func (w *Worker) Running() bool { return w.state.Requests.Load() == 0 || w.state.Attend() }

// Now is [Runtime.Now], less than a millisecond late and cheap enough for every turn.
func (w *Worker) Now() time.Duration {
	if w.fakeTime != nil {
		return w.fakeTime()
	}
	return w.clock.Now()
}

// Now returns the time since the program started, or that of Config.Clock.
func (rt *Runtime) Now() time.Duration {
	if rt.config.Clock != nil {
		return rt.config.Clock()
	}
	return clock.Exact()
}

// MarkBusy counts this turn of the loop towards the worker's busy share. Queues
// of ethdev do so whenever they move packets; call it for other work, such as
// packets taken from a ring.
func (w *Worker) MarkBusy() { w.state.Moved = true }

// Offline calls f, which may block, with the worker counted as idle and not
// waited for by [Runtime.Synchronize]. So f must not look anything up in tables
// that rely on that. An ethdev.Sleeper sleeps offline by itself.
func (w *Worker) Offline(f func()) { w.state.Offline(f) }

// Context returns a context that ends when the worker should stop.
func (w *Worker) Context() context.Context { return w.run.ctx }

// Cache returns this worker's cache of pool, which is closed when it returns.
func (w *Worker) Cache(pool *mbuf.Pool) *mbuf.Cache {
	c := w.caches[pool]
	if c == nil {
		if w.caches == nil {
			w.caches = map[*mbuf.Pool]*mbuf.Cache{}
		}
		c = pool.NewCache()
		w.caches[pool] = c
		w.Defer(c.Close)
		w.Defer(w.run.crew.Own(c, w.state))
	}
	return c
}

// Defer has f called when the worker returns or panics, latest first.
func (w *Worker) Defer(f func()) { w.deferred = append(w.deferred, f) }

func (w *Worker) finish() {
	if last := len(w.deferred) - 1; last >= 0 {
		f := w.deferred[last]
		w.deferred = w.deferred[:last]
		defer w.finish() // the rest run even if f calls runtime.Goexit
		w.run.guard(w, func() error { f(); return nil })
	}
}
