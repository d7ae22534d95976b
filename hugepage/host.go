package hugepage

import (
	"bufio"
	"fmt"
	"io/fs"
	"math/bits"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/internal/sys/cgroup"
	"github.com/gopmd/gopmd/internal/sys/pod"
)

const (
	poolsDir = "/sys/kernel/mm/hugepages"
	nodesDir = "/sys/devices/system/node"
)

// host reads /sys and /proc, by absolute path, under a root that tests replace.
type host struct{ root fs.FS }

func linux() host { return host{os.DirFS("/")} }

func (h host) files() cgroup.Files { return cgroup.Under(h.root) }

func (h host) text(path string) (string, error) {
	data, err := fs.ReadFile(h.root, path[1:])
	return strings.TrimSpace(string(data)), err
}

func (h host) number(path string) (int64, error) {
	text, err := h.text(path)
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return n, nil
}

// numbered returns, in order, the numbers in those names in dir that match a
// scanf format. A directory that is absent has none.
func (h host) numbered(dir, format string) []int64 {
	entries, _ := fs.ReadDir(h.root, dir[1:])
	var numbers []int64
	for _, entry := range entries {
		var n int64
		if _, err := fmt.Sscanf(entry.Name(), format, &n); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// nodes lists the NUMA nodes. A kernel without NUMA counts as having node 0.
func (h host) nodes() []int {
	var nodes []int
	for _, n := range h.numbered(nodesDir, "node%d") {
		nodes = append(nodes, int(n))
	}
	if nodes == nil {
		return []int{0}
	}
	return nodes
}

// pageSizes lists the hugepage sizes on offer, smallest first.
func (h host) pageSizes() []byteCount {
	var sizes []byteCount
	for _, kib := range h.numbered(poolsDir, "hugepages-%dkB") {
		sizes = append(sizes, byteCount(kib<<10))
	}
	return sizes
}

// chooseSizes returns the hugepage sizes that cfg allows, best first.
func (h host) chooseSizes(cfg Config) ([]int, error) {
	if cfg.Policy == Never {
		return nil, nil
	}
	if cfg.Dir != "" {
		mounted, err := statMount(cfg.Dir)
		if err == nil && cfg.PageSize != 0 && cfg.PageSize != mounted.pageSize {
			err = fmt.Errorf("%q has pages of %v, not %v: leave the page size unset, or use a mount with -o pagesize=%d",
				cfg.Dir, byteCount(mounted.pageSize), byteCount(cfg.PageSize), cfg.PageSize)
		}
		return []int{mounted.pageSize}, err
	}
	offered := h.pageSizes()
	switch {
	case cfg.PageSize == 0:
		return h.givenSizes(offered), nil
	case cfg.PageSize == nearestUsualSize(offered):
		return []int{cfg.PageSize}, nil
	case len(offered) > 0 && !slices.Contains(offered, byteCount(cfg.PageSize)) && cfg.Policy == Require:
		return nil, fmt.Errorf("this kernel has no hugepages of %v: use one of %v", byteCount(cfg.PageSize), offered)
	case cfg.Policy == Require:
		return []int{cfg.PageSize}, nil
	}
	return append([]int{cfg.PageSize}, slices.DeleteFunc(h.givenSizes(offered), func(size int) bool { return size == cfg.PageSize })...), nil
}

// givenSizes returns the usual size, unless the cgroup allows only others, and then the
// others that it allows. A pod's limits may be set where its containers cannot see
// them, so there any larger size is worth a try.
func (h host) givenSizes(offered []byteCount) (sizes []int) {
	usual := nearestUsualSize(offered)
	for _, size := range offered {
		limits := h.files().Hugepages(int64(size))
		switch {
		case size > maxAlign || slices.ContainsFunc(limits, func(l cgroup.Limit) bool { return l.Most < int64(size) }):
		case int(size) == usual:
			sizes = slices.Insert(sizes, 0, usual)
		case len(limits) > 0 || pod.Inside() && int(size) > usual:
			sizes = append(sizes, int(size))
		}
	}
	if sizes == nil {
		return []int{usual}
	}
	return sizes
}

// nearestUsualSize picks what stands in for 2 MiB: 1 MiB on s390x, 16 MiB on
// POWER with hashed page tables, 32 MiB on LoongArch with 16 KiB base pages.
func nearestUsualSize(offered []byteCount) int {
	best, bestDistance := usualPage, bits.UintSize
	for _, size := range offered {
		distance := bits.Len64(uint64(size)) - bits.Len64(usualPage)
		if distance = max(distance, -distance); distance < bestDistance && size < 1<<30 {
			best, bestDistance = int(size), distance
		}
	}
	return best
}

// transparentSize returns the size of a transparent hugepage, or 0.
func (h host) transparentSize() int {
	size, _ := h.number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size")
	return int(size)
}

// transparentBytes returns how much of the mapping at addr has hugepage entries.
func (h host) transparentBytes(addr uintptr) int64 {
	n, _ := h.kilobyteField("/proc/self/smaps", fmt.Sprintf("%08x-", addr), "ShmemPmdMapped:")
	return n
}

// kilobyteField returns in bytes the first "name N kB" from the line that
// starts with section onwards. It reads no further, as smaps is costly.
func (h host) kilobyteField(path, section, name string) (int64, bool) {
	file, err := h.root.Open(path[1:])
	if err != nil {
		return 0, false
	}
	defer file.Close()
	inSection := false
	for lines := bufio.NewScanner(file); lines.Scan(); {
		inSection = inSection || strings.HasPrefix(lines.Text(), section)
		if value, ok := strings.CutPrefix(lines.Text(), name); ok && inSection {
			var kib int64
			_, err := fmt.Sscan(value, &kib)
			return kib << 10, err == nil
		}
	}
	return 0, false
}
