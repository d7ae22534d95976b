package timer

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func TestWheelAgreesWithAList(t *testing.T) {
	type entry struct {
		id  ID
		due time.Duration
	}
	for seed, tick := range []time.Duration{1, 7, time.Millisecond} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		span := func() time.Duration { return time.Duration(random.Int64N(1 << random.IntN(44))) }
		w, _ := NewWheel[int](50, tick)
		running, now, fired := map[int]entry{}, time.Duration(0), 0
		var stale []ID
		for step := range 50_000 {
			due, key := now+span()-span()/8, step-random.IntN(200)
			switch e, runs := running[key]; random.IntN(5) {
			case 0, 1:
				if id, ok := w.Start(due, step); ok != (len(running) < 50) {
					t.Fatalf("Start reports %v with %d running", ok, len(running))
				} else if ok {
					running[step] = entry{id, due}
				}
			case 2:
				if w.Reset(e.id, due) != runs {
					t.Fatalf("Reset of %v", e)
				} else if runs {
					running[key] = entry{e.id, due}
				}
			case 3:
				if w.Stop(e.id) != runs || len(stale) > 0 && w.Stop(stale[random.IntN(len(stale))]) {
					t.Fatalf("Stop of %v, or of a stale timer", e)
				}
				delete(running, key)
			default:
				before, latest := now, time.Duration(0)
				now += span() / 64
				for key := range w.Expired(now) {
					e, runs := running[key]
					if !runs || e.due > now || e.due > before && e.due+tick <= latest {
						t.Fatalf("%v expired at %v, after one due at %v", e, now, latest)
					}
					latest, stale, fired = max(latest, e.due), append(stale, e.id), fired+1
					delete(running, key)
				}
				next, some := w.Next()
				for _, e := range running {
					if e.due+tick <= now || !some || next <= now || next >= e.due+tick {
						t.Fatalf("at %v, %v still runs and the next is at %v", now, e, next)
					}
				}
			}
			if w.Len() != len(running) {
				t.Fatalf("%d timers, want %d", w.Len(), len(running))
			}
		}
		if fired < 1000 {
			t.Errorf("only %d timers expired", fired)
		}
	}
}

func TestATimerAtTheEndOfTimeWaits(t *testing.T) {
	for _, tick := range []time.Duration{1, time.Hour} {
		w, _ := NewWheel[int](1, tick)
		w.Start(math.MaxInt64, 1)
		for range w.Expired(math.MaxInt64 - 1) {
			t.Error("it expired")
		}
		if next, ok := w.Next(); !ok || next != math.MaxInt64 {
			t.Errorf("the next is at %v", next)
		}
	}
}

func TestNothingAllocates(t *testing.T) {
	w, _ := NewWheel[int](1, time.Millisecond)
	now := time.Duration(0)
	if n := testing.AllocsPerRun(100, func() {
		w.Start(now+time.Minute, 1)
		now += time.Hour
		for range w.Expired(now) {
		}
	}); n != 0 || w.Len() != 0 {
		t.Errorf("%v allocations, and %d timers left", n, w.Len())
	}
}
