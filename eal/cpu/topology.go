package cpu

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"reflect"
	"strconv"
	"strings"

	syscpu "golang.org/x/sys/cpu"
)

const sysfsCPUs = "/sys/devices/system/cpu"

// CPU places one logical CPU in the machine. Two with the same Package and Core are hardware
// threads of one core.
type CPU struct {
	ID      int `json:"id"`      // the number used in CPU lists and affinity masks
	Core    int `json:"core"`    // within the package; ID when the kernel does not say
	Package int `json:"package"` // the socket; 0 when the kernel does not say
	Node    int `json:"node"`    // the NUMA node; likewise
}

// NodeOf returns the NUMA node of a CPU, or 0 when the kernel does not say.
func NodeOf(cpuID int) int { return nodeOf(os.DirFS(sysfsCPUs), cpuID) }

func nodeOf(sysfs fs.FS, cpuID int) int {
	links, _ := fs.Glob(sysfs, fmt.Sprintf("cpu%d/node[0-9]*", cpuID)) // Only a bad pattern fails.
	for _, link := range links {
		if node, err := strconv.Atoi(strings.TrimPrefix(path.Base(link), "node")); err == nil {
			return node
		}
	}
	return 0
}

func topology(sysfs fs.FS) []CPU {
	// A missing or unreadable list leaves the topology empty.
	online, _ := fs.ReadFile(sysfs, "online")
	ids, _ := ParseList(string(online))
	cpus := make([]CPU, len(ids))
	for i, id := range ids {
		dir := fmt.Sprintf("cpu%d/topology/", id)
		cpus[i] = CPU{
			ID:      id,
			Core:    readNumber(sysfs, dir+"core_id", id),
			Package: readNumber(sysfs, dir+"physical_package_id", 0),
			Node:    nodeOf(sysfs, id),
		}
	}
	return cpus
}

// cacheLine prefers the kernel's figure, since cpuid assumes one off x86.
func cacheLine(sysfs fs.FS, fromCPUID int) int {
	fromKernel := readNumber(sysfs, "cpu0/cache/index0/coherency_line_size", 0)
	return cmp.Or(fromKernel, fromCPUID, int(reflect.TypeFor[syscpu.CacheLinePad]().Size()))
}

// readNumber returns unknown for a missing file, and for the -1 by which the kernel says the same.
func readNumber(sysfs fs.FS, name string, unknown int) int {
	text, _ := fs.ReadFile(sysfs, name)
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || n < 0 {
		return unknown
	}
	return n
}
