package eal

import (
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/mbuf"
)

// Counter is a total that a program keeps. Telemetry, metrics and gopmd top show it.
type Counter struct {
	name  string
	drops bool
	id    int // its place in Runtime.Counters
	watch *workers.DropWatch
	cells []counterCell // by worker
	other atomic.Uint64
}

type counterCell struct {
	_ [0]atomic.Uint64 // aligns n on 32-bit machines
	_ cpu.CacheLinePad
	n uint64
}

type counterList struct {
	sync.Mutex
	all []*Counter
}

// Counter returns the counter of that name, such as "connections_opened", and makes it
// on the first call. Keep it for the packet path.
func (rt *Runtime) Counter(name string) *Counter { return rt.counter(name, false) }

// DropReason is [Runtime.Counter] for packets that the program discards, such as "blocked".
func (rt *Runtime) DropReason(name string) *Counter { return rt.counter(name, true) }

func (rt *Runtime) counter(name string, drops bool) *Counter {
	list := Shared[counterList](rt)
	list.Lock()
	defer list.Unlock()
	for _, c := range list.all {
		if c.name == name && c.drops == drops {
			return c
		}
	}
	c := &Counter{name: name, drops: drops, cells: make([]counterCell, rt.Workers()+1)[:rt.Workers()]} // the last is padding
	c.id, c.watch = len(list.all), Shared[workers.DropWatch](rt)
	list.all = append(list.all, c)
	return c
}

// Counters returns the counters and drop reasons, oldest first.
func (rt *Runtime) Counters() []*Counter {
	list := Shared[counterList](rt)
	list.Lock()
	defer list.Unlock()
	return slices.Clone(list.all)
}

// Add adds n. A worker passes itself, and pays one store. Any other goroutine passes nil.
func (c *Counter) Add(w *Worker, n int) {
	if w == nil {
		c.other.Add(uint64(n))
		return
	}
	cell := &c.cells[w.index].n
	barrier.StoreRelease64(cell, *cell+uint64(n)) // pairs with Total
}

// AddPacket adds 1 to a drop reason, for an Ethernet frame that the caller is about to
// free. While "gopmd capture --drops" runs, it also records the frame with the reason's name.
func (c *Counter) AddPacket(w *Worker, b mbuf.Buf) {
	if c.Add(w, 1); !c.watch.Watched() || !c.drops || b.IsZero() {
		return
	}
	worker := workers.NoWorker
	if w != nil {
		worker = w.index
	}
	c.watch.Show(worker, c.id, b)
}

// Total returns the sum so far. Any goroutine may call it.
func (c *Counter) Total() uint64 {
	total := c.other.Load()
	for i := range c.cells {
		total += barrier.LoadAcquire64(&c.cells[i].n)
	}
	return total
}

// Name returns the name that the counter was made with.
func (c *Counter) Name() string { return c.name }

// IsDropReason reports whether [Runtime.DropReason] made the counter.
func (c *Counter) IsDropReason() bool { return c.drops }
