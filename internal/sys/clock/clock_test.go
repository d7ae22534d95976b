package clock

import (
	"math"
	"testing"
	"time"
)

func TestClockIsRightAfterSleeping(t *testing.T) {
	var clock Clock
	for range 5 {
		for start := clock.Now(); clock.Now()-start < 2*time.Millisecond; { // the stride grows
		}
		time.Sleep(5 * time.Millisecond)
		before, got, after := time.Since(clockEpoch), clock.Now(), time.Since(clockEpoch)
		if got < before-time.Millisecond || got > after {
			t.Fatalf("got %v between %v and %v", got, before, after)
		}
	}
}

func TestClockWithAnyCounter(t *testing.T) {
	for name, c := range map[string]struct {
		counter  func(ns uint64) uint64
		maxReads int
	}{
		"5 GHz":     {func(ns uint64) uint64 { return 5 * ns }, 2000},
		"1 MHz":     {func(ns uint64) uint64 { return ns / 1000 }, 2000},
		"wrapping":  {func(ns uint64) uint64 { return math.MaxUint64 - 1e7 + ns }, 2000},
		"jumping":   {func(ns uint64) uint64 { return ns + ns/7e6%2<<40 }, 2000},
		"stopped":   {func(uint64) uint64 { return 7 }, math.MaxInt},
		"backwards": {func(ns uint64) uint64 { return -ns }, math.MaxInt},
	} {
		var clock Clock
		var now time.Duration
		reads := 0
		for turn := range 100_000 {
			if now += time.Microsecond; turn%30_000 == 29_999 {
				now += time.Hour
			}
			if ticks := c.counter(uint64(now)); clock.stale(ticks) {
				clock.set(ticks, now)
				reads++
			}
			if late := now - clock.now; late >= time.Millisecond {
				t.Fatalf("%s: %v late at turn %d", name, late, turn)
			}
		}
		if reads > c.maxReads {
			t.Errorf("%s: the system's clock was read %d times", name, reads)
		}
	}
}
