package ethdev_test

import (
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ring"
)

func TestSleeperWakesForGoroutinesAndRings(t *testing.T) {
	for name, event := range map[string]func(sleepRig, *ring.Ring[int]){
		"Wake":    func(r sleepRig, _ *ring.Ring[int]) { r.Wake() },
		"Enqueue": func(_ sleepRig, work *ring.Ring[int]) { work.Enqueue(1) },
		"burst":   func(_ sleepRig, work *ring.Ring[int]) { work.EnqueueBurst([]int{1, 2}) },
		"reservation": func(_ sleepRig, work *ring.Ring[int]) {
			slots := work.ReserveEnqueue(1)
			slots.Commit(1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			wantWoken(t, func() sleepRig {
				r := newSleepRig(t)
				work, err := ring.New[int](ring.Config{Size: 4})
				testenv.Must(t, err)
				r.Watch(work)
				r.waker.onArm = func(arms int) bool {
					if arms == 2 { // the ring is armed, and the long sleep is next
						event(r, work)
					}
					return false
				}
				return r
			})
		})
	}
}

func TestSleeperDoesNotSleepOnWork(t *testing.T) {
	r := newSleepRig(t)
	for range 10_000 {
		r.Wake()
		r.Polled(0)
	}
	r.Polled(1)
	work, err := ring.New[int](ring.Config{Size: 1})
	testenv.Must(t, err)
	work.Enqueue(1)
	r.Watch(work)
	if r.sleepOnce(); r.waker.disarms != 1 {
		t.Error("it slept after Wake")
	}
	r.waker.onArm = func(int) bool { t.Error("it would sleep on a ring that is not empty"); return true }
	r.sleepOnce()
}

func TestWakeWithinHoldsForOneTurn(t *testing.T) {
	r := newSleepRig(t)
	longSleeps := 0
	r.waker.onArm = func(arms int) bool {
		longSleeps += arms - 1
		return arms == 2
	}
	for r.waker.disarms < 3 {
		r.WakeWithin(500 * time.Microsecond)
		r.WakeWithin(time.Hour)
		r.Polled(0)
	}
	if longSleeps != 0 {
		t.Error("it slept past the earliest deadline")
	}
	testenv.Eventually(t, "it sleeps long again", func() bool { r.sleepOnce(); return longSleeps > 0 })
}
