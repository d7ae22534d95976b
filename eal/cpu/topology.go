package cpu

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

const sysfsCPUs = "/sys/devices/system/cpu"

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
