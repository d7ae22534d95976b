package forward

import (
	"math"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/monitor/traffic"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// On a made-up clock that turns ten times a frame, a port's frames leave one at a time and on time.
func TestPacingIsEvenOverAnyQueues(t *testing.T) {
	const frames, start = 5000, 30 * 24 * time.Hour
	for _, rate := range []float64{1, 1.5, 777, 1e6, 14.88e6} {
		for _, queues := range []int{1, 3, 16} {
			gap := 1e9 / rate
			s := schedule{start, start + time.Duration((frames-0.5)*gap)}
			pacers := make([]traffic.Pacer, queues)
			for q := range pacers {
				pacers[q] = traffic.NewPacer(s.start, s.end, rate, q, queues)
			}
			sent := 0
			for turn := range 11 * frames {
				elapsed := float64(turn) * gap / 10
				for q := range pacers {
					for range pacers[q].Owed(start+time.Duration(elapsed), DefaultBurst) {
						pacers[q].Next++
						if late := elapsed/gap - float64(sent); late < -0.05 || late > 0.15 {
							t.Fatalf("%g pps, %d queues: frame %d is %.2f gaps late", rate, queues, sent, late)
						}
						sent++
					}
				}
			}
			if r := s.report(rate, math.MaxInt64, uint64(sent)); sent != frames || r.Due != frames || !r.Reached {
				t.Errorf("%g pps, %d queues: sent %d, report %+v", rate, queues, sent, r)
			}
		}
	}
}

func TestRateHoldsForAPortOfManyQueues(t *testing.T) {
	const rate = 2000
	for _, mode := range []Mode{TxOnly, FlowGen} {
		for _, idle := range []Idle{Poll, Sleep} {
			e := openEngine(t, PortConfig{RxQueues: 2, TxQueues: 3}, Config{Mode: mode, Idle: idle, Rate: rate}, "net_ring0", "net_null0")
			began := time.Now()
			stop := (&rig{Engine: e, t: t}).start()
			testenv.Eventually(t, "every queue sends", func() bool {
				return min(e.ports[0].QueueStats(0).TxPackets, e.ports[0].QueueStats(2).TxPackets, e.ports[1].QueueStats(1).TxPackets) >= 30
			})
			most := uint64(time.Since(began).Seconds()*rate) + 1
			if most < 88 {
				t.Errorf("%s, %s: a queue sent 30 frames in the time of %d for all three", mode, idle, most)
			}
			stop()
			for _, p := range e.Report().Ports {
				if p.Rate.Due < 88 || float64(p.TxPackets) > time.Since(began).Seconds()*rate+1 {
					t.Errorf("%s, %s: sent %d, rate %+v", mode, idle, p.TxPackets, p.Rate)
				}
			}
		}
	}
}

func TestAFullOutputMissesTheRate(t *testing.T) {
	r := newRig(t, 1, ethdev.Config{Depth: 8}, Config{Mode: TxOnly, Idle: Sleep, Rate: 1e6})
	stop := r.start()
	testenv.Eventually(t, "frames are overdue", func() bool { p := r.Report().Ports[0]; return p.TxPackets == 8 && p.Rate.Due > 100 })
	stop()
	if p := r.Report().Ports[0]; p.Rate.Reached || p.TxDropped != 0 {
		t.Errorf("counters %+v, rate %+v", p, p.Rate)
	}
}

func TestALateGeneratorTakesItsRepliesBeforeItSendsMore(t *testing.T) {
	r := newRig(t, 1, ethdev.Config{}, Config{Mode: FlowGen, Rate: 1e9})
	port := r.ports[0]
	rx, err := port.LeaseRx(0, r.cache)
	testenv.Must(t, err)
	defer rx.Release()
	tx, err := port.LeaseTx(0, r.cache)
	testenv.Must(t, err)
	defer tx.Release()
	s := r.newStream(r.plan()[0], r.cache, r.cache, rx, tx)
	defer s.abandon()
	testenv.Eventually(t, "three bursts leave", func() bool { s.poll(); return port.Stats().TxPackets >= 3*DefaultBurst })
	for _, frame := range r.collect(0, 2*DefaultBurst) {
		r.inject(0, 0, r.packet(frame))
	}
	before := port.Stats().TxPackets
	for turn, wantSent := range []bool{false, false, true} {
		if s.poll(); port.Stats().TxPackets > before != wantSent {
			t.Errorf("turn %d: %d frames sent, after %d", turn, port.Stats().TxPackets, before)
		}
	}
}
