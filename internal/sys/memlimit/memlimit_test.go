package memlimit

import (
	"errors"
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// Each machine has 100 MiB to give, beside the margin.
func TestEachLimitRefuses(t *testing.T) {
	size := func(n int64) string { return fmt.Sprint(n * mib) }
	for want, files := range map[string]map[string]string{
		"(/cg/pod/memory.max) to 217 MiB": {
			"proc/self/cgroup": "0::/pod/app", "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup2 none rw",
			"cg/pod/app/memory.max": "max", "cg/pod/memory.max": size(199), "cg/pod/memory.current": size(190),
			"cg/pod/memory.stat": "file 1\ninactive_file " + size(60) + "\nactive_file " + size(40),
		},
		"(/cg/memory.limit_in_bytes)": {
			"proc/self/cgroup": "4:cpu,memory:/pod", "proc/self/mountinfo": "1 0 0:1 /pod /cg rw - cgroup none rw,cpu,memory",
			"cg/memory.limit_in_bytes": size(119), "cg/memory.usage_in_bytes": size(50), "cg/memory.stat": "total_inactive_file " + size(40),
		},
		"100 MiB free on this machine": {"proc/meminfo": "MemFree: 1 kB\nMemAvailable:  111616 kB"},
		"on NUMA nodes [1]":            {"sys/devices/system/node/node1/meminfo": "Node 1 MemFree:  11616 kB\nNode 1 Active(file): 100000 kB"},
		"ulimit -v":                    {"proc/self/limits": "Max address space   " + size(109) + "  unlimited  bytes", "proc/self/status": "VmSize:\t 1024 kB"},
		"ulimit -d":                    {"proc/self/limits": "Max data size   " + size(109) + "  unlimited  bytes", "proc/self/status": "VmData:\t 1024 kB"},
		"vm.overcommit_memory":         {"proc/sys/vm/overcommit_memory": "2", "proc/meminfo": "CommitLimit: 211616 kB\nCommitted_AS: 100000 kB"},
	} {
		root := fstest.MapFS{}
		for path, text := range files {
			root[path] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		testenv.Must(t, Check(root, Request{Private: 100 * mib, Nodes: []int{1}}))
		err := Check(root, Request{Private: 110 * mib, Nodes: []int{1}})
		if testenv.WantError(t, err, "110 MiB needed", want); !errors.Is(err, ErrNoMemory) {
			t.Errorf("%v is not ErrNoMemory", err)
		}
	}
}
