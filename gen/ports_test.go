package gen_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/gen"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/net/null"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

// These tests keep to real time. A ring port returns what it is sent.

func open(t testing.TB, device string, config ethdev.Config) (*eal.Runtime, []*ethdev.Port) {
	rt, err := eal.Init(eal.Config{Unpinned: true, NoPCI: true, CPUs: []int{0}, Devices: []string{device}, Memory: hugepage.Config{Policy: hugepage.Never}})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, rt.Close()) })
	ports, err := ethdev.OpenAll(rt, config)
	testenv.Must(t, err)
	return rt, ports
}

func TestSearchSaysWhenTheGeneratorIsTheLimit(t *testing.T) {
	rt, ports := open(t, "net_ring0", ethdev.Config{})
	for _, rate := range []gen.Rate{{}, {PPS: 1e10}} {
		found, err := gen.Search(t.Context(), rt, ports, gen.Config{Rate: rate, Duration: 20 * time.Millisecond}, gen.SearchConfig{Sizes: []gen.Size{{}}, Loss: 0.001})
		if testenv.Must(t, err); found[0].Limit != gen.LimitGenerator || found[0].PPS == 0 {
			t.Errorf("up to %+v: %+v", rate, found[0].Trials)
		}
	}
}

// The device takes a frame from a short ring every millisecond.
func TestSearchTellsBackpressureFromItsOwnLimit(t *testing.T) {
	rt, _ := open(t, "net_null0", ethdev.Config{})
	near, far, err := ringnet.OpenPair(rt, ringnet.Options{}, ringnet.Options{}, ethdev.Config{Depth: 4})
	testenv.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var device sync.WaitGroup
	defer device.Wait()
	defer stop()
	cache := far.Pool().NewCache()
	rx, rxErr := far.LeaseRx(0, cache)
	tx, txErr := far.LeaseTx(0, cache)
	testenv.Must(t, rxErr, txErr)
	device.Go(func() {
		for frame := make([]mbuf.Buf, 1); ctx.Err() == nil; time.Sleep(time.Millisecond) {
			for waiting := frame[:rx.Receive(frame)]; len(waiting) > 0; {
				waiting = waiting[tx.Send(waiting):]
			}
		}
		rx.Release()
		tx.Release()
		cache.Close()
	})
	found, err := gen.Search(ctx, rt, []*ethdev.Port{near}, gen.Config{Duration: 200 * time.Millisecond, Wait: testenv.Patience}, gen.SearchConfig{Sizes: []gen.Size{{}}, Loss: 0.001})
	if testenv.Must(t, err); found[0].Limit != gen.LimitBackpressure {
		t.Errorf("%+v", found[0])
	}
}

func TestAFullQueueLosesNothing(t *testing.T) {
	rt, ports := open(t, "net_ring0", ethdev.Config{Depth: 8})
	r, err := gen.Run(t.Context(), rt, ports, gen.Config{Rate: gen.Rate{Max: true}, Count: 1001, Size: gen.Size{Min: 64, Max: 9000}})
	testenv.Must(t, err)
	wantCounts(t, r.Counts, 1001, 1001, 0, 0)
}

func TestAnInterruptedRunIsReported(t *testing.T) {
	rt, ports := open(t, "net_ring0", ethdev.Config{Depth: 8})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	config := gen.Config{Rate: gen.Rate{PPS: 1e10}, Duration: time.Hour, Wait: testenv.Patience, ProgressPeriod: 10 * time.Millisecond}
	var sent uint64
	advances := 0 // however the worker is scheduled, several periods lie between the first and the last
	config.Progress = func(p gen.Progress) {
		if p.Sent > sent {
			if sent, advances = p.Sent, advances+1; advances == 8 {
				cancel()
			}
		}
	}
	r, err := gen.Run(ctx, rt, ports, config)
	if testenv.Must(t, err); !r.Interrupted || r.Sent == 0 || r.Lost != 0 || r.RateReached {
		t.Errorf("%+v", r)
	}
}

func TestFramesCostNoAllocation(t *testing.T) {
	rt, ports := open(t, "net_ring0", ethdev.Config{})
	allocations := func(count uint64) float64 {
		return testing.AllocsPerRun(1, func() {
			_, err := gen.Run(t.Context(), rt, ports, gen.Config{Rate: gen.Rate{Max: true}, Count: count, Size: gen.Size{IMIX: true}, TCP: true, Wait: time.Millisecond})
			testenv.Must(t, err)
		})
	}
	if few, many := allocations(64), allocations(64*5000); many > few+500 {
		t.Errorf("%v allocations for a burst, and %v for 5,000", few, many)
	}
}

func BenchmarkRun(b *testing.B) {
	for name, c := range map[string]struct {
		device string
		gen.Config
	}{
		"send":       {"net_null0,no-rx=1", gen.Config{}},
		"send-flows": {"net_null0,no-rx=1", gen.Config{FromPorts: gen.PortRange{First: 1, Last: 64}}},
		"send-imix":  {"net_null0,no-rx=1", gen.Config{Size: gen.Size{IMIX: true}}},
		"round-trip": {"net_ring0", gen.Config{}},
	} {
		b.Run(name, func(b *testing.B) {
			rt, ports := open(b, c.device, ethdev.Config{})
			c.Rate.Max, c.Count, c.Wait = true, uint64(b.N), 1
			b.ResetTimer()
			_, err := gen.Run(b.Context(), rt, ports, c.Config)
			testenv.Must(b, err)
		})
	}
}
