package forward

import (
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

// giveBack returns frames to the first port.
func (r *rig) giveBack(frames ...[]byte) {
	for _, frame := range frames {
		r.inject(0, 0, r.packet(frame))
	}
}

func TestLatencyOfAForwarderWithAKnownDelay(t *testing.T) {
	const short, long = 5 * time.Millisecond, 30 * time.Millisecond
	for _, segments := range [][]int{{64}, {stampedLen}, {1514}, {10, 35, 1, 100}} {
		for _, rate := range []float64{0, 20000} {
			r := newRig(t, 1, ethdev.Config{Depth: 64}, Config{Mode: FlowGen, Latency: true, Rate: rate, Traffic: Traffic{Segments: segments}})
			began := time.Now()
			stop := r.start()
			frames := r.collect(0, 100)
			for _, frame := range frames {
				if !packet.IPv4(frame[ipAt:]).ChecksumValid() || packet.UDP(frame[udpAt:]).Checksum() != 0 {
					t.Fatalf("wrong checksum in %x", frame)
				}
				packet.Ethernet(frame).SwapAddresses()
			}
			time.Sleep(short)
			r.giveBack(frames[:80]...)
			time.Sleep(long - short)
			r.giveBack(frames[80:]...)
			stop()
			report := r.Report()
			l := report.Latency
			if l.Samples != 100 || l.Ignored != 0 || l.Lost != report.Ports[0].TxPackets-100 || l.P999 != nil ||
				!slices.IsSorted([]time.Duration{short, *l.Min, *l.P50, *l.P90, *l.P99, *l.Max, time.Since(began)}) || *l.P90 < long {
				t.Errorf("segments %v, rate %g: %+v", segments, rate, l)
			}
		}
	}
}

// Frames that a blocked output kept from being made count the wait too.
func TestBackPressureIsNotOmitted(t *testing.T) {
	const block, gap, last = 60 * time.Millisecond, 100 * time.Microsecond, 99
	r := newRig(t, 1, ethdev.Config{Depth: 4}, Config{Mode: FlowGen, Latency: true, Rate: float64(time.Second / gap), Burst: 4})
	stop := r.start()
	r.collect(0, 1)
	time.Sleep(block)
	r.giveBack(r.collect(0, last)[last-1])
	stop()
	if l := r.Report().Latency; l.Samples != 1 || *l.Min < block-last*gap {
		t.Errorf("%+v", l)
	}
}

func TestOnlyThisRunsFramesAreTimed(t *testing.T) {
	config := Config{Mode: FlowGen, Latency: true}
	earlier := newRig(t, 1, ethdev.Config{}, config)
	stop := earlier.start()
	stale := earlier.collect(0, 1)[0]
	stop()

	r := newRig(t, 1, ethdev.Config{}, config)
	stop = r.start()
	frames := r.collect(0, 6)
	frames[3][headersLen+2] ^= 1
	clear(frames[4][ipIDAt:][:2]) // as when testpmd generates in the buffer that held it
	tagged := slices.Insert(frames[1], 12, 0x81, 0, 0, 7)
	r.giveBack(frames[0], tagged)
	r.inject(0, 0, r.packet(frames[2][:50], frames[2][50:]))
	strangers := [][]byte{stale, frames[0], frames[3], frames[4], frames[5][:stampedLen-1], make([]byte, 64), pooltest.Noise(1, 14)}
	r.giveBack(strangers...)
	stop()
	if l := r.Report().Latency; l.Samples != 3 || l.Ignored != uint64(len(strangers)) {
		t.Errorf("%+v", l)
	}
}

func TestWarmUpIsNotTimed(t *testing.T) {
	r := newRig(t, 1, ethdev.Config{}, Config{Mode: FlowGen, Latency: true, LatencyWarmup: time.Hour})
	stop := r.start()
	r.giveBack(r.collect(0, 5)...)
	stop()
	if report := r.Report(); report.Latency.Samples != 0 || report.Latency.Lost != report.Ports[0].TxPackets-5 {
		t.Errorf("%+v", report.Latency)
	}
}

func TestRoundTripOutlastsAWrapOfTheStamp(t *testing.T) {
	r := newRig(t, 1, ethdev.Config{}, Config{Mode: FlowGen, Latency: true})
	b := r.packet(udpHeaders(t, packet.MAC{}, packet.MAC{}, "192.0.2.1", "192.0.2.2", 1, 1, 64), make([]byte, stampLen))
	defer r.cache.Free(b)
	w := stopwatch{key: 0x1234_0101}
	copy(b.Bytes()[ipIDAt:], []byte{1, 1})
	w.key.stamp(b, 7*serialUnit|longestTime)
	w.read(append(newBurst(0), b), longestTime+100)
	if took := *w.times.Latency().Max; took != 100 {
		t.Errorf("took %v", took)
	}
}

func TestTimingDoesNotAllocate(t *testing.T) {
	for _, segments := range [][]int{{64}, {20, 60}} {
		e := openEngine(t, PortConfig{}, Config{Mode: FlowGen, Latency: true, Rate: MaxRate, Traffic: Traffic{Segments: segments}}, "net_ring0")
		onStreams(t, e, func(s *stream) {
			allocations := testing.AllocsPerRun(1000, func() { s.poll() })
			if samples := s.stopwatch.times.Latency().Samples; allocations != 0 || samples < 1000 {
				t.Errorf("%v allocations per burst, %d samples", allocations, samples)
			}
		})
	}
}

func TestANullPortReturnsNothing(t *testing.T) {
	e := openEngine(t, PortConfig{}, Config{Mode: FlowGen, Latency: true}, "net_null0")
	stop := (&rig{Engine: e, t: t}).start()
	testenv.Eventually(t, "packets move", func() bool { return e.Report().Ports[0].TxPackets > 1000 })
	stop()
	if r := e.Report(); r.Latency.Samples != 0 || r.Latency.Ignored != r.Ports[0].RxPackets {
		t.Errorf("%+v", r.Latency)
	}
}
