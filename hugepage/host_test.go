package hugepage

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func fakeHost(files map[string]string) host {
	root := fstest.MapFS{}
	for path, text := range files {
		root[path[1:]] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return host{root}
}

// threeNodes has a node without memory, and a cgroup v1 limit on the parent of
// the process's cgroup, mounted as a container would see it.
func threeNodes() host {
	const size = "hugepages-2048kB"
	return fakeHost(map[string]string{
		poolsDir + "/" + size + "/nr_hugepages":                   "30",
		poolsDir + "/" + size + "/free_hugepages":                 "12",
		poolsDir + "/" + size + "/resv_hugepages":                 "2",
		nodesDir + "/node0/hugepages/" + size + "/nr_hugepages":   "20",
		nodesDir + "/node0/hugepages/" + size + "/free_hugepages": "11",
		nodesDir + "/node1/cpulist":                               "4-7",
		nodesDir + "/node2/hugepages/" + size + "/nr_hugepages":   "10",
		nodesDir + "/node2/hugepages/" + size + "/free_hugepages": "1",
		"/proc/self/cgroup":                                       "3:cpu:/other\n2:hugetlb:/pod/app",
		"/proc/self/mountinfo": "1 0 0:1 / /cpu rw - cgroup cgroup rw,cpu\n" +
			"2 0 0:2 /po /wrong rw - cgroup cgroup rw,hugetlb\n" +
			`3 0 0:2 /pod /c\040g rw shared:1 - cgroup cgroup rw,hugetlb`,
		"/c g/hugetlb.2MB.limit_in_bytes": fmt.Sprint(32 * mib),
		"/c g/hugetlb.2MB.usage_in_bytes": fmt.Sprint(4 * mib),
	})
}

func TestSurvey(t *testing.T) {
	stocks, err := threeNodes().survey()
	testenv.Must(t, err)
	got, err := json.Marshal(stocks)
	testenv.Must(t, err)
	testenv.WantText(t, string(got), `[{"page_size":2097152,"total":30,"free":12,"reserved":2,`+
		`"nodes":[{"node":0,"total":20,"free":11},{"node":2,"total":10,"free":1}]}]`)
	if stocks, err := fakeHost(nil).survey(); err != nil || len(stocks) != 0 {
		t.Errorf("without hugepages: %v, %v", stocks, err)
	}
}

func TestShortageNamesTheRemedy(t *testing.T) {
	for _, c := range []struct {
		size  int
		nodes []int
		want  string
	}{
		{24 * mib, nil, "24 MiB in hugepages of 2 MiB needed, 20 MiB free; run: echo 32 | sudo tee /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"},
		{8 * mib, []int{2}, "2 MiB free on NUMA nodes [2]; run: echo 13 | sudo tee /sys/devices/system/node/node2/hugepages/hugepages-2048kB/nr_hugepages"},
		{30 * mib, nil, "nr_hugepages; also 28 MiB free under the cgroup limit of 32 MiB; run: echo 35651584 | sudo tee '/c g/hugetlb.2MB.limit_in_bytes'"},
		{2 * mib, nil, "raise the container's hugepage limit"},
	} {
		err := threeNodes().explainShortage(layout{size: c.size, pageSize: 2 * mib, nodes: c.nodes}, errNoPages)
		if !strings.HasSuffix(err.Error(), c.want) {
			t.Errorf("%q does not end in %q", err, c.want)
		}
	}
}

func TestShellWordSurvivesBash(t *testing.T) {
	bash := testenv.Program(t, "bash", "bash")
	for _, path := range []string{"/plain", "/a b", "/it's", `/$HOME\x2d"*`, "/two\nlines'\t\\"} {
		got, err := exec.Command(bash, "-c", "printf %s "+shellWord(path)).Output()
		if err != nil || string(got) != path || strings.Contains(shellWord(path), "\n") {
			t.Errorf("%s reads as %q, %v", shellWord(path), got, err)
		}
	}
}

func TestPageSizeChoice(t *testing.T) {
	for want, offered := range map[int][]byteCount{
		2 * mib:  {64 << 10, 2 * mib, 32 * mib, 1 << 30},
		1 * mib:  {mib, 2 << 30},
		16 * mib: {16 * mib, 16 << 30},
	} {
		if got := nearestUsualSize(offered); got != want {
			t.Errorf("of %v chose %d", offered, got)
		}
	}
	_, err := threeNodes().chooseSizes(Config{Policy: Require, PageSize: 1 << 30})
	wantError(t, err, nil, "no hugepages of 1 GiB: use one of [2 MiB]")
}

func TestLargeBasePages(t *testing.T) {
	// Base and transparent page sizes of arm64.
	for basePage, transparent := range map[int]int{16 << 10: 32 * mib, 64 << 10: 512 * mib} {
		t.Run(fmt.Sprint(basePage), func(t *testing.T) {
			h := fakeHost(map[string]string{"/sys/kernel/mm/transparent_hugepage/hpage_pmd_size": fmt.Sprint(transparent)})
			m := openOn(t, Config{Policy: Never}, h, basePage)
			b := alloc(t, m, 100, own)
			alloc(t, m, 100, Options{})
			if got := footprint(t).mappedBytes; got != basePage+2*mib || b.PageSize() != basePage || b.Addr()%uintptr(basePage) != 0 {
				t.Errorf("mapped %d bytes; pages of %d at %#x", got, b.PageSize(), b.Addr())
			}
		})
	}
}

func TestMoreThanTheMachineHas(t *testing.T) {
	h := fakeHost(map[string]string{"/proc/meminfo": "MemTotal: 99999 kB\nMemAvailable:   3072 kB"})
	m := openOn(t, Config{Policy: Never}, h, 64<<10)
	wantError(t, allocError(m, 4*mib, Options{}), ErrNoMemory, "4 MiB needed", "on this machine")
}

func TestNodeCapOfZeroIsNoCap(t *testing.T) {
	m := openOn(t, Config{Policy: Never, NodeLimits: []int64{0}, NodeCaps: []int64{0, 0, mib}}, threeNodes(), 4096)
	if got, _ := m.placements(Options{}); len(got) != 3 {
		t.Errorf("placements = %v", got)
	}
	wantError(t, allocError(m, 2*mib, Options{Nodes: []int{2}}), ErrNoMemory, "node 2 (--socket-limit)")
	alloc(t, open(t, Config{Policy: Never, NodeCaps: []int64{0}}), 4*mib, Options{})
}

func TestPlanAdvisesForAllItsBlocks(t *testing.T) {
	m := openOn(t, Config{Policy: Require}, threeNodes(), 4096)
	need := Need{Size: func(int) int64 { return 11 * mib }}
	_, err := m.Plan(0, need, need)
	wantError(t, err, ErrNoMemory, "24 MiB in hugepages of 2 MiB needed, 20 MiB free; run: echo 32 ")
	pages, err := openOn(t, Config{}, threeNodes(), 4096).Plan(0, need, need)
	if err != nil || !slices.Equal(pages, []int{2 * mib, 4096}) {
		t.Errorf("with a fallback, the plan is %v, %v", pages, err)
	}
}

func TestNodeChoice(t *testing.T) {
	m := openOn(t, Config{NodeLimits: []int64{mib, 0, mib}}, threeNodes(), 4096)
	if got, _ := m.placements(Options{}); !slices.EqualFunc(got, [][]int{{0}, {2}}, slices.Equal) {
		t.Errorf("placements = %v", got)
	}
	wantError(t, allocError(m, 1, Options{Nodes: []int{1}}), ErrNoMemory, "give nothing to NUMA nodes [1]")

	bound, unbound := segment{layout: layout{nodes: []int{0, 2}}}, segment{}
	if !bound.within(nil) || !bound.within([]int{0, 1, 2}) || bound.within([]int{2}) || unbound.within([]int{0}) {
		t.Error("a segment serves exactly the requests that allow all its nodes")
	}
}
