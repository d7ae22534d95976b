package rdma_test

import (
	"encoding/binary"
	"net/netip"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	vt "github.com/gopmd/gopmd/internal/testing/classrig"
	_ "github.com/gopmd/gopmd/pmd/rdma/mlx5rdma"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/sim"
)

// mlx5LeftClean checks a model whose driver has closed.
func mlx5LeftClean(t testing.TB, m *mlx5model.Model) {
	t.Helper()
	if errs, left := m.Errors(), m.Abandoned(); len(errs)+len(left) > 0 {
		t.Errorf("the model objects to %q, and was left with %d objects", errs, len(left))
	}
}

// mlx5Host is a machine with a ConnectX model.
type mlx5Host struct {
	model   *mlx5model.Model
	rt      *eal.Runtime
	address string
}

func newMLX5Host(t testing.TB, config mlx5model.Config) mlx5Host {
	t.Helper()
	config.RoCE = true
	m, err := mlx5model.New(config)
	vt.Check(t, err)
	t.Cleanup(func() { mlx5LeftClean(t, m) })
	rt, slot := sim.Start(t, m)
	return mlx5Host{m, rt, slot.Address()}
}

// open takes 192.0.2.n, with keys such as ",arp=0".
func (h mlx5Host) open(t testing.TB, n byte, keys string) *rdma.Device {
	t.Helper()
	d, err := rdma.Open(h.rt, h.address+",class=rdma"+keys, rdma.Config{Addr: netip.AddrFrom4([4]byte{192, 0, 2, n})})
	vt.Check(t, err)
	return d
}

func joinedMLX5Hosts(t testing.TB, config mlx5model.Config) (a, b mlx5Host) {
	a, b = newMLX5Host(t, config), newMLX5Host(t, config)
	mlx5model.Join(a.model, b.model)
	return a, b
}

// mlx5End is a queue pair with a domain, a completion queue and memory of its own.
type mlx5End struct {
	testing.TB
	qp *rdma.QP
	cq *rdma.CQ
	mr *rdma.MR
}

const mlx5Memory = 64 << 10

// newMLX5End takes any driver's device. Its timeout outlasts a loaded machine's pauses.
func newMLX5End(t testing.TB, d *rdma.Device) mlx5End {
	t.Helper()
	pd, err := d.NewPD()
	vt.Check(t, err)
	e := mlx5End{TB: t}
	e.cq, err = d.NewCQ(rdma.CQConfig{})
	vt.Check(t, err)
	e.mr, err = pd.Alloc(mlx5Memory, rdma.MRConfig{Access: rdma.FullAccess})
	vt.Check(t, err)
	e.qp, err = pd.NewQP(rdma.QPConfig{SendCQ: e.cq, SendDepth: 8, ReceiveDepth: 8, SendSGEs: 3, ReceiveSGEs: 3, Inline: 32, Timeout: 2 * time.Second})
	vt.Check(t, err)
	return e
}

func connectMLX5Ends(t testing.TB, from, to *rdma.Device) (a, b mlx5End) {
	t.Helper()
	a, b = newMLX5End(t, from), newMLX5End(t, to)
	vt.Check(t, a.qp.Connect(b.qp.Endpoint()))
	vt.Check(t, b.qp.Connect(a.qp.Endpoint()))
	return a, b
}

func (e mlx5End) post(requests ...rdma.Send) {
	e.Helper()
	if n, err := e.qp.PostSend(requests); n != len(requests) {
		e.Fatalf("posted %d of %d: %v", n, len(requests), err)
	}
}

func (e mlx5End) receive(id uint64, room ...rdma.SGE) {
	e.Helper()
	if n, err := e.qp.PostReceive([]rdma.Receive{{ID: id, SGEs: room}}); n != 1 {
		e.Fatal("a receive was refused:", err)
	}
}

// expect returns the next completion, which must be of that request and status.
func (e mlx5End) expect(id uint64, status rdma.Status) rdma.Completion {
	e.Helper()
	var done [1]rdma.Completion
	for deadline := time.Now().Add(time.Minute); e.cq.Poll(done[:]) == 0; time.Sleep(20 * time.Microsecond) {
		if time.Now().After(deadline) {
			e.Fatalf("request %d did not complete", id)
		}
	}
	if done[0].ID != id || done[0].Status != status {
		e.Fatalf("got %+v, want request %d to end as %v", done[0], id, status)
	}
	return done[0]
}

// atomic returns the word's old value.
func (e mlx5End) atomic(op rdma.Op, word rdma.Remote, operands rdma.Atomic) uint64 {
	e.Helper()
	e.post(rdma.Send{Op: op, SGEs: []rdma.SGE{e.mr.SGE(mlx5Memory-8, 8)}, Remote: word, Atomic: operands})
	e.expect(0, rdma.OK)
	return e.word(mlx5Memory - 8)
}

func (e mlx5End) word(offset int) uint64 { return binary.NativeEndian.Uint64(e.mr.Bytes()[offset:]) }
