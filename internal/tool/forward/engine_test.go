package forward

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	_ "github.com/gopmd/gopmd/pmd/net/memif"
)

func openEngine(t testing.TB, p PortConfig, config Config, devices ...string) *Engine {
	rt := porttest.Runtime(t, devices...)
	ports, err := OpenPorts(rt, p, config)
	testenv.Must(t, err)
	e, err := New(rt, ports, config)
	testenv.Must(t, err)
	return e
}

// runToEnd fails unless the engine ends by itself.
func runToEnd(t *testing.T, e *Engine) {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	testenv.Must(t, e.Run(ctx))
	testenv.Must(t, ctx.Err())
}

// throughFile returns what a lone pcap port sends when it receives frames.
func throughFile(t *testing.T, config Config, frames [][]byte) ([][]byte, Report) {
	out := filepath.Join(t.TempDir(), "out.pcap")
	e := openEngine(t, PortConfig{}, config, "net_pcap0,rx_pcap="+captest.Write(t, frames...)+",tx_pcap="+out)
	runToEnd(t, e)
	return captest.Read(t, out), e.Report()
}

func TestTopologies(t *testing.T) {
	for topology, outputs := range map[Topology][]int{Paired: {1, 0, 2}, Chained: {1, 2, 0}, Loop: {0, 1, 2}} {
		for _, idle := range []Idle{Poll, Sleep} {
			t.Run(fmt.Sprint(topology, "/", idle), func(t *testing.T) {
				r := newRig(t, 3, ethdev.Config{}, Config{Topology: topology, Idle: idle})
				r.start()
				for input, output := range outputs {
					r.inject(input, 0, r.packet(pooltest.Noise(input, 60)))
					captest.Equal(t, r.collect(output, 1), [][]byte{pooltest.Noise(input, 60)})
				}
			})
		}
	}
}

func TestEveryQueueIsUsed(t *testing.T) {
	for _, c := range []struct {
		mode               Mode
		rx, tx             int
		receiving, sending int
	}{
		{IO, 3, 3, 3, 3}, {IO, 4, 1, 4, 1}, {IO, 1, 4, 1, 1}, {RxOnly, 4, 1, 4, 0},
		{TxOnly, 1, 4, 0, 4}, {FlowGen, 4, 2, 4, 2}, {FlowGen, 2, 4, 2, 4},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			e := openEngine(t, PortConfig{RxQueues: c.rx, TxQueues: c.tx}, Config{Mode: c.mode}, "net_null0", "net_null1")
			stop := (&rig{Engine: e, t: t}).start()
			asExpected := func() bool {
				for _, port := range e.ports {
					for q := range max(c.rx, c.tx) {
						if s := port.QueueStats(q); (s.RxPackets > 0) != (q < c.receiving) || (s.TxPackets > 0) != (q < c.sending) {
							return false
						}
					}
				}
				return true
			}
			testenv.Eventually(t, "the queues move packets", asExpected)
			stop()
			for _, p := range e.Report().Ports {
				if !asExpected() || len(p.Drops) > 0 {
					t.Errorf("counters %+v", p)
				}
			}
		})
	}
}

func TestSpread(t *testing.T) {
	for _, c := range []struct {
		streams, workers, limit int
		want                    []int
	}{
		{1, 1, 1, []int{1}}, {1, 3, 3, []int{0, 1, 0}}, {4, 2, 2, []int{2, 2}},
		{5, 3, 9, []int{2, 2, 1}}, {4, 4, 2, []int{0, 2, 2, 0}},
	} {
		routes := make([]route, c.streams)
		for i := range routes {
			routes[i].output = i
		}
		var got []int
		for _, share := range spread(routes, c.workers, c.limit) {
			got = append(got, len(share))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestLiveInputIsDroppedAtAFullOutput(t *testing.T) {
	r := newRig(t, 1, ethdev.Config{Depth: 8}, Config{})
	r.start()
	for i := range 20 {
		r.inject(0, 0, r.packet(pooltest.Noise(i, 60)))
	}
	testenv.Eventually(t, "12 packets are dropped", func() bool { return r.Report().Ports[0].TxDropped == 12 })
}

func TestAWaitingStreamBlocksNoOther(t *testing.T) {
	r := newRig(t, 2, ethdev.Config{Depth: 8}, Config{Retry: true, Workers: 1, Idle: Sleep})
	r.start()
	var want [][]byte
	for i := range 16 {
		want = append(want, pooltest.Noise(i, 60))
		r.inject(0, 0, r.packet(want[i]))
	}
	r.inject(1, 0, r.packet(pooltest.Noise(99, 60)))
	captest.Equal(t, r.collect(0, 1), [][]byte{pooltest.Noise(99, 60)})
	captest.Equal(t, r.collect(1, len(want)), want)
}

func TestDrainPassesOnWhatIsWaiting(t *testing.T) {
	r := newRig(t, 1, ethdev.Config{}, Config{Burst: 64})
	for i := range 100 {
		r.inject(0, 0, r.packet(pooltest.Noise(i, 60)))
	}
	stopped, cancel := context.WithCancel(t.Context())
	cancel()
	testenv.Must(t, r.Run(stopped))
	if p := r.Report().Ports[0]; p.TxPackets != 100 {
		t.Errorf("counters %+v", p)
	}
}

func TestDrainGivesUpOnAStuckOutput(t *testing.T) {
	r := newRig(t, 1, ethdev.Config{Depth: 8}, Config{Retry: true})
	stop := r.start()
	for i := range 9 {
		r.inject(0, 0, r.packet(pooltest.Noise(i, 60)))
	}
	stop()
	if p := r.Report().Ports[0]; p.TxPackets != 8 || p.TxDropped != 1 {
		t.Errorf("counters %+v", p)
	}
}

func TestDurationEndsAnEndlessInput(t *testing.T) {
	e := openEngine(t, PortConfig{}, Config{Duration: 30 * time.Millisecond}, "net_pcap0,infinite_rx=1,rx_pcap="+captest.Write(t, pooltest.Noise(1, 60)))
	runToEnd(t, e)
	if r := e.Report(); r.Seconds < 0.03 || r.Ports[0].TxPackets != r.Ports[0].RxPackets {
		t.Errorf("report %+v", r)
	}
}

func TestDefaultPoolHoldsBurstsOfTheLongestPackets(t *testing.T) {
	var frames [][]byte
	for i := range 3 * DefaultBurst {
		frames = append(frames, pooltest.Noise(i, 65535))
	}
	got, report := throughFile(t, Config{}, frames)
	if captest.Equal(t, got, frames); report.Ports[0].RxNoBuf != 0 {
		t.Errorf("report %+v", report)
	}
}

func TestPoolSizeFollowsTheDevices(t *testing.T) {
	for _, c := range []struct {
		device      string
		least, most int
	}{
		{"net_null0", 1024, 4096},
		{"net_memif0", 2048, 4096},
		{"net_memif0,zero-copy=yes,share-pool=yes,rsize=14", 2 << 14, 3 << 14},
	} {
		rt := porttest.Runtime(t, c.device)
		layout, err := (PortConfig{BufferSize: DefaultBufferSize}).fitPool(rt, Config{}.withDefaults())
		testenv.Must(t, err)
		n := layout.Size
		if n -= 512 * rt.Workers(); n < c.least || n > c.most { // less the caches
			t.Errorf("%s: %d buffers, want %d to %d", c.device, n, c.least, c.most)
		}
	}
}

// onNullStream calls f, on a worker, with the stream of a lone null port.
func onNullStream(t testing.TB, mode Mode, f func(*stream)) {
	onStreams(t, openEngine(t, PortConfig{}, Config{Mode: mode}, "net_null0"), f)
}

func onStreams(t testing.TB, e *Engine, f func(*stream)) {
	testenv.Must(t, e.rt.Run(t.Context(), func(w *eal.Worker) error {
		streams, err := e.openStreams(w)
		for _, s := range streams {
			f(s)
		}
		return err
	}))
}

var allModes = []Mode{IO, MAC, MACSwap, Checksum, RxOnly, TxOnly, FlowGen, ICMPEcho}

func TestPollingDoesNotAllocate(t *testing.T) {
	for _, mode := range allModes {
		allocations := -1.0
		onNullStream(t, mode, func(s *stream) { allocations = testing.AllocsPerRun(1000, func() { s.poll() }) })
		if allocations != 0 {
			t.Errorf("%s: %v allocations per burst", mode, allocations)
		}
	}
}

func BenchmarkNullPort(b *testing.B) {
	for _, mode := range allModes {
		b.Run(string(mode), func(b *testing.B) {
			onNullStream(b, mode, func(s *stream) {
				for b.Loop() {
					s.poll()
				}
			})
			b.ReportMetric(float64(b.N)*DefaultBurst/b.Elapsed().Seconds()/1e6, "Mpps")
		})
	}
}
