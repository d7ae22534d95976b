package eal

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/internal/sys/cgroup"
	"github.com/gopmd/gopmd/internal/sys/pod"
	"github.com/gopmd/gopmd/internal/workers"
)

// allowedCPUs returns the process's CPU set: that of its first thread, which
// no worker ever takes.
func allowedCPUs() ([]int, error) {
	set := unix.NewCPUSet(maxLcores)
	if err := unix.SchedGetaffinityDynamic(os.Getpid(), set); err != nil {
		return nil, fmt.Errorf("reading the allowed CPUs: %w", err)
	}
	var cpus []int
	for id := range maxLcores {
		if set.IsSet(id) {
			cpus = append(cpus, id)
		}
	}
	return cpus, nil
}

// isolated reports whether isolcpus keeps the scheduler off a CPU. No process
// starts with such a CPU in its set, and this one should not need it there: the
// collector's threads would follow the workers onto it.
func isolated(cpuID int) bool {
	list, _ := os.ReadFile("/sys/devices/system/cpu/isolated") // without sysfs, none is known to be
	cpus, _ := cpu.ParseList(string(list))
	return slices.Contains(cpus, cpuID)
}

// chooseCPUs fills in the workers' CPUs, from the allowed ones and their cgroups.
func (rt *Runtime) chooseCPUs(files cgroup.Files, allowed []int) (err error) {
	c, log := &rt.config, rt.Logger("eal")
	switch {
	case len(c.CPUs) > 0 && c.SpareCPUs != 0:
		return errors.New("the CPUs are already chosen; give --spare-cpus without -l, -c or --main-lcore")
	case len(c.CPUs) > 0:
		if c.CPUs, err = checkCPUs(c.CPUs, allowed, c.Unpinned); err != nil {
			return err
		}
	case c.SpareCPUs >= len(allowed):
		return fmt.Errorf("--spare-cpus %d leaves no worker, as this process may use CPUs %v: lower it, or give the process more CPUs", c.SpareCPUs, allowed)
	default:
		placement := workers.Place(files, allowed, c.SpareCPUs)
		c.CPUs, c.Unpinned = placement.CPUs, c.Unpinned || placement.Shared != ""
		if placement.Shared != "" || pod.Inside() {
			log.Info().Msg(placement.String())
		}
	}
	if rt.quota = files.CPUQuota(); rt.quota < float64(len(c.CPUs)) {
		log.Warn().Msgf("the CPU quota of %.4g is too little for workers that never sleep, which lose packets while they are throttled: raise %s to %d",
			rt.quota, pod.Or("resources.limits.cpu", "it"), len(c.CPUs))
	}
	return nil
}

// CPUQuota returns how many CPUs' time the process's cgroups allowed it at the start,
// or +Inf. If that is less than the workers, they should sleep while they are idle.
func (rt *Runtime) CPUQuota() float64 { return rt.quota }

func checkCPUs(wanted, allowed []int, unpinned bool) ([]int, error) {
	var cpus []int
	for _, id := range wanted {
		if !unpinned && !slices.Contains(allowed, id) && !isolated(id) {
			return nil, fmt.Errorf("CPU %d is not among those this process may use, %v: %s", id, allowed, pod.Or(
				"a pod's CPUs are not known in advance, so leave out -l, or give --spare-cpus in its place",
				"choose from them (-l), or widen the set with taskset or the container's cpuset"))
		}
		if !slices.Contains(cpus, id) {
			cpus = append(cpus, id)
		}
	}
	return cpus, nil
}

// goPinned runs f on a thread of its own that is bound to one CPU, and then done.
//
// No other goroutine can inherit the binding. Go creates threads on behalf of
// a locked one from a template thread, which it starts in LockOSThread, before
// the mask changes; and the thread gets its old mask back before it is let go.
func goPinned(cpuID int, f func(pinErr error), done func()) {
	goLocked(func() {
		defer done()
		before, pinned := unix.NewCPUSet(maxLcores), unix.NewCPUSet(maxLcores)
		pinned.Set(cpuID)
		err := unix.SchedGetaffinityDynamic(0, before)
		if err == nil {
			err = unix.SchedSetaffinityDynamic(0, pinned)
		}
		if err != nil {
			f(fmt.Errorf("pinning the thread: %w; check that the CPU is online and in the process's cpuset", err))
			return
		}
		// The goroutine ends locked, so the thread ends too, whether or not this works.
		defer func() { _ = unix.SchedSetaffinityDynamic(0, before) }()
		f(nil)
	})
}

// goUnpinned is goPinned without the binding.
func goUnpinned(_ int, f func(pinErr error), done func()) {
	goLocked(func() {
		defer done()
		f(nil)
	})
}

// goLocked runs f in a new goroutine, locked to any thread but the process's
// first: that one's mask is what taskset shows and what allowedCPUs reads.
func goLocked(f func()) {
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			f()
			return
		}
		defer runtime.UnlockOSThread()
		moved := make(chan struct{})
		goLocked(func() { close(moved); f() })
		<-moved
	}()
}

// processors is the one piece of process-wide state: the workers of all
// runtimes, and GOMAXPROCS as it was without them.
var processors struct {
	sync.Mutex
	workers, base int
}

// reserveProcessors adds a scheduler processor for each of n workers, which
// never give theirs up. It returns the function that takes them away again.
func reserveProcessors(n int) (release func()) {
	adjust := func(change int) {
		processors.Lock()
		defer processors.Unlock()
		if processors.workers == 0 {
			processors.base = runtime.GOMAXPROCS(0)
		}
		processors.workers += change
		runtime.GOMAXPROCS(processorsFor(processors.base, processors.workers))
	}
	adjust(n)
	return func() { adjust(-n) }
}

// processorsFor avoids the counts of which a quarter is far from a whole number.
// With those, the collector has no processor of its own and borrows whichever
// is between goroutines, so it takes a worker's at each preemption.
func processorsFor(base, workers int) int {
	switch n := base + workers; {
	case workers == 0:
		return base
	case n == 6:
		return 7
	default:
		return max(n, 4)
	}
}
