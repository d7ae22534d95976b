package classrig

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/rdma"
)

// MemorySize is that of a Side's region.
const MemorySize = 1 << 16

// Side is a queue pair with all that it needs. It is closed when the test ends.
type Side struct {
	PD *rdma.PD
	CQ *rdma.CQ
	QP *rdma.QP
	MR *rdma.MR // with every right, and full of random bytes
	t  testing.TB
}

// NewSide makes a Side. It fills in the configuration's SendCQ.
func NewSide(t testing.TB, d *rdma.Device, config rdma.QPConfig) *Side {
	t.Helper()
	s := &Side{t: t, PD: Must(d.NewPD())(t), CQ: Must(d.NewCQ(rdma.CQConfig{}))(t)}
	t.Cleanup(func() { Check(t, s.CQ.Close(), s.PD.Close()) })
	config.SendCQ = s.CQ
	s.QP, s.MR = Must(s.PD.NewQP(config))(t), Must(s.PD.Alloc(MemorySize, rdma.MRConfig{Access: rdma.FullAccess}))(t)
	_, _ = rand.NewChaCha8([32]byte{byte(s.QP.Number()), byte(rand.Uint32())}).Read(s.MR.Bytes()) // it never fails
	return s
}

// Pair makes a Side on each device, and connects them.
func Pair(t testing.TB, a, b *rdma.Device, config rdma.QPConfig) (*Side, *Side) {
	t.Helper()
	x, y := NewSide(t, a, config), NewSide(t, b, config)
	Check(t, x.QP.Connect(y.QP.Endpoint()), y.QP.Connect(x.QP.Endpoint()))
	return x, y
}

// At returns a list of one SGE.
func (s *Side) At(offset, length int) []rdma.SGE { return []rdma.SGE{s.MR.SGE(offset, length)} }

// Send posts requests, which must all be taken.
func (s *Side) Send(requests ...rdma.Send) {
	s.t.Helper()
	if n, err := s.QP.PostSend(requests); n != len(requests) || err != nil {
		s.t.Fatalf("posted %d sends of %d, %v", n, len(requests), err)
	}
}

// Recv posts one receive.
func (s *Side) Recv(id uint64, list ...rdma.SGE) {
	s.t.Helper()
	if n, err := s.QP.PostReceive([]rdma.Receive{{ID: id, SGEs: list}}); n != 1 || err != nil {
		s.t.Fatalf("posted %d receives of 1, %v", n, err)
	}
}

// Await waits for n completions.
func (s *Side) Await(n int) []rdma.Completion {
	s.t.Helper()
	return s.Pump(nil, n)
}

// Pump posts requests as there is room, until n have completed.
func (s *Side) Pump(requests []rdma.Send, n int) []rdma.Completion {
	s.t.Helper()
	all, got := make([]rdma.Completion, n), 0
	for deadline := time.Now().Add(testenv.Patience); got < n; time.Sleep(10 * time.Microsecond) {
		if len(requests) > 0 {
			requests = requests[Must(s.QP.PostSend(requests))(s.t):]
		}
		if got += s.CQ.Poll(all[got:]); time.Now().After(deadline) {
			s.t.Fatalf("%d completions of %d came: %+v", got, n, all[:got])
		}
	}
	return all
}

// Expect waits for completions, and compares what is meaningful in them but QPN.
func (s *Side) Expect(want ...rdma.Completion) {
	s.t.Helper()
	for i, got := range s.Await(len(want)) {
		w := want[i]
		if w.QPN = s.QP.Number(); w.SrcQPN == 0 {
			w.SrcQPN = got.SrcQPN
		}
		if w.Status != rdma.OK && w.Op.IsReceive() == got.Op.IsReceive() {
			w.Op, w.Len, w.Imm = got.Op, got.Len, got.Imm
		}
		if got != w {
			s.t.Errorf("completion %d is %+v; want %+v", i, got, w)
		}
	}
}

// Holds wants the region to have some bytes at an offset.
func (s *Side) Holds(offset int, want []byte) {
	s.t.Helper()
	if got := s.MR.Bytes()[offset:][:len(want)]; !bytes.Equal(got, want) {
		s.t.Errorf("the %d bytes at %d are %.32x...; want %.32x...", len(want), offset, got, want)
	}
}
