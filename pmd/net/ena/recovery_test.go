package ena_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/enasim"
)

// awaitReset waits for the port to come back, and returns the commands that the device has had.
func (r *rig) awaitReset(model *enasim.Model) (trace string) {
	testenv.Eventually(r.t, "the port comes back", func() bool {
		trace += strings.Join(append(model.TakeTrace(), ""), " ")
		return strings.Contains(trace, "set events") && r.Link().Up
	})
	return trace
}

// Nothing polls the queues during the recovery, and they stay leased.
func TestRecovery(t *testing.T) {
	const sent, waiting = 5, 7
	for name, c := range map[string]struct {
		failure enasim.Failure
		reason  int
		timeout time.Duration
	}{
		"Request": {enasim.AsksForReset, 13, time.Minute}, "Fatal": {enasim.FatalError, 13, time.Minute}, "Commands": {enasim.IgnoresCommands, 2, 8 * time.Second},
		"KeepAlive": {enasim.StopsKeepAlive, 1, 2 * time.Second}, "Sends": {enasim.StopsSending, 3, 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			model := newModel(t, enasim.Config{Timeout: c.timeout, NoKeepAlive: c.failure != enasim.StopsKeepAlive})
			r := newRig(t, sim.VFIOGroup, model)
			testenv.Must(t, r.SetMTU(9000), r.SetRSS(ethdev.RSS{Table: []uint16{1}}))
			for range waiting {
				model.Inject(datagram(5000, 1))
			}
			testenv.Eventually(t, "the frames are in the ring", func() bool { return r.DeviceCounters()["rx_packets"] == waiting })
			r.send(datagram(60, 1)) // it completes, and is not reaped
			testenv.Eventually(t, "one is sent", func() bool { return r.Stats().TxPackets == 1 })
			model.Collect()
			model.TakeTrace()
			r.device.SetManual(true)
			for range sent {
				r.send(datagram(3000, 1))
			}
			model.Fail(c.failure)
			r.device.SetManual(false)
			r.DeviceCounters()
			testenv.WantText(t, r.awaitReset(model), fmt.Sprint("reset for reason ", c.reason, " "))

			left, stats := uint64(len(model.Collect())), r.Stats()
			if stats.RxMissed != waiting || stats.TxPackets != 1+left || stats.Drops[ethdev.TxLinkDown] != sent-left || r.DeviceCounters()["resets"] != 1 {
				t.Errorf("%d of %d left, and the counts are %+v and %v", left, sent, stats, r.DeviceCounters())
			}
			model.Join(model)
			for i := range 300 {
				frame := datagram(9000, uint16(i))
				testenv.Eventually(t, "the queue takes a frame", func() bool { return r.send(frame) })
				b := r.await(1)
				if b.Len() != len(frame) || !bytes.HasPrefix(frame, b.Bytes()) {
					t.Fatalf("frame %d came back changed", i)
				}
				r.cache.Free(b)
			}
		})
	}
}

// Every packet that a queue takes counts as sent or as lost, whenever the resets come.
func TestResetsUnderTraffic(t *testing.T) {
	model := newModel(t, enasim.Config{Loopback: true})
	r := newRig(t, sim.VFIOGroup, model)
	var taken, received uint64
	receive := func() {
		received += uint64(len(porttest.Receive(r.rx[0], r.cache)) + len(porttest.Receive(r.rx[1], r.cache)))
	}
	flowUntil := func(what string, done func() bool) {
		testenv.Eventually(t, what, func() bool {
			for i := range 200 {
				if receive(); r.send(datagram(60+i*7, uint16(taken))) {
					taken++
				}
			}
			return done()
		})
	}
	for resets := range uint64(5) {
		model.Fail(enasim.AsksForReset)
		flowUntil("the port comes back", func() bool { return r.DeviceCounters()["resets"] > resets && r.Link().Up })
		before := received
		flowUntil("frames flow again", func() bool { return received > before+300 })
	}
	testenv.Eventually(t, "all are sent or lost", func() bool {
		receive()
		stats := r.Stats()
		return stats.TxPackets+stats.Drops[ethdev.TxLinkDown] == taken && stats.RxPackets == received
	})
	if stats := r.Stats(); received > stats.TxPackets {
		t.Errorf("%d were received, and the counts are %+v", received, stats)
	}
}

func TestRemoval(t *testing.T) {
	model, err := enasim.New(enasim.Config{})
	testenv.Must(t, err)
	r := newRig(t, sim.VFIOGroup, model)
	r.device.Remove()
	r.send(datagram(60, 1))
	testenv.Eventually(t, "the port notices", func() bool { return strings.Contains(r.Link().Reason, "removed") })
	if r.send(datagram(60, 1)) || len(porttest.Receive(r.rx[0], r.cache)) > 0 || r.SetMTU(2000) == nil {
		t.Error("a port without a device still works")
	}
}

// garbler is a device that damages some of its completions.
type garbler struct {
	*enasim.Model
	random *rand.Rand
	on     atomic.Bool
}

type garblingBus struct {
	sim.Bus
	*garbler
}

func (g *garbler) Connect(bus sim.Bus) { g.Model.Connect(garblingBus{bus, g}) }

func (b garblingBus) Write(iova uint64, p []byte) error {
	if (len(p) == 4 || len(p) == 12) && b.on.Load() && b.random.IntN(16) == 0 {
		p = bytes.Clone(p)
		p[b.random.IntN(len(p))] ^= 1 << b.random.IntN(8)
	}
	return b.Bus.Write(iova, p)
}

// A bad completion may lose frames, but no buffer, and the port comes back.
func FuzzBadCompletions(f *testing.F) {
	for seed := range uint64(8) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		model, err := enasim.New(enasim.Config{Loopback: true, NoLLQ: seed%2 == 0, NoKeepAlive: true})
		testenv.Must(t, err)
		g := &garbler{Model: model, random: rand.New(rand.NewPCG(seed, 0))}
		r := newRig(t, sim.VFIOGroup, g)
		testenv.Must(t, r.SetMTU(9000), r.SetRSS(ethdev.RSS{Table: []uint16{0}}))
		r.device.SetManual(true)
		for i := range 200 {
			r.send(datagram(60+i*i%5000, 1))
			r.device.Do(func() { // so that no reply to a command is damaged
				g.on.Store(true)
				model.Poll()
				g.on.Store(false)
			})
			for _, frame := range porttest.Receive(r.rx[0], r.cache) {
				if len(frame) < 14 || len(frame) > r.Info().MaxFrame() {
					t.Fatalf("a frame of %d bytes", len(frame))
				}
			}
		}
		r.device.SetManual(false)
		model.Fail(enasim.AsksForReset)
		probe := datagram(77, 2)
		testenv.Eventually(t, "a frame comes back", func() bool {
			r.send(probe)
			frames := porttest.Receive(r.rx[0], r.cache)
			return len(frames) > 0 && bytes.Equal(frames[len(frames)-1], probe)
		})
	})
}
