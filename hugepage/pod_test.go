package hugepage

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// node has eight free pages of each size, and a container with these hugetlb limits.
func node(limit2M, limit1G string) host {
	files := map[string]string{
		"/proc/self/cgroup": "0::/", "/proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup2 none rw",
		"/cg/hugetlb.2MB.max": limit2M, "/cg/hugetlb.1GB.max": limit1G, "/cg/memory.max": fmt.Sprint(32 * mib),
	}
	for _, size := range []int64{2 * mib, 1 << 30} {
		files[poolDir(size)+"/nr_hugepages"], files[poolDir(size)+"/free_hugepages"], files[poolDir(size)+"/resv_hugepages"] = "8", "8", "0"
	}
	return fakeHost(files)
}

const gib = "1073741824"

func TestPageSizeFollowsTheCgroup(t *testing.T) {
	check := func(limit2M, limit1G string, want ...int) {
		t.Helper()
		if got, err := node(limit2M, limit1G).chooseSizes(Config{}); err != nil || !slices.Equal(got, want) {
			t.Errorf("under limits of %s and %s: %v, %v", limit2M, limit1G, got, err)
		}
	}
	check("max", "max", 2*mib)
	check("0", gib, 1<<30)
	check(gib, "0", 2*mib)
	check(gib, gib, 2*mib, 1<<30)
	check("0", "0", 2*mib)
	testenv.InPod(t)
	check("max", "max", 2*mib, 1<<30)
	check(gib, "0", 2*mib)
}

func sized(size int64, o Options) Need { return Need{o, func(int) int64 { return size }} }

func TestPlanSharesAGiganticPage(t *testing.T) {
	testenv.InPod(t)
	m := openOn(t, Config{Policy: Require}, node("0", gib), 4096)
	headers, rooms := sized(50*mib, Options{}), sized(900*mib, Options{Exclusive: true, MayShare: true})
	if pages, err := m.Plan(0, headers, rooms); err != nil || !slices.Equal(pages, []int{1 << 30, 1 << 30}) {
		t.Errorf("the plan is %v, %v", pages, err)
	}
	if maxBlock > 1<<30 {
		for _, last := range []Need{sized(100*mib, Options{}), sized(mib, own)} {
			_, err := m.Plan(0, headers, rooms, last)
			wantError(t, err, ErrNoMemory, "raise resources.limits.hugepages-1Gi to 2Gi")
		}
	}
}

func TestPodIsRefusedOrdinaryPagesPastItsLimit(t *testing.T) {
	testenv.InPod(t)
	_, err := openOn(t, Config{}, node("0", "0"), 4096).Plan(0, sized(40*mib, Options{}))
	wantError(t, err, ErrNoMemory, "raise resources.limits.memory to 57 MiB", "raise resources.limits.hugepages-2Mi to 40Mi")
}

// Pages of 2 MiB stand in for gigantic ones.
func TestBlocksShareAGiganticPage(t *testing.T) {
	needHugepages(t, 4)
	m := open(t, Config{Policy: Require, Limit: mib})
	m.gigantic = 2 * mib
	shareable, page := Options{Exclusive: true, MayShare: true}, uintptr(os.Getpagesize())
	before, rooms, after := alloc(t, m, 100, Options{}), alloc(t, m, 100, shareable), alloc(t, m, int(page), Options{})
	if got := footprint(t).mappedBytes; got != 2*mib || rooms.Addr() != before.Addr()+page || after.Addr() != rooms.Addr()+page {
		t.Errorf("%d bytes are mapped, with blocks at %#x, %#x and %#x", got, before.Addr(), rooms.Addr(), after.Addr())
	}
	if fd, _ := rooms.File(); fd != -1 {
		t.Error("a peer could be given the other blocks")
	}
	wantError(t, allocError(m, mib, shareable), ErrNoMemory, "the memory limit (-m)")
	testenv.Must(t, rooms.Free(), after.Free())
	alloc(t, m, mib-int(page), shareable)
}

func TestNearOnlyPrefers(t *testing.T) {
	m := openOn(t, Config{Policy: Never, NodeLimits: []int64{mib, 0, mib}}, threeNodes(), 4096)
	r, err := m.check(1, Options{Near: []int{7, 2, 0}})
	testenv.Must(t, err)
	if got, _ := m.placements(r.Options); !slices.EqualFunc(got, [][]int{{2}, {0}}, slices.Equal) {
		t.Errorf("placements = %v", got)
	}
	alloc(t, openOn(t, Config{Policy: Never}, threeNodes(), os.Getpagesize()), 1, Options{Near: []int{2}}) // which may not exist here
}
