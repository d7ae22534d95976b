package workers

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gopmd/gopmd/mbuf"
)

// NoWorker stands for every goroutine that is not a worker.
const NoWorker = -1

// A DropWatcher is shown a packet that a worker is about to free, on that worker's
// goroutine. The counter is the reason's place in eal.Runtime.Counters.
type DropWatcher func(worker, counter int, b mbuf.Buf)

// DropWatch lets captures see the packets that a program drops for its own reasons.
type DropWatch struct {
	mu       sync.Mutex
	watchers atomic.Pointer[[]*DropWatcher] // nil if there are none; never changed in place
}

// Watched reports whether Show has anything to do.
func (d *DropWatch) Watched() bool { return d.watchers.Load() != nil }

// Show calls the watchers.
func (d *DropWatch) Show(worker, counter int, b mbuf.Buf) {
	for _, watcher := range d.list() {
		(*watcher)(worker, counter, b)
	}
}

// Watch adds a watcher. A Show that is under way may call it even after stop.
func (d *DropWatch) Watch(watcher DropWatcher) (stop func()) {
	d.change(func(list []*DropWatcher) []*DropWatcher { return append(list, &watcher) })
	return func() {
		d.change(func(list []*DropWatcher) []*DropWatcher {
			return slices.DeleteFunc(list, func(other *DropWatcher) bool { return other == &watcher })
		})
	}
}

func (d *DropWatch) list() []*DropWatcher {
	if list := d.watchers.Load(); list != nil {
		return *list
	}
	return nil
}

func (d *DropWatch) change(edit func([]*DropWatcher) []*DropWatcher) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if list := edit(slices.Clone(d.list())); len(list) > 0 {
		d.watchers.Store(&list)
	} else {
		d.watchers.Store(nil)
	}
}
