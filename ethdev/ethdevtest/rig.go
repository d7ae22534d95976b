package ethdevtest

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	buffersPerQueue = 8192
	minWindow       = 16
	// maxInFlight keeps a link with deep buffers from emptying the pool.
	maxInFlight = 1024
)

// rig is what one check works with.
type rig struct {
	testing.TB
	Harness
	needsPeer bool
	config    ethdev.Config // for open to complete
	probes    int

	rt       *eal.Runtime
	pools    []*mbuf.Pool  // the first is the ports'
	caches   []*mbuf.Cache // the check's own, one for each pool
	cache    *mbuf.Cache   // the first of them
	ends     []*end        // the open ports, each once
	paths    []path        // the directions in which frames travel
	cleanups []func()      // from Open
}

// end is a port with all its queues leased. Every queue has its own cache, so
// that a check may give each to another goroutine.
type end struct {
	*ethdev.Port
	address packet.MAC
	rx      []*ethdev.RxQueue
	tx      []*ethdev.TxQueue
	rxCache []*mbuf.Cache
	txCache []*mbuf.Cache
}

// path is one direction of the link. Without a peer, to is nil.
type path struct{ from, to *end }

// openScope gives Open a Cleanup that lasts only as long as its ports.
type openScope struct {
	testing.TB
	cleanups *[]func()
}

func (s openScope) Cleanup(f func()) { *s.cleanups = append(*s.cleanups, f) }

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// open opens the ports with that many queues, on the same runtime each time.
func (r *rig) open(queues int) {
	if r.rt == nil {
		config := eal.Config{Memory: hugepage.Config{Policy: hugepage.Never}}
		if r.Configure != nil {
			r.Configure(r.TB, &config)
		}
		rt, err := eal.Init(config)
		r.must(err)
		r.rt = rt
		r.cache = r.newPool(mbuf.PoolConfig{Size: buffersPerQueue * queues, CacheSize: 64})
	}
	r.config.Pool, r.config.Queues = r.cache.Pool(), queues
	a, b := r.Open(openScope{r.TB, &r.cleanups}, r.rt, r.config)
	first := r.lease(a, queues)
	switch b {
	case nil:
		if r.needsPeer {
			r.Skip("the port has no peer")
		}
		r.paths = []path{{from: first}}
	case a:
		r.paths = []path{{first, first}}
	default:
		second := r.lease(b, queues)
		r.paths = []path{{first, second}, {second, first}}
	}
	r.waitLinks()
}

func (r *rig) newPool(config mbuf.PoolConfig) *mbuf.Cache {
	pool, err := mbuf.NewPool(r.rt.Memory(), config)
	r.must(err)
	cache := pool.NewCache()
	r.pools, r.caches = append(r.pools, pool), append(r.caches, cache)
	return cache
}

func (r *rig) lease(port *ethdev.Port, queues int) *end {
	e := &end{Port: port, address: packet.MAC{0x02, 0x67, 0x70, 0, 0, byte(1 + len(r.ends))}}
	r.ends = append(r.ends, e)
	r.must(port.SetPromiscuous(true))
	r.leaseQueues(e, queues)
	return e
}

func (r *rig) leaseQueues(e *end, queues int) {
	port := e.Port
	for i := range queues {
		e.rxCache, e.txCache = append(e.rxCache, port.Pool().NewCache()), append(e.txCache, port.Pool().NewCache())
		rx, err := port.LeaseRx(i, e.rxCache[i])
		r.must(err)
		e.rx = append(e.rx, rx)
		tx, err := port.LeaseTx(i, e.txCache[i])
		r.must(err)
		e.tx = append(e.tx, tx)
	}
}

// waitLinks also polls every queue once, as some drivers stock their receive
// rings only then.
func (r *rig) waitLinks() {
	ctx, cancel := context.WithTimeout(context.Background(), r.patience)
	defer cancel()
	for _, e := range r.ends {
		r.must(e.WaitLink(ctx))
	}
	for _, p := range r.paths {
		if p.to != nil {
			r.expectNothing(p.to)
		}
	}
}

func (e *end) release() {
	for _, rx := range e.rx {
		rx.Release()
	}
	for _, tx := range e.tx {
		tx.Release()
	}
	for _, c := range slices.Concat(e.rxCache, e.txCache) {
		c.Close()
	}
	e.rx, e.tx, e.rxCache, e.txCache = nil, nil, nil, nil
}

// close closes the ports, and requires that they have given back every buffer.
func (r *rig) close() {
	for _, e := range r.ends {
		e.release()
	}
	for _, e := range r.ends {
		if err := e.Close(); err != nil {
			r.Errorf("closing: %v", err)
		}
	}
	cleanups := r.cleanups
	r.ends, r.paths, r.cleanups = nil, nil, nil
	for _, f := range slices.Backward(cleanups) {
		f()
	}
	for _, pool := range r.pools {
		if missing := pool.Size() - pool.Available(); missing != 0 && !r.Failed() {
			r.Errorf("%d buffers did not return to their pool when the ports closed", missing)
		}
	}
}

func (r *rig) finish() {
	r.close()
	for _, c := range r.caches {
		c.Close()
	}
	var err error
	for _, pool := range r.pools {
		err = errors.Join(err, pool.Close())
	}
	if r.rt != nil {
		err = errors.Join(err, r.rt.Close())
	}
	if err != nil && !r.Failed() { // a failed check abandons buffers
		r.Errorf("closing the runtime: %v", err)
	}
}

func (r *rig) window() int { return min(cmp.Or(r.Window, maxInFlight), maxInFlight) }

// waiter paces a polling loop, and notices when it has stalled.
type waiter struct {
	patience time.Duration
	idle     int
	since    time.Time
}

func (r *rig) waiter() waiter { return waiter{patience: r.patience} }

// stalled ends a turn of the loop that moved n packets.
func (w *waiter) stalled(n int) bool {
	if n > 0 {
		w.idle = 0
		return false
	}
	if w.idle++; w.idle == 1 {
		w.since = time.Now()
	}
	if w.idle < 50 {
		runtime.Gosched()
	} else {
		time.Sleep(50 * time.Microsecond) // a device model may need this CPU
	}
	return time.Since(w.since) > w.patience
}

func (r *rig) eventually(done func() bool) bool {
	for w := r.waiter(); !done(); {
		if w.stalled(0) {
			return false
		}
	}
	return true
}
