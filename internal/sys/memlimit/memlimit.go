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
	"strconv"
	"strings"
	"sync"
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
	judge(resident, spare+resident/pageTables, append(cgroupLimits(root), machineLimits(root, r.Nodes)...))
	private, growth := r.Heap+r.Private+r.Untouched, int64(spare)
	if r.Heap >= mib {
		growth = 2 * arena
	}
	judge(private+r.Shared+r.Reserved, growth, processLimit(root, "Max address space", "VmSize:", "ulimit -v"))
	judge(private, growth, processLimit(root, "Max data size", "VmData:", "ulimit -d"))
	judge(private+r.Shared, growth, commitLimit(root))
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

func cgroupLimits(root fs.FS) (limits []limit) {
	for _, dir := range CgroupDirs(root, "memory") {
		for _, files := range [...]struct{ most, used, statPrefix string }{
			{"/memory.max", "/memory.current", ""},                         // v2
			{"/memory.limit_in_bytes", "/memory.usage_in_bytes", "total_"}, // v1
		} {
			const unlimited = 1 << 60 // v1's way to say "max" is above this
			if most, ok := field(text(root, dir+files.most), ""); ok && most < unlimited {
				used, _ := field(text(root, dir+files.used), "")
				used -= sum(text(root, dir+"/memory.stat"), files.statPrefix+"active_file ", files.statPrefix+"inactive_file ")
				limits = append(limits, limit{most, max(used, 0), "in the cgroup", "the container's memory limit (" + dir + files.most + ")"})
			}
		}
	}
	return limits
}

func machineLimits(root fs.FS, nodes []int) (limits []limit) {
	if kib, ok := field(text(root, "/proc/meminfo"), "MemAvailable:"); ok {
		limits = append(limits, limit{most: kib << 10, where: "on this machine"})
	}
	var kib int64
	for _, node := range nodes {
		name := fmt.Sprintf("Node %d ", node)
		kib += sum(text(root, fmt.Sprintf("/sys/devices/system/node/node%d/meminfo", node)),
			name+"MemFree:", name+"Active(file):", name+"Inactive(file):", name+"SReclaimable:")
	}
	if kib > 0 {
		limits = append(limits, limit{most: kib << 10, where: fmt.Sprintf("on NUMA nodes %v", nodes)})
	}
	return limits
}

func processLimit(root fs.FS, name, counter, setting string) []limit {
	most, ok := field(text(root, "/proc/self/limits"), name)
	if !ok {
		return nil
	}
	kib, _ := field(text(root, "/proc/self/status"), counter)
	return []limit{{most, kib << 10, "under the process's limit", setting}}
}

func commitLimit(root fs.FS) []limit {
	if text(root, "/proc/sys/vm/overcommit_memory") != "2" {
		return nil
	}
	info := text(root, "/proc/meminfo")
	return []limit{{most: sum(info, "CommitLimit:") << 10, used: sum(info, "Committed_AS:") << 10, where: "under vm.overcommit_memory=2"}}
}

// text returns "" for a file that cannot be read, which then sets no limit.
func text(root fs.FS, path string) string {
	data, _ := fs.ReadFile(root, path[1:])
	return strings.TrimSpace(string(data))
}

// field returns the number that follows name at the start of a line.
func field(lines, name string) (int64, bool) {
	for line := range strings.Lines(lines) {
		if rest, ok := strings.CutPrefix(line, name); ok {
			word, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, err := strconv.ParseInt(word, 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}

func sum(lines string, names ...string) (total int64) {
	for _, name := range names {
		n, _ := field(lines, name)
		total += n
	}
	return total
}
