package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"time"

	"github.com/gopmd/gopmd/eal"
)

// What the collector does to a worker. The worker only reads the clock, and any gap
// between two readings is a pause. The other CPU is free for the collector, as it
// cannot be in a round trip on two CPUs.
const (
	shortestPause = 5 * time.Microsecond
	pausesLength  = 3 * time.Second // about five collections
)

func init() {
	const against = "another process busy on the other CPU"
	var litter garbage
	register(suite{
		name: "pauses", order: 38,
		rows: []row{
			{title: "A worker's time lost beside a goroutine that makes garbage", lowerIsBetter: true, unit: "%", against: against},
			{title: "Its longest pause", lowerIsBetter: true, unit: "µs", against: against, wanted: "1.5x"},
		},
		ours: litter.during(pauses), reference: besideBusyProcess(pauses),
	})
}

func pauses(l *lab) ([]float64, error) {
	rt, err := eal.Init(eal.Config{CPUs: l.cpus[1:]})
	if err != nil {
		return nil, err
	}
	defer rt.Close()
	return watchClock(rt, pausesLength)
}

func besideBusyProcess(run measure) measure {
	return func(l *lab) ([]float64, error) {
		runtime.GC() // not during the run
		busy := exec.Command("taskset", "-c", fmt.Sprint(l.cpus[0]), "sh", "-c", "while kill -0 $PPID; do :; done")
		if err := busy.Start(); err != nil {
			return nil, err
		}
		values, err := run(l)
		err = errors.Join(err, busy.Process.Kill())
		_ = busy.Wait() // it says that it was killed
		return values, err
	}
}

// watchClock returns the percentage of length that a worker was paused for, and
// its longest pause in microseconds.
func watchClock(rt *eal.Runtime, length time.Duration) ([]float64, error) {
	var lost, longest time.Duration
	err := rt.Run(context.Background(), func(w *eal.Worker) error {
		start := time.Now()
		for last := time.Duration(0); w.Running() && last < length; {
			now := time.Since(start)
			if gap := now - last; gap >= shortestPause {
				lost, longest = lost+gap, max(longest, gap)
			}
			last = now
		}
		return nil
	})
	return []float64{100 * lost.Seconds() / length.Seconds(), longest.Seconds() * 1e6}, err
}
