package workers

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestBusyTimeIsThatOfTurnsThatMoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer func(real time.Time) { origin = real }(origin)
		origin = time.Now().Add(-1)
		var crew Crew
		crew.Init(1)
		w := crew.Worker(0)
		turn := func(length time.Duration, moved bool) {
			time.Sleep(length)
			w.Moved = moved
			if w.Requests.Load() != 0 {
				w.Attend()
			}
		}
		expect := func(when string, wantWatched, wantBusy time.Duration) {
			t.Helper()
			if watched, busy := crew.Usage(); watched != wantWatched || busy[0] != wantBusy {
				t.Errorf("%s: busy for %d of %d, want %d of %d", when, busy[0], watched, wantBusy, wantWatched)
			}
		}
		w.Enter()
		turn(1000, true)
		release := crew.Watch()
		turn(0, true)
		turn(100, false)
		turn(20, true)
		turn(30, true)
		expect("while busy", 150, 50)
		turn(1, false)
		turn(49, false)
		expect("idle again", 200, 51)
		turn(9, true)
		w.Offline(func() { time.Sleep(500) })
		turn(40, true)
		expect("after a sleep", 749, 100)
		release()
		turn(0, true)
		turn(1000, true)
		expect("unwatched", 749, 100)
		if w.Requests.Load() != 0 {
			t.Error("the worker is still asked to attend")
		}
	})
}
