package meter

import (
	"math/rand/v2"
	"testing"
	"time"
)

// The RFCs add one token at a time. With rates of whole tokens a millisecond, so can the test.
func TestMetersFollowTheRFCs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	seen := map[[2]Color]bool{}
	for round := range 200 {
		twoRate := round%2 == 1
		rate, burst, secondBurst := 1+random.IntN(300), 1+random.IntN(3000), 1+random.IntN(3000)
		peak := rate + random.IntN(300)
		m, err := SingleRate{uint64(rate) * 1000, uint64(burst), uint64(secondBurst)}.Meter()
		if twoRate {
			m, err = TwoRate{uint64(rate) * 1000, uint64(burst), uint64(peak) * 1000, uint64(secondBurst)}.Meter()
		}
		if err != nil {
			t.Fatal(err)
		}
		committed, second, now := burst, secondBurst, time.Duration(0)
		for range 300 {
			gap := random.IntN(4) * random.IntN(4)
			now += time.Duration(gap) * time.Millisecond
			for range gap * rate {
				if committed < burst {
					committed++
				} else if !twoRate && second < secondBurst {
					second++
				}
			}
			length, had, want := 20+random.IntN(1480), Color(max(random.IntN(6)-3, 0)), Red
			if twoRate {
				if second = min(second+gap*peak, secondBurst); had != Red && second >= length {
					if want, second = Yellow, second-length; had == Green && committed >= length {
						want, committed = Green, committed-length
					}
				}
			} else if had == Green && committed >= length {
				want, committed = Green, committed-length
			} else if had != Red && second >= length {
				want, second = Yellow, second-length
			}
			if got := m.Recolor(now, length, had); got != want {
				t.Fatalf("round %d: a %v packet is %v, want %v", round, had, got, want)
			}
			seen[[2]Color{had, want}] = true
		}
	}
	if len(seen) != 6 {
		t.Errorf("only these changes of colour came up: %v", seen)
	}
}

func TestExtremes(t *testing.T) {
	m, _ := SingleRate{MaxRate, MaxBurst, MaxBurst}.Meter()
	for _, now := range []time.Duration{0, 1000 * time.Hour} {
		counts := map[Color]int{}
		for range 10 {
			counts[m.Color(now, 1e9)]++
		}
		if counts[Green] != 4 || counts[Yellow] != 4 || m.Color(now-1, 1) != Red {
			t.Errorf("at %v: %v", now, counts)
		}
	}
	slow, _ := SingleRate{Rate: 3, Burst: 3}.Meter()
	slow.Color(0, 3)
	for now := time.Duration(0); now <= time.Second; now += time.Microsecond {
		if slow.Color(now, 3) == Green != (now == time.Second) {
			t.Fatalf("fractions of a token were rounded, at %v", now)
		}
	}
	_, noRate := SingleRate{Burst: 1}.Meter()
	if _, lowPeak := (TwoRate{2, 1, 1, 1}).Meter(); noRate == nil || lowPeak == nil {
		t.Error(noRate, lowPeak)
	}
}
