package eal

import (
	"context"

	"github.com/gopmd/gopmd/mbuf"
)

// Worker is one pinned goroutine of [Runtime.Run]. Only that goroutine may call
// its methods.
type Worker struct {
	run      *run
	index    int
	cpu      int
	caches   map[*mbuf.Pool]*mbuf.Cache
	deferred []func()
}

// Index returns the worker's number, from 0 to Runtime.Workers()-1.
func (w *Worker) Index() int { return w.index }

// CPU returns the CPU that the worker is pinned to.
func (w *Worker) CPU() int { return w.cpu }

// Running reports whether the worker should go on. It costs one load; call it
// on every turn of the polling loop.
func (w *Worker) Running() bool { return !w.run.stopped.Load() }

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
