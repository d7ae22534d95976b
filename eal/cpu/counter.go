package cpu

import (
	"math"
	"runtime"
	"time"
)

const calibrationTime = 20 * time.Millisecond

// Calibrated returns info with CounterHz set to the rate of counter, normally barrier.Cycles.
// Measuring takes 20 ms, so keep it off the start-up path. A rate that is already set is kept.
func (info Info) Calibrated(counter func() uint64) Info {
	if info.CounterHz == 0 {
		runtime.LockOSThread() // Staying on one thread makes a move to another CPU's counter rarer.
		defer runtime.UnlockOSThread()
		info.CounterHz = measureRate(counter, time.Now, time.Sleep)
	}
	return info
}

// measureRate returns 0 for a counter that stands still or runs backwards.
func measureRate(counter func() uint64, now func() time.Time, sleep func(time.Duration)) uint64 {
	startTicks, start := readTogether(counter, now)
	sleep(calibrationTime)
	endTicks, end := readTogether(counter, now)
	ticks := max(int64(endTicks-startTicks), 0)
	return uint64(math.Round(float64(ticks) / end.Sub(start).Seconds()))
}

// readTogether reads the counter between two clock readings, several times, and keeps the tightest
// bracket, so that being preempted does not skew the pair.
func readTogether(counter func() uint64, now func() time.Time) (ticks uint64, at time.Time) {
	tightest := time.Duration(math.MaxInt64)
	for range 16 {
		before := now()
		sample := counter()
		if gap := now().Sub(before); gap < tightest {
			tightest, ticks, at = gap, sample, before.Add(gap/2)
		}
	}
	return ticks, at
}
