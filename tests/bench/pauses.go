package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
)

// What the Go runtime's settings do to a worker. The worker only reads the
// clock, and any gap between two readings is a pause. The other CPU is free for
// the collector, as it cannot be in a round trip on two CPUs.
const (
	shortestPause = 5 * time.Microsecond
	// pausesVariable makes this program the subject of one run: the runtime reads
	// its settings only when a process starts.
	pausesVariable = "GOPMD_BENCH_PAUSES"
	pausesFormat   = "%d %d %d %t %t"
)

type runtimeSetting struct {
	name, title string
	env         []string
	quiet       bool // no garbage
	isolated    bool // only the worker may use its CPU, as under isolcpus
}

func init() {
	for i, s := range []runtimeSetting{
		{name: "quiet", title: "no garbage", quiet: true},
		{name: "procs", title: "GOMAXPROCS=1", env: []string{"GOMAXPROCS=1"}},
		{name: "isolated", title: "the worker's CPU isolated", isolated: true},
		{name: "isolated-procs", title: "isolated, and GOMAXPROCS=1", isolated: true, env: []string{"GOMAXPROCS=1"}},
		{name: "gogc", title: "GOGC=400", env: []string{"GOGC=400"}},
		{name: "all", title: "isolated, GOMAXPROCS=1 and GOGC=400", isolated: true, env: []string{"GOMAXPROCS=1", "GOGC=400"}},
		{name: "async", title: "GODEBUG=asyncpreemptoff=1", env: []string{"GODEBUG=asyncpreemptoff=1"}},
	} {
		const against = "garbage, defaults"
		register(suite{
			name: "pauses-" + s.name, order: 50 + i,
			rows: []row{
				{title: s.title + ": a worker's time lost to pauses", lowerIsBetter: true, unit: "%", against: against},
				{title: s.title + ": its longest pause", lowerIsBetter: true, unit: "µs", against: against},
			},
			ours: s.measure, reference: runtimeSetting{}.measure,
		})
	}
}

func (s runtimeSetting) measure(l *lab) ([]float64, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Stderr = os.Stderr
	cmd.Env = append([]string{fmt.Sprintf(pausesVariable+"="+pausesFormat, l.cpus[0], l.cpus[1], l.seconds, s.quiet, s.isolated)}, s.env...)
	output, err := cmd.Output()
	if err != nil {
		return nil, err
	}
	values := make([]float64, 2)
	_, err = fmt.Sscan(string(output), &values[0], &values[1])
	return values, err
}

// reportPauses is the main function of a subject.
func reportPauses(request string) error {
	var l lab
	var s runtimeSetting
	if _, err := fmt.Sscanf(request, pausesFormat, &l.cpus[0], &l.cpus[1], &l.seconds, &s.quiet, &s.isolated); err != nil {
		return fmt.Errorf("%s: %w", pausesVariable, err)
	}
	rt, err := eal.Init(eal.Config{CPUs: l.cpus[1:]})
	if err != nil {
		return err
	}
	defer rt.Close()
	if s.isolated {
		if err := confineThreads(l.cpus[0]); err != nil {
			return err
		}
	}
	run := measure(func(l *lab) ([]float64, error) { return watchClock(rt, l.length()) })
	if !s.quiet {
		run = new(garbage).during(run)
	}
	values, err := run(&l)
	if err == nil {
		fmt.Println(values[0], values[1])
	}
	return err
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

// confineThreads binds this process's threads, and so those to come, to one CPU.
func confineThreads(cpu int) error {
	var set unix.CPUSet
	set.Set(cpu)
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, bad := strconv.Atoi(thread.Name())
		err = errors.Join(err, bad, unix.SchedSetaffinity(id, &set))
	}
	return err
}
