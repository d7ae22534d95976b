package memif_test

import (
	"bytes"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/memif"
)

// host is a runtime with a pool. The test fails if a buffer is out when it ends.
type host struct {
	testing.TB
	rt   *eal.Runtime
	pool *mbuf.Pool
}

func newHost(t testing.TB) host { return newHostWith(t, mbuf.PoolConfig{Size: 8192}) }

func newHostWith(t testing.TB, config mbuf.PoolConfig) host {
	rt := porttest.Runtime(t)
	pool, err := mbuf.NewPool(rt.Memory(), config)
	testenv.Must(t, err)
	return host{t, rt, pool}
}

// end is a port with all its queues leased to the test's goroutine.
type end struct {
	*ethdev.Port
	t     testing.TB
	cache *mbuf.Cache
	rx    []*ethdev.RxQueue
	tx    []*ethdev.TxQueue
}

func (h host) open(o memif.Options) *end { return h.openWith(o, ethdev.Config{}) }

func (h host) openWith(o memif.Options, config ethdev.Config) *end {
	h.Helper()
	config.Pool = h.pool
	return h.lease(memif.Open(h.rt, o, config))
}

func (h host) lease(port *ethdev.Port, err error) *end {
	h.Helper()
	testenv.Must(h, err)
	e := &end{Port: port, t: h.TB, cache: h.pool.NewCache()}
	h.Cleanup(e.close)
	rxCount, txCount := port.QueueCounts()
	for i := range rxCount {
		rx, err := port.LeaseRx(i, e.cache)
		testenv.Must(h, err)
		e.rx = append(e.rx, rx)
	}
	for i := range txCount {
		tx, err := port.LeaseTx(i, e.cache)
		testenv.Must(h, err)
		e.tx = append(e.tx, tx)
	}
	return e
}

func (e *end) close() {
	for _, rx := range e.rx {
		rx.Release()
	}
	for _, tx := range e.tx {
		tx.Release()
	}
	e.cache.Close()
	testenv.Must(e.t, e.Close())
}

func waitUp(ends ...*end) {
	for _, e := range ends {
		e.t.Helper()
		e.until("the link is up", func() bool { return e.Link().Up })
	}
}

func (e *end) waitDown(reason string) {
	e.t.Helper()
	e.until("the link is down with "+reason, func() bool {
		link := e.Link()
		return !link.Up && strings.Contains(link.Reason, reason)
	})
}

// until polls without pause at first, as rings of two slots take many turns.
func (e *end) until(what string, done func() bool) {
	e.t.Helper()
	deadline := time.Now().Add(testenv.Patience)
	for turn := 0; !done(); turn++ {
		if time.Now().After(deadline) {
			e.t.Fatalf("%s: timed out waiting until %s: %+v %+v", e.Name(), what, e.Link(), e.Stats())
		}
		if turn > 10 {
			time.Sleep(100 * time.Microsecond)
		}
	}
}

var frame = pooltest.Frame

// offer sends one frame, and reports whether the queue took it.
func (e *end) offer(queue int, data []byte) bool {
	return porttest.Offer(e.t, e.tx[queue], e.cache, data)
}

func (e *end) receive(queue int) [][]byte { return porttest.Receive(e.rx[queue], e.cache) }

// stream requires that count frames of the sizes in turn arrive intact and in
// order, with at most window of them on their way.
func stream(from, to *end, queue, count, window int, sizes ...int) {
	from.t.Helper()
	numbered := func(i int) []byte { return frame(queue<<24+i, sizes[i%len(sizes)]) }
	for sent, received := 0, 0; received < count; {
		to.until("frames arrive", func() bool {
			for sent < count && sent-received < window && from.offer(queue, numbered(sent)) {
				sent++
			}
			frames := to.receive(queue % len(to.rx))
			for _, got := range frames {
				if want := numbered(received); !bytes.Equal(got, want) {
					from.t.Fatalf("frame %d on queue %d:\n got %d bytes: %.40x\nwant %d bytes: %.40x", received, queue, len(got), got, len(want), want)
				}
				received++
			}
			return len(frames) > 0
		})
	}
}

// talk requires a working link between two ports.
func talk(a, b *end) {
	a.t.Helper()
	waitUp(a, b)
	stream(a, b, 0, 100, 100, 60, 1514)
	stream(b, a, 0, 100, 100, 60, 1514)
}

type resources struct{ descriptors, mappings, goroutines int }

func countResources(t testing.TB) resources {
	fds, err := os.ReadDir("/proc/self/fd")
	testenv.Must(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	testenv.Must(t, err)
	return resources{len(fds), bytes.Count(maps, []byte("/memfd:")), runtime.NumGoroutine()}
}

// settle polls e, as its queues let go of a connection only then, until the
// process holds no more than before.
func (e *end) settle(before resources) {
	e.t.Helper()
	e.until("the connection's resources are freed", func() bool {
		e.receive(0)
		e.tx[0].Send(nil)
		now := countResources(e.t)
		return now.descriptors <= before.descriptors && now.mappings <= before.mappings && now.goroutines <= before.goroutines
	})
}
