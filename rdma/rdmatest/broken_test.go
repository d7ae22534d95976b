package rdmatest

import (
	"errors"
	"io"
	"math/bits"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/rdma"
)

// flawed is a driver that passes its work to a sound device. It is right but for
// its flaw. It has no datagrams.
type flawed struct {
	flaw  string
	inner *rdma.Device
	qps   map[uint32]*rdma.QP
}

func (f *flawed) Capabilities() rdma.Capabilities {
	c := f.inner.Capabilities()
	c.UD = false
	return c
}

func (f *flawed) Port() (rdma.Port, error) { return f.inner.Port() }
func (f *flawed) Close() error             { return nil }

func (f *flawed) NewPD() (rdma.PDBackend, error) {
	pd, err := f.inner.NewPD()
	return flawedPD{pd, f}, err
}

func (f *flawed) NewCQ(config rdma.CQConfig) (rdma.CQBackend, error) {
	cq, err := f.inner.NewCQ(config)
	return flawedCQ{cq, f.flaw}, err
}

type flawedPD struct {
	*rdma.PD
	device *flawed
}

func (p flawedPD) NewAH(rdma.AHConfig) (io.Closer, error) { return nil, errors.ErrUnsupported }

func (p flawedPD) Register(memory []byte, config rdma.MRConfig) (lkey, rkey uint32, _ io.Closer, _ error) {
	mr, err := p.PD.Register(memory, config)
	if err != nil {
		return 0, 0, nil, err
	}
	return mr.SGE(0, 0).Key, mr.Remote().Key, mr, nil
}

func (p flawedPD) NewQP(config rdma.QPConfig, send, receive rdma.CQBackend) (rdma.QPBackend, error) {
	config.SendCQ, config.ReceiveCQ = send.(flawedCQ).CQ, receive.(flawedCQ).CQ
	qp, err := p.PD.NewQP(config)
	if err != nil {
		return nil, err
	}
	p.device.qps[qp.Number()] = qp
	return &flawedQP{QP: qp, device: p.device}, nil
}

type flawedCQ struct {
	*rdma.CQ
	flaw string
}

func (c flawedCQ) Poll(completions []done) int {
	n := c.CQ.Poll(completions)
	for i := range completions[:n] {
		switch one := &completions[i]; c.flaw {
		case "swaps immediates":
			one.Imm = bits.ReverseBytes32(one.Imm)
		case "forgets lengths":
			one.Len = 0
		case "hides errors":
			one.Status = rdma.OK
		}
	}
	return n
}

type flawedQP struct {
	*rdma.QP
	device *flawed
	sent   uint64
}

func (q *flawedQP) Start(_, peer rdma.Endpoint) error {
	return q.Connect(q.device.qps[peer.QPN].Endpoint())
}

func (q *flawedQP) PostReceive(requests []rdma.Receive) { _, _ = q.QP.PostReceive(requests) }

func (q *flawedQP) PostSend(requests []send) error {
	requests = slices.Clone(requests)
	for i := range requests {
		r := &requests[i]
		r.ID = q.sent
		switch q.sent++; q.device.flaw {
		case "gathers one piece":
			r.SGEs = r.SGEs[:1]
		case "misses the address":
			r.Remote = r.Remote.Add(8)
		case "adds twice":
			r.Atomic.Add *= 2
		}
	}
	_, err := q.QP.PostSend(requests)
	return err
}

func withFlaw(t *testing.T, flaw string) Harness {
	if !barrier.HasMMIO64 {
		t.Skip("the hns doorbells need 64-bit stores")
	}
	return Harness{
		Configure: func(_ testing.TB, config *eal.Config) { config.Sim = []string{"hns"} },
		Open: func(t testing.TB, rt *eal.Runtime) (a, b *rdma.Device) {
			config := rdma.Config{Loopback: rdma.LoopbackOn}
			f := &flawed{flaw, classrig.Must(rdma.Open(rt, "hns_0", config))(t), map[uint32]*rdma.QP{}}
			a = classrig.Must(rdma.NewDevice(rt, "rdma_flawed", "flawed0", rdma.Config{}, func(rdma.Setup) (rdma.Backend, error) { return f, nil }))(t)
			return a, a
		},
	}
}

func TestSoundDriverPasses(t *testing.T) { Run(t, withFlaw(t, "")) }

func TestBrokenDriversFail(t *testing.T) {
	for _, c := range []struct{ check, flaw, want string }{
		{"Send", "swaps immediates", "completion 0"},
		{"Scatter", "gathers one piece", "completion 0"},
		{"Inline", "misses the address", "bytes at 0"},
		{"WriteAndRead", "misses the address", "bytes at 3"},
		{"GoMemory", "misses the address", "bytes at 0"},
		{"Laps", "forgets lengths", "completion 0"},
		{"Atomics", "adds twice", "and left"},
		{"MaskedInOrder", "adds twice", "found"},
		{"ConnectOver", "misses the address", "bytes at 0"},
		{"Failures", "hides errors", "remote key"},
		{"Flush", "hides errors", "completion 0"},
	} {
		t.Run(c.check, func(t *testing.T) {
			h := withFlaw(t, c.flaw)
			i := slices.IndexFunc(h.checks(), func(one check) bool { return one.name == c.check })
			classrig.WantFailure(t, c.want, func(t testing.TB) { h.checks()[i].runOn(t, h) })
		})
	}
}
