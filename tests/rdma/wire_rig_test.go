package rdma_test

import (
	"context"
	"net/netip"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/hns"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/hnssim"
)

func wireRuntime(t testing.TB, config eal.Config) *eal.Runtime {
	config.Memory.Policy = hugepage.Never
	rt, err := eal.Init(config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, rt.Close()) })
	return rt
}

// wireTap is the far end of a model's cable.
type wireTap struct {
	arriving chan []byte // to the model
	rx       *ethdev.RxQueue
	tx       *ethdev.TxQueue
	cache    *mbuf.Cache
}

// wireHNS opens an hns model at 192.0.2.host, on a cable with an MTU of 1500.
func wireHNS(t *testing.T, host byte, hip08 bool) (*rdma.Device, *wireTap) {
	if !barrier.HasMMIO64 {
		t.Skip("this architecture cannot drive hns")
	}
	pool := pooltest.New(t, mbuf.PoolConfig{Size: 4096})
	near, far, err := ringnet.OpenPair(wireRuntime(t, eal.Config{}), ringnet.Options{}, ringnet.Options{}, ethdev.Config{Pool: pool, MTU: 1500})
	testenv.Must(t, err)
	tap := &wireTap{arriving: make(chan []byte, 4096), cache: pooltest.Cache(t, pool)}
	tap.rx, err = far.LeaseRx(0, tap.cache)
	testenv.Must(t, err)
	tap.tx, err = far.LeaseTx(0, tap.cache)
	testenv.Must(t, err)
	t.Cleanup(func() { tap.rx.Release(); tap.tx.Release() })

	machine := sim.New(sim.Config{})
	t.Cleanup(func() { testenv.Must(t, machine.Close()) })
	model, err := hnssim.Attach(machine, hnssim.Config{HIP08: hip08, IP: netip.AddrFrom4([4]byte{192, 0, 2, host}), Port: near})
	testenv.Must(t, err)
	device, err := rdma.Open(wireRuntime(t, eal.Config{Host: machine}), model.Address(), rdma.Config{})
	testenv.Must(t, err)
	return device, tap
}

// run moves frames until the test ends, giving those from the model to sent.
func (w *wireTap) run(t *testing.T, sent func(frame []byte)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t.Cleanup(func() { cancel(); running.Wait() })
	running.Go(func() {
		for burst := make([]mbuf.Buf, 32); ctx.Err() == nil; {
			n := w.rx.Receive(burst)
			for _, b := range burst[:n] {
				sent(pooltest.Bytes(b))
			}
			w.cache.Free(burst[:n]...)
			for ; len(w.arriving) > 0; n++ {
				if frame := <-w.arriving; w.cache.AllocBulk(burst[:1]) {
					w.cache.Write(burst[0], frame)
					w.tx.SendOrDrop(burst[:1])
				}
			}
			if n == 0 {
				time.Sleep(20 * time.Microsecond)
			}
		}
	})
}

// inject loses the frame if the model is far behind, as a wire would.
func (w *wireTap) inject(frame []byte) {
	select {
	case w.arriving <- frame:
	default:
	}
}

// wireEnd is a queue pair with memory. One goroutine uses it.
type wireEnd struct {
	t  *testing.T
	pd *rdma.PD
	cq *rdma.CQ
	qp *rdma.QP
	mr *rdma.MR
}

func newWireEnd(t *testing.T, d *rdma.Device, config rdma.QPConfig) (e wireEnd) {
	pd, err := d.NewPD()
	testenv.Must(t, err)
	mr, err := pd.Alloc(1<<20, rdma.MRConfig{Access: rdma.FullAccess})
	testenv.Must(t, err)
	return wireEnd{t: t, pd: pd, mr: mr}.withQP(config)
}

// withQP returns an end with the same memory and a new queue pair.
func (e wireEnd) withQP(config rdma.QPConfig) wireEnd {
	var err error
	e.cq, err = e.pd.Device().NewCQ(rdma.CQConfig{})
	testenv.Must(e.t, err)
	config.SendCQ = e.cq
	e.qp, err = e.pd.NewQP(config)
	testenv.Must(e.t, err)
	return e
}

func (e wireEnd) join(peer wireEnd) {
	testenv.Must(e.t, e.qp.Connect(peer.qp.Endpoint()), peer.qp.Connect(e.qp.Endpoint()))
}

// await posts the requests as room allows, and returns n completions, or fewer
// after reporting a failure.
func (e wireEnd) await(n int, requests ...rdma.Send) []rdma.Completion {
	e.t.Helper()
	done := make([]rdma.Completion, n)
	for got, deadline := 0, time.Now().Add(testenv.Patience); got < n; runtime.Gosched() {
		posted, err := e.qp.PostSend(requests)
		if err != nil && len(requests) > 0 || time.Now().After(deadline) {
			e.t.Errorf("after %d of %d completions (the last are %+v): %v", got, n, done[max(0, got-2):got], err)
			return done[:got]
		}
		requests = requests[posted:]
		got += e.cq.Poll(done[got:])
	}
	return done
}

// do is await for requests that must all succeed.
func (e wireEnd) do(requests ...rdma.Send) bool {
	e.t.Helper()
	done := e.await(len(requests), requests...)
	for i, c := range done {
		if c.Status != rdma.OK || c.ID != requests[i].ID {
			e.t.Errorf("request %d, %v, completed as %+v", i, requests[i].Op, c)
			return false
		}
	}
	return len(done) == len(requests)
}

func (e wireEnd) span(at, n int) []rdma.SGE { return []rdma.SGE{e.mr.SGE(at, n)} }
