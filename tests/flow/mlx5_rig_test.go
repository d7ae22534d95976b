package flow_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/flowtest"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	_ "github.com/gopmd/gopmd/pmd/net/mlx5net"
	"github.com/gopmd/gopmd/sim"
)

const mlx5Queues = 5

// mlx5Model fails the test if it objects to a request, or if a table outlives its driver.
func mlx5Model(t *testing.T, config mlx5model.Config) *mlx5model.Model {
	m, err := mlx5model.New(config)
	testenv.Must(t, err)
	t.Cleanup(func() {
		if errs, left := m.Errors(), m.Abandoned(); len(errs)+len(left) > 0 {
			t.Errorf("the model objects: %q; abandoned: %v", errs, left)
		}
	})
	return m
}

// mlx5Guest has models bound to Linux's mlx5_core. They must refuse its users nothing.
func mlx5Guest(t *testing.T, kernel string, models ...*mlx5model.Model) guest.Config {
	config := guest.Config{Kernel: kernel, Modules: []string{"mlx5_core prof_sel=0", "ib_uverbs", "mlx5_ib"}, Hugepages: 48, Timeout: 8 * time.Minute}
	var attached []sim.Model
	for _, m := range models {
		attached = append(attached, m)
		t.Cleanup(func() {
			for _, c := range m.Trace() {
				if c.Failed() && (prm.InUID.Get(c.In) != 0 || c.Opcode >= prm.OpSetFlowTableRoot && c.Opcode <= prm.OpModifyFlowTable) {
					t.Errorf("the model refused %v", c)
				}
			}
		})
	}
	pciproxy.Attach(t, &config, attached...)
	return config
}

// mlx5Port is a port with its queues leased, and the rules that it has been given.
type mlx5Port struct {
	*testing.T
	port  *ethdev.Port
	cache *mbuf.Cache
	tx    *ethdev.TxQueue
	rx    []*ethdev.RxQueue

	rules []flow.Rule
	due   []ethdev.RuleStatus // of each rule
	drops uint64
}

// onMLX5Model opens a port over VFIO whose frames come back.
func onMLX5Model(t *testing.T, adjust func(mlx5model.Capabilities), config ethdev.Config) (*mlx5Port, *mlx5model.Model) {
	m := mlx5Model(t, mlx5model.Config{Loopback: true, Adjust: adjust})
	rt, slot := sim.Start(t, m)
	return openMLX5(t, rt, slot.Address(), config), m
}

func openMLX5(t *testing.T, rt *eal.Runtime, address string, config ethdev.Config) *mlx5Port {
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 4096, CacheSize: 16})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, pool.Close()) })
	p := &mlx5Port{T: t, cache: pooltest.Cache(t, pool)}
	config.Pool, config.RxQueues, config.TxQueues, config.Depth = pool, mlx5Queues, 1, 256
	p.port, err = ethdev.Open(rt, address, config)
	testenv.Must(t, err)
	t.Cleanup(p.close)
	p.lease()
	return p
}

func (p *mlx5Port) lease() {
	ctx, cancel := context.WithTimeout(p.Context(), testenv.Patience)
	defer cancel()
	var err error
	p.tx, err = p.port.LeaseTx(0, p.cache)
	testenv.Must(p, err, p.port.WaitLink(ctx))
	queues, _ := p.port.QueueCounts()
	for i := range queues {
		rx, err := p.port.LeaseRx(i, p.cache)
		testenv.Must(p, err)
		p.rx = append(p.rx, rx)
	}
}

func (p *mlx5Port) release() {
	for _, rx := range p.rx {
		rx.Release()
	}
	if p.tx != nil {
		p.tx.Release()
	}
	p.rx, p.tx = nil, nil
}

func (p *mlx5Port) close() {
	p.release()
	testenv.Must(p, p.port.Close())
}

func (p *mlx5Port) add(rule flow.Rule) {
	p.Helper()
	id, err := p.port.AddRule(rule)
	if err != nil {
		p.Fatalf("%v: %v", rule, err)
	}
	rule, _ = rule.Canonical()
	p.rules, p.due = append(p.rules, rule), append(p.due, ethdev.RuleStatus{ID: id})
}

func (p *mlx5Port) remove(i int) {
	p.Helper()
	testenv.Must(p, p.port.RemoveRule(p.due[i].ID))
	p.rules, p.due = slices.Delete(p.rules, i, i+1), slices.Delete(p.due, i, i+1)
}

func (p *mlx5Port) send(frames ...[]byte) {
	var burst []mbuf.Buf
	for _, frame := range frames {
		burst = append(burst, pooltest.Packet(p, p.cache, frame))
	}
	testenv.Eventually(p, "room to send", func() bool {
		burst = burst[p.tx.Send(burst):]
		return len(burst) == 0
	})
}

// poll shows f every packet that has arrived.
func (p *mlx5Port) poll(f func(queue int, b mbuf.Buf)) {
	var burst [32]mbuf.Buf
	for queue, rx := range p.rx {
		got := burst[:rx.Receive(burst[:])]
		for _, b := range got {
			f(queue, b)
		}
		p.cache.Free(got...)
	}
}

// exchange sends frames that pass the port's filter, and holds what comes back, and
// the counts, to the definition of the rules.
func (p *mlx5Port) exchange(frames ...[]byte) {
	p.Helper()
	rss, err := p.port.RSS()
	testenv.Must(p, err)
	hasher, err := packet.NewHasher(rss.Key, rss.Fields)
	testenv.Must(p, err)
	awaited := map[string]flowtest.Verdict{}
	for _, frame := range frames {
		v := flowtest.Judge(p.rules, frame)
		if v.Winner >= 0 && p.rules[v.Winner].Count {
			p.due[v.Winner].Packets++
			p.due[v.Winner].Bytes += uint64(len(frame))
		}
		if hash, hashed := hasher.Frame(frame); v.Queue < 0 && hashed {
			v.Queue = int(rss.Table[hash%uint32(len(rss.Table))])
		}
		if v.Queue = max(v.Queue, 0); v.Dropped {
			p.drops++
		} else {
			awaited[string(frame)] = v
		}
	}
	p.send(frames...)
	testenv.Eventually(p, "the frames and the count of drops", func() bool {
		p.poll(func(queue int, b mbuf.Buf) {
			frame := pooltest.Bytes(b)
			v, ok := awaited[string(frame)]
			if mark, marked := b.Mark(); !ok || queue != v.Queue || marked != v.Marked || mark != v.Mark {
				p.Errorf("queue %d got %x with mark %d, %t; due: %t, %+v", queue, frame, mark, marked, ok, v)
			}
			delete(awaited, string(frame))
		})
		return p.Failed() || len(awaited) == 0 && p.port.Stats().Drops[ethdev.RxRuleDrop] == p.drops
	})
	if p.Failed() {
		p.FailNow()
	}
	for i, due := range p.due {
		if got, err := p.port.QueryRule(due.ID); err != nil || got.Packets != due.Packets || got.Bytes != due.Bytes {
			p.Fatalf("%v counts %d packets and %d bytes, not %d and %d: %v", p.rules[i], got.Packets, got.Bytes, due.Packets, due.Bytes, err)
		}
	}
}
