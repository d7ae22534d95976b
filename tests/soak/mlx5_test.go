package soak

import (
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	_ "github.com/gopmd/gopmd/pmd/net/mlx5net"
	"github.com/gopmd/gopmd/sim"
)

// adapter is a model in a machine of its own.
type adapter struct {
	*mlx5model.Model
	rt   *eal.Runtime
	slot *sim.Device
}

func newAdapter(t *testing.T) adapter {
	m, err := mlx5model.New(mlx5model.Config{MAC: packet.MAC([]byte(frameHeader))})
	testenv.Must(t, err)
	rt, slot := sim.Start(t, m)
	return adapter{m, rt, slot}
}

func (a adapter) open(config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.Open(a.rt, a.slot.Address(), config)
}

// farAdapter is a peer on a second model, at the end of a cable. A model lives
// in its driver's process, so it is killed by closing its port in mid-flow.
type farAdapter struct {
	lane      *lane
	near, far adapter
	cache     *mbuf.Cache
	port      end
	alive     atomic.Bool
	dropped   atomic.Uint64 // by earlier ports, and by the cable while there was none
}

func openMLX5(t *testing.T) *lane {
	p := &farAdapter{near: newAdapter(t), far: newAdapter(t)}
	l := newLane(t, "mlx5", p.near.rt, p.near.open)
	pool, err := mbuf.NewPool(p.far.rt.Memory(), mbuf.PoolConfig{Size: poolSize})
	l.must(err)
	p.lane, p.cache, l.peer = l, pool.NewCache(), p
	t.Cleanup(func() { p.stop(); p.cache.Close() })
	p.far.SetPeer(func(frame []byte) { p.near.Inject(frame) })
	p.near.SetPeer(func(frame []byte) {
		if !p.alive.Load() || !p.far.Inject(frame) {
			p.dropped.Add(1)
		}
	})
	p.start()
	l.faults = []fault{l.starvation(), {"kill", p.kill}, {"flap", p.flap}, {"send error", p.sendError}, {"overlong frames", p.overlong}}
	return l
}

func (p *farAdapter) start() {
	port, err := p.far.open(ethdev.Config{Pool: p.cache.Pool(), Depth: depth})
	p.lane.must(err)
	p.port, err = lease(port, p.cache)
	p.lane.must(err)
	p.alive.Store(true)
}

func (p *farAdapter) stop() {
	if p.alive.Swap(false) {
		p.lane.must(p.port.close())
		p.dropped.Add(dropsOf(p.port.Stats()))
	}
}

func (p *farAdapter) drops() uint64 {
	if !p.alive.Load() {
		return p.dropped.Load()
	}
	return p.dropped.Load() + dropsOf(p.port.Stats())
}

func (p *farAdapter) poll() {
	p.near.slot.Step()
	if p.alive.Load() {
		p.far.slot.Step()
		var burst [burstSize]mbuf.Buf
		p.port.tx.SendOrDrop(burst[:p.port.rx.Receive(burst[:])])
		p.far.slot.Step()
	}
	for _, a := range []adapter{p.near, p.far} {
		a.Trace() // which would grow
		if errs := a.Errors(); len(errs) > 0 {
			p.lane.failf("the model objects: %q", errs)
		}
	}
}

func (p *farAdapter) kill() uint64 {
	l := p.lane
	l.offer()
	l.outer.tx.SendOrDrop(l.burst[:l.inner.rx.Receive(l.burst[:])]) // for the peer to die with
	p.near.slot.Step()
	p.stop()
	if n := outOf(p.cache); n != 0 {
		l.failf("%d of the peer's buffers have not returned", n)
	}
	l.push(outage)
	p.start()
	return 2 * depth // its two rings
}

// flap pulls the cable. Only the packets under way may vanish: those sent
// afterwards must count as dropped.
func (p *farAdapter) flap() uint64 {
	l := p.lane
	underWay := uint64(l.unaccounted())
	p.near.SetLink(false)
	l.awaitLink(false)
	l.push(2 * burstSize)
	p.near.SetLink(true)
	l.awaitLink(true)
	return underWay
}

func (p *farAdapter) sendError() uint64 {
	l := p.lane
	before := l.outer.Stats().Drops[ethdev.TxError]
	p.near.FailNextSend(prm.SyndromeLocalProtection)
	l.until("a send fails", func() bool {
		l.offer()
		return l.outer.Stats().Drops[ethdev.TxError] > before
	})
	return 0
}

// overlong has frames over the MTU arrive. The port must count each.
func (p *farAdapter) overlong() uint64 {
	l := p.lane
	count := 1 + l.plan.Uint64N(burstSize)
	fillFrame(l.frame[:], 0)
	for range count {
		p.near.Inject(l.frame[:])
	}
	l.strays += count
	return 0
}
