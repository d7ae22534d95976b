package gen

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestChecksumOfEverySum(t *testing.T) {
	for _, base := range []uint64{1, 1<<32 - 100, 1<<43 - 100} {
		for sum := base; sum < base+1<<17; sum++ {
			tcp, udp := checksumOf(sum, 0), checksumOf(sum, 1)
			if (sum+uint64(tcp))%0xffff != 0 || (sum+uint64(udp))%0xffff != 0 || tcp == 0xffff || udp == 0 {
				t.Fatalf("the sum %#x gives %#x in TCP and %#x in UDP", sum, tcp, udp)
			}
		}
	}
}

// Numbers cross 2^32, and jump by more than the window and by over 2^31.
func TestStreamAgreesWithASet(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		s := stream{sender: new(sender), seen: make([]uint64, 4)}
		seen, made := map[uint64]bool{}, uint64(1<<32-200)
		for range 200 {
			made += rapid.SampledFrom([]uint64{0, 0, 1, 1, 5, 64, 300, 3 << 30}).Draw(t, "more")
			s.sender.made.Store(made)
			number := made - 1 - rapid.Uint64Range(0, 190).Draw(t, "age")
			got, ok := s.widen(uint32(number))
			if !ok || got != number || s.mark(number) != seen[number] {
				t.Fatalf("frame %d of %d is taken for %d, %v; it has come before: %v", number, made, got, ok, seen[number])
			}
			seen[number] = true
		}
	})
}

// The device forwards 5,000 frames a second. The generator is descheduled for a twentieth of the time.
func TestSearchOnABusyMachine(t *testing.T) {
	for _, c := range []struct {
		queue           string
		bursts, through float64 // up to what rate catching up loses nothing, and what an overload delivers
		smooth, want    float64 // smooth is the highest rate that passes without catching up
		limit           Limit
	}{{"deep", 5000, 5070, 5200, 5000, LimitDevice}, {"shallow", 0, 4750, 5000, 4750, LimitGenerator}} {
		s := searcher{shortfall: LimitGenerator}
		s.once = func(rate Rate, maxLag time.Duration) (Trial, error) {
			trial := Trial{TargetPPS: rate.PPS, PPS: rate.PPS, Sent: uint64(rate.PPS), Received: uint64(min(rate.PPS, c.through)), Verdict: Passed}
			switch {
			case maxLag == smoothLag && rate.PPS <= c.smooth:
				trial.PPS *= 0.95
			case maxLag == smoothLag || rate.PPS > 10e3:
				trial.Verdict = Lossy
			case rate.PPS > c.bursts:
				trial.Verdict = Bursty
			}
			if s.found.Trials = append(s.found.Trials, trial); trial.Verdict == Passed {
				s.found.PPS = max(s.found.PPS, trial.PPS)
			}
			return trial, nil
		}
		testenv.Must(t, s.narrow(Rate{PPS: 1e6}, 2))
		if got := s.found; math.Abs(got.PPS-c.want) > resolution*c.want || got.Limit != c.limit || len(got.Trials) > 22 {
			t.Errorf("a %s queue: %+v", c.queue, got)
		}
	}
}
