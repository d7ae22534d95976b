// Package memlimit refuses memory that the process could not have. Past a limit,
// Linux kills a process and Go's allocator ends it, so a size that a user gives is
// checked here first.
package memlimit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/gopmd/gopmd/internal/sys/cgroup"
	"github.com/gopmd/gopmd/internal/sys/pod"
)

// ErrNoMemory is wrapped by every refusal. Package hugepage exports it.
var ErrNoMemory = errors.New("not enough memory")

// Request is bytes of each kind, as each counts against different limits.
type Request struct {
	Heap      int64
	Private   int64 // a new private mapping, to be written at once
	Untouched int64 // more of that mapping, to be written later
	Mapped    int64 // of such a mapping, to be written now
	Shared    int64 // a new shared mapping of ordinary pages
	Reserved  int64 // a new mapping of hugetlb pages
	Nodes     []int // to which the pages are bound, if any
}

const (
	mib = 1 << 20
	// spare is left for the rest of the program to go on with, if only to report an error.
	spare = 8 * mib
	// arena is how much address space Go's heap takes at a time, and as much again to align it.
	arena = 64 * mib
)

// A limit is a bound in force, and how much counts against it so far.
type limit struct {
	most, used int64
	where      string
	setting    string // that raises it, if there is one
}

// Check returns an error if r would pass a limit. It reads /proc and /sys under
// root. Swap does not count as memory, and the page cache counts as free.
func Check(root fs.FS, r Request) error {
	read := cgroup.Under(root)
	var reasons []string
	judge := func(need, margin int64, limits []limit) {
		for _, l := range limits {
			if need == 0 || need+margin <= l.most-l.used {
				continue
			}
			remedy := "ask for less"
			if l.setting != "" { // with a margin more, as the use differs from run to run
				remedy += fmt.Sprintf(", or raise %s to %d MiB", l.setting, (l.used+need+margin+spare)/mib+1)
			}
			reasons = append(reasons, fmt.Sprintf("%d MiB needed, %d MiB free %s: %s", (need+mib-1)/mib, max(l.most-l.used-margin, 0)/mib, l.where, remedy))
		}
	}
	resident := r.Heap + r.Private + r.Mapped + r.Shared
	const pageTables = 256 // they take less than this part of what they map
	judge(resident, spare+resident/pageTables, append(cgroupLimits(read), machineLimits(read, r.Nodes)...))
	private, growth := r.Heap+r.Private+r.Untouched, int64(spare)
	if r.Heap >= mib {
		growth = 2 * arena
	}
	judge(private+r.Shared+r.Reserved, growth, processLimit(read, "Max address space", "VmSize:", "ulimit -v"))
	judge(private, growth, processLimit(read, "Max data size", "VmData:", "ulimit -d"))
	judge(private+r.Shared, growth, commitLimit(read))
	if reasons == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrNoMemory, strings.Join(reasons, "; also "))
}

// taking keeps two callers, such as workers that each make a table, from both
// counting on the same free memory.
var taking sync.Mutex

// Take calls allocate, unless r would pass a limit. allocate must write to the
// memory, so that the next check sees it in use.
func Take(r Request, allocate func()) error {
	if r.Heap+r.Private+r.Untouched+r.Mapped < mib { // no more than any Go code allocates unchecked
		allocate()
		return nil
	}
	taking.Lock()
	defer taking.Unlock()
	root := os.DirFS("/")
	if Check(root, r) != nil {
		debug.FreeOSMemory() // garbage may be in the way
		if err := Check(root, r); err != nil {
			return err
		}
	}
	allocate()
	return nil
}

// Resident is make for use under Take.
func Resident[T any](n int) []T {
	s := make([]T, n)
	clear(s)
	return s
}

// Make is make, with an error in place of a crash.
func Make[T any](n int) (s []T, err error) {
	err = Take(Request{Heap: int64(n) * int64(reflect.TypeFor[T]().Size())}, func() { s = Resident[T](n) })
	return s, err
}

func cgroupLimits(read cgroup.Files) (limits []limit) {
	for _, l := range read.Memory() {
		limits = append(limits, limit{l.Most, l.Used, "in the cgroup", pod.Or("resources.limits.memory", "the container's memory limit ("+l.File+")")})
	}
	return limits
}

func machineLimits(read cgroup.Files, nodes []int) (limits []limit) {
	if kib, ok := cgroup.Field(read("/proc/meminfo"), "MemAvailable:"); ok {
		limits = append(limits, limit{most: kib << 10, where: "on this machine"})
	}
	var kib int64
	for _, node := range nodes {
		name := fmt.Sprintf("Node %d ", node)
		kib += cgroup.Sum(read(fmt.Sprintf("/sys/devices/system/node/node%d/meminfo", node)),
			name+"MemFree:", name+"Active(file):", name+"Inactive(file):", name+"SReclaimable:")
	}
	if kib > 0 {
		limits = append(limits, limit{most: kib << 10, where: fmt.Sprintf("on NUMA nodes %v", nodes)})
	}
	return limits
}

func processLimit(read cgroup.Files, name, counter, setting string) []limit {
	most, ok := cgroup.Field(read("/proc/self/limits"), name)
	if !ok {
		return nil
	}
	kib, _ := cgroup.Field(read("/proc/self/status"), counter)
	return []limit{{most, kib << 10, "under the process's limit", setting}}
}

func commitLimit(read cgroup.Files) []limit {
	if read("/proc/sys/vm/overcommit_memory") != "2" {
		return nil
	}
	info := read("/proc/meminfo")
	return []limit{{most: cgroup.Sum(info, "CommitLimit:") << 10, used: cgroup.Sum(info, "Committed_AS:") << 10, where: "under vm.overcommit_memory=2"}}
}
