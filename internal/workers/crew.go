package workers

import (
	"context"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/mbuf"
)

// Crew is all the workers of a runtime. It is safe for concurrent use.
type Crew struct {
	workers []Worker
	hand    *Hand // nil unless a test turns them

	mu           sync.Mutex
	owners       map[*mbuf.Cache]*Worker
	watchers     int
	watchedSince time.Duration
	watched      time.Duration   // before that
	reported     []time.Duration // the busy times that Usage last gave
}

// Init makes n workers, all offline. It comes before any other call.
func (c *Crew) Init(n int) {
	c.workers, c.reported = make([]Worker, n), make([]time.Duration, n)
	c.owners = map[*mbuf.Cache]*Worker{}
}

// Worker returns the worker with that index.
func (c *Crew) Worker(index int) *Worker { return &c.workers[index] }

func (c *Crew) request(set, withdraw uint32) {
	for i := range c.workers {
		c.workers[i].Requests.And(^withdraw)
		c.workers[i].Requests.Or(set)
	}
}

// Stop has Attend return false until Resume.
func (c *Crew) Stop() {
	c.request(stop, 0)
	c.hand.release(true)
}

// Resume undoes Stop, just before the workers start.
func (c *Crew) Resume() {
	c.request(0, stop)
	c.hand.release(false)
}

// Own records which worker a cache belongs to, so that queues leased with it
// find their worker. Call forget before closing the cache.
func (c *Crew) Own(cache *mbuf.Cache, w *Worker) (forget func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owners[cache] = w
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.owners, cache)
	}
}

// Owner returns the worker that cache belongs to, or nil.
func (c *Crew) Owner(cache *mbuf.Cache) *Worker {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.owners[cache]
}

// Synchronize waits until each worker has checked in or been offline. A worker
// that calls it is offline meanwhile, so it waits neither for itself nor for
// another that does the same.
func (c *Crew) Synchronize() { c.caller().Offline(c.awaitCheckIns) }

type crewKey struct{}

// Mark returns a context by which [Caller] finds the crew.
func (c *Crew) Mark(ctx context.Context) context.Context { return context.WithValue(ctx, crewKey{}, c) }

// Caller returns the worker that calls it, if ctx comes from that worker's, or else nil.
func Caller(ctx context.Context) *Worker {
	if c, ok := ctx.Value(crewKey{}).(*Crew); ok {
		return c.caller()
	}
	return nil
}

func (c *Crew) caller() (caller *Worker) {
	// Locked, this goroutine cannot lose its thread to a worker that is starting.
	runtime.LockOSThread()
	thread := int32(unix.Gettid())
	for i := range c.workers {
		if c.workers[i].thread.Load() == thread {
			caller = &c.workers[i]
		}
	}
	runtime.UnlockOSThread()
	return caller
}

func (c *Crew) awaitCheckIns() {
	// A polling worker answers within microseconds, well before a timer would.
	const yields, pause = 100, 100 * time.Microsecond
	epochs := make([]uint64, len(c.workers))
	for i := range c.workers {
		epochs[i] = c.workers[i].epoch.Load()
	}
	c.request(checkIn, 0)
	for i, epoch := range epochs {
		for tries := 0; epoch&1 != 0 && c.workers[i].epoch.Load() == epoch; tries++ {
			if tries < yields {
				runtime.Gosched()
			} else {
				time.Sleep(pause)
			}
		}
	}
}

// Watch has the workers time their turns until every watcher has called its
// release. That costs a call on each turn, and a clock reading on empty ones.
func (c *Crew) Watch() (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watchers++; c.watchers == 1 {
		c.watchedSince = now()
		c.request(meter, 0)
	}
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.watchers--; c.watchers == 0 {
			c.watched += now() - c.watchedSince
			c.request(checkIn, meter) // one more Attend stops a busy worker's time
		}
	})
}

// Usage returns for how long the workers have been watched in all, and how much
// of that each was busy. No figure ever decreases.
func (c *Crew) Usage() (watched time.Duration, busy []time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	at := now()
	if watched = c.watched; c.watchers > 0 {
		watched += at - c.watchedSince
	}
	for i := range c.workers {
		c.reported[i] = min(max(c.reported[i], c.workers[i].busy(at)), watched)
	}
	return watched, append(busy, c.reported...)
}
