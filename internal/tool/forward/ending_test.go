package forward

import (
	"cmp"
	"context"
	"errors"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// runToFailure returns the error of an engine that must end by itself.
func runToFailure(t *testing.T, e *Engine) error {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	err := e.Run(ctx)
	testenv.Must(t, ctx.Err())
	return err
}

func TestRunEndsWithItsLastStream(t *testing.T) {
	for _, idle := range []Idle{Poll, Sleep} {
		for _, config := range []Config{{}, {Retry: true}, {TxFirst: true}, {Mode: TxOnly}, {Mode: FlowGen}, {Mode: FlowGen, Rate: 1}} {
			config.Idle, config.Topology, config.Workers = idle, Loop, 1 // so that every queue is leased by the first poll
			e := openEngine(t, PortConfig{}, config, "net_ring0", "net_ring1")
			ended := make(chan error)
			go func() { ended <- runToFailure(t, e) }()
			<-e.started
			testenv.Must(t, e.ports[0].Close())
			testenv.Eventually(t, "the first stream retires", func() bool {
				e.mu.Lock()
				defer e.mu.Unlock()
				return e.liveStreams == 1
			})
			if config.Mode == FlowGen && config.Rate == 0 {
				sent := e.ports[1].Stats().TxPackets
				testenv.Eventually(t, "the other goes on", func() bool { return e.ports[1].Stats().TxPackets > sent+2*drainPackets })
			}
			testenv.Must(t, e.ports[1].Close())
			err := <-ended
			if testenv.WantError(t, err, "net_ring0", "net_ring1"); !errors.Is(err, ethdev.ErrClosed) {
				t.Errorf("%+v: %v", config, err)
			}
		}
	}
}

func TestTooSmallAPoolFails(t *testing.T) {
	e := openEngine(t, PortConfig{Buffers: 2}, Config{Mode: TxOnly}, "net_ring0")
	testenv.WantError(t, runToFailure(t, e), "2 buffers", "--total-num-mbufs")

	e = openEngine(t, PortConfig{Buffers: 2}, Config{}, "net_null0")
	cache, all := e.ports[0].Pool().NewCache(), make([]mbuf.Buf, 2)
	defer cache.Close()
	defer cache.Free(all[:cache.AllocBurst(all)]...) // as a ring would keep them
	testenv.WantError(t, runToFailure(t, e), "2 buffers", "--total-num-mbufs")
}

// The pool was fitted to short frames, as it is before "set txpkts" at the prompt.
func TestLongFramesFillEveryRing(t *testing.T) {
	for depth, segments := range map[int][]int{0: {9000}, 64: {64000}, 4096: {100, 100, 100, 100, 100}} {
		rt := porttest.Runtime(t, "net_ring0", "net_ring1")
		ports, err := OpenPorts(rt, PortConfig{Depth: depth}, Config{})
		testenv.Must(t, err)
		e, err := New(rt, ports, Config{Mode: TxOnly, Burst: MaxBurst, Depth: depth, Traffic: Traffic{Segments: segments}})
		testenv.Must(t, err)
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- e.Run(ctx) }()
		testenv.Eventually(t, "both rings are full", func() bool {
			return len(ended) > 0 || ports[0].Stats().TxPackets+ports[1].Stats().TxPackets == uint64(2*cmp.Or(depth, 1024))
		})
		stop()
		testenv.Must(t, <-ended)
	}
}
