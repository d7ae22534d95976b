package rdmatest

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/rdma"
)

// failures spoils one request in each way, and wants the rest flushed.
func (h Harness) failures(t testing.TB, a, b *rdma.Device) {
	for _, c := range []struct {
		name   string
		status rdma.Status
		spoil  func(r *send, y *classrig.Side)
	}{
		{"remote key", rdma.RemoteAccess, func(r *send, _ *classrig.Side) { r.Remote.Key ^= 0x5500 }},
		{"remote bounds", rdma.RemoteAccess, func(r *send, _ *classrig.Side) { r.Remote = r.Remote.Add(classrig.MemorySize - 4) }},
		{"remote rights", rdma.RemoteAccess, func(r *send, y *classrig.Side) {
			r.Remote = classrig.Must(y.PD.Alloc(8, rdma.MRConfig{Access: rdma.RemoteRead}))(t).Remote()
		}},
		{"local key", rdma.LocalProtection, func(r *send, _ *classrig.Side) { r.SGEs[0].Key ^= 0x5500 }},
		{"no receive", rdma.RNRExceeded, func(r *send, _ *classrig.Side) { r.Op = rdma.OpSend }},
		{"no peer", rdma.RetryExceeded, func(_ *send, y *classrig.Side) { classrig.Check(t, y.QP.Close()) }},
	} {
		config := rdma.QPConfig{RNRRetries: 1, Timeout: time.Second}
		if c.status == rdma.RetryExceeded {
			config.Timeout = time.Millisecond
		}
		x, y := classrig.Pair(t, a, b, config)
		before := slices.Clone(y.MR.Bytes())
		bad := send{ID: 1, Op: rdma.OpWrite, SGEs: x.At(0, 8), Remote: y.MR.Remote(), Flags: rdma.Unsignaled}
		c.spoil(&bad, y)
		x.Recv(3, x.MR.SGE(0, 8))
		x.Send(bad, send{ID: 2, Op: rdma.OpWrite, SGEs: x.At(0, 8), Remote: y.MR.Remote()})
		got := map[uint64]rdma.Status{}
		for _, completion := range x.Await(3) {
			got[completion.ID] = completion.Status
		}
		if c.status == rdma.LocalProtection && got[1] == rdma.DeviceError && h.VagueKeyErrors {
			got[1] = c.status
		}
		if got[1] != c.status || got[2] != rdma.Flushed || got[3] != rdma.Flushed {
			t.Errorf("%s: the statuses are %v; want %v, and the rest flushed", c.name, got, c.status)
		}
		if _, err := x.QP.PostSend([]send{{}}); !errors.Is(err, rdma.ErrFailed) {
			t.Errorf("%s: a failed queue pair answered %v", c.name, err)
		}
		y.Holds(0, before)
	}
}

func flush(t testing.TB, a, b *rdma.Device) {
	x, _ := classrig.Pair(t, a, b, rdma.QPConfig{})
	var want []done
	for id := range uint64(5) {
		x.Recv(id, x.MR.SGE(0, 8))
		want = append(want, done{ID: id, Op: rdma.OpReceive, Status: rdma.Flushed})
	}
	classrig.Check(t, x.QP.Flush(), x.QP.Flush())
	x.Expect(want...)

	x, _ = classrig.Pair(t, a, b, rdma.QPConfig{})
	x.Send(send{ID: 1}, send{ID: 2}) // the peer has no receive
	classrig.Check(t, x.QP.Flush())
	x.Expect(done{ID: 1, Status: rdma.Flushed}, done{ID: 2, Status: rdma.Flushed})
}

func refuses(t testing.TB, s *classrig.Side, r send, text string) {
	t.Helper()
	n, err := s.QP.PostSend([]send{r})
	if classrig.Refused(t, err, text); n != 0 {
		t.Errorf("a request that is wrong (%s) was posted", text)
	}
}

func badRequests(t testing.TB, a, b *rdma.Device) {
	refuses(t, classrig.NewSide(t, a, rdma.QPConfig{}), send{}, "not connected")
	x, y := classrig.Pair(t, a, b, rdma.QPConfig{Inline: 16})
	refuses(t, x, send{Op: rdma.OpReceive}, "not an operation")
	refuses(t, x, send{Op: rdma.OpMaskedCompareSwap + 1}, "not an operation")
	refuses(t, x, send{SGEs: make([]rdma.SGE, 2)}, "SendSGEs is 1")
	refuses(t, x, send{Inline: make([]byte, 17)}, "allow 16")
	refuses(t, x, send{Op: rdma.OpRead, Inline: []byte{1}}, "inline data is for")
	refuses(t, x, send{SGEs: []rdma.SGE{{Len: 1<<31 + 1}}}, "a message holds")
	if a.Capabilities().Atomics != rdma.Unsupported {
		refuses(t, x, send{Op: rdma.OpFetchAdd, SGEs: x.At(0, 4)}, "8 bytes")
		refuses(t, x, send{Op: rdma.OpMaskedCompareSwap, SGEs: x.At(0, 8), Remote: y.MR.Remote().Add(4)}, "aligned")
	}
	_, err := x.QP.PostReceive([]rdma.Receive{{SGEs: make([]rdma.SGE, 2)}})
	classrig.Refused(t, err, "ReceiveSGEs is 1")

	// Those before a bad request are posted.
	if n, err := x.QP.PostSend([]send{{ID: 1, Op: rdma.OpWrite, SGEs: x.At(0, 1), Remote: y.MR.Remote()}, {Op: 99}}); n != 1 || err == nil {
		t.Errorf("posted %d, %v; want 1 and an error", n, err)
	}
	x.Expect(done{ID: 1, Op: rdma.OpWrite, Len: 1})

	for text, config := range map[string]rdma.QPConfig{
		"needs a SendCQ": {}, "could overflow": {SendCQ: x.CQ, SendDepth: 1024}, "SendDepth of -1": {SendCQ: x.CQ, SendDepth: -1},
		"ReceiveSGEs of 999": {SendCQ: x.CQ, ReceiveSGEs: 999}, "ServiceLevel of 8": {SendCQ: x.CQ, Route: rdma.Route{ServiceLevel: 8}},
	} {
		_, err := x.PD.NewQP(config)
		classrig.Refused(t, err, text)
	}
}

func closing(t testing.TB, a, b *rdma.Device) {
	x, y := classrig.Pair(t, a, b, rdma.QPConfig{})
	// A closed queue pair's completions go, and its neighbour's stay.
	neighbour := classrig.Must(x.PD.NewQP(rdma.QPConfig{SendCQ: x.CQ}))(t)
	classrig.Must(neighbour.PostReceive([]rdma.Receive{{ID: 1}}))(t)
	y.Recv(0)
	x.Send(send{ID: 2})
	y.Await(1)
	classrig.Check(t, neighbour.Flush(), neighbour.Close())
	x.Expect(done{ID: 2})

	// Closing is safe under running bursts.
	write := []send{{Op: rdma.OpWrite, SGEs: x.At(0, 8), Remote: y.MR.Remote()}}
	var worker sync.WaitGroup
	started := make(chan struct{})
	start := sync.OnceFunc(func() { close(started) })
	worker.Go(func() {
		defer start()
		for completions := make([]done, 8); ; start() {
			if _, err := x.QP.PostSend(write); err != nil {
				if !errors.Is(err, rdma.ErrClosed) {
					t.Errorf("a closed queue pair answered %v", err)
				}
				return
			}
			x.CQ.Poll(completions)
		}
	})
	<-started
	err := x.CQ.Close()
	worker.Wait()
	classrig.Check(t, err, x.PD.Close())
	if _, err := x.PD.Alloc(8, rdma.MRConfig{}); !errors.Is(err, rdma.ErrClosed) || x.CQ.Poll(make([]done, 1)) != 0 {
		t.Errorf("a closed domain answered %v, or a closed queue had a completion", err)
	}
}
