package workers

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestMeterWatchesOnlyWhileRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var crew Crew
		crew.Init(1)
		m := NewMeter(&crew, Hold)
		after := func(d time.Duration, want bool) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			if got := crew.Worker(0).Requests.Load()&meter != 0; got != want {
				t.Fatalf("metered: %v, want %v", got, want)
			}
		}
		after(0, false)
		for range 3 {
			m.Usage()
			after(Hold-time.Second, true)
		}
		after(2*time.Second, false)
		m.Usage()
		after(0, true)
		m.Stop()
		after(0, false)
	})
}
