package hugepage

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/gopmd/gopmd/internal/sys/memlimit"
)

// explainShortage finds everything that stands between l and its hugepages.
// The failed attempt must have been released, or it would count as in use.
func (h host) explainShortage(l layout, cause error) error {
	if err := h.shortage(l); err != nil {
		return err
	}
	return fmt.Errorf("%w: %s needed and seemingly free, but %w: try again, or raise the container's hugepage limit",
		ErrNoMemory, pagesNeeded(l), cause)
}

// shortage returns nil unless a count or a limit is known to stand in l's way.
func (h host) shortage(l layout) error {
	reasons := slices.Concat(h.poolShortage(l), h.cgroupShortage(l), mountShortage(l))
	if len(reasons) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s needed, %s", ErrNoMemory, pagesNeeded(l), strings.Join(reasons, "; also "))
}

func pagesNeeded(l layout) string {
	return fmt.Sprintf("%v in hugepages of %v", byteCount(l.size), byteCount(l.pageSize))
}

func writeCommand(value int64, file string) string {
	return fmt.Sprintf("run: echo %d | sudo tee %s", value, shellWord(file))
}

func (h host) poolShortage(l layout) []string {
	pageSize := int64(l.pageSize)
	stock, err := h.stock(pageSize)
	if err != nil {
		return nil
	}
	free, total, dir, where := max(stock.Free-stock.Reserved, 0), stock.Total, poolDir(pageSize), ""
	wanted := slices.DeleteFunc(stock.Nodes, func(n NodeStock) bool { return !slices.Contains(l.nodes, n.Node) })
	if len(wanted) > 0 && !l.soleNode {
		var onNodes int64
		for _, n := range wanted {
			onNodes += n.Free
		}
		free, total, dir = min(free, onNodes), wanted[0].Total, nodePoolDir(wanted[0].Node, pageSize)
		where = fmt.Sprintf(" on NUMA nodes %v", l.nodes)
	}
	missing := int64(l.size)/pageSize - free
	if surplus, _ := h.number(poolDir(pageSize) + "/nr_overcommit_hugepages"); missing <= surplus {
		return nil
	}
	return []string{fmt.Sprintf("%v free%s; %s", byteCount(free*pageSize), where, writeCommand(total+missing, dir+"/nr_hugepages"))}
}

func mountShortage(l layout) []string {
	if l.dir == "" {
		return nil
	}
	m, err := statMount(l.dir)
	if err != nil || m.total == 0 || m.free >= int64(l.size) {
		return nil
	}
	// A hugetlbfs ignores a new size on remount.
	return []string{fmt.Sprintf("%v free under the mount's size limit; run: sudo mount -t hugetlbfs -o pagesize=%d,size=%d none %s",
		byteCount(m.free), m.pageSize, m.total-m.free+int64(l.size), shellWord(l.dir))}
}

// cgroupCounters pairs each hugetlb limit with its usage: faults and
// reservations, in cgroup v2 and v1.
var cgroupCounters = [...]struct{ limit, usage string }{
	{"max", "current"},
	{"rsvd.max", "rsvd.current"},
	{"limit_in_bytes", "usage_in_bytes"},
	{"rsvd.limit_in_bytes", "rsvd.usage_in_bytes"},
}

func (h host) cgroupShortage(l layout) []string {
	sizeName := strings.NewReplacer(" ", "", "i", "").Replace(byteCount(l.pageSize).String()) // "2MB"
	var reasons []string
	for _, dir := range memlimit.CgroupDirs(h.root, "hugetlb") {
		prefix := dir + "/hugetlb." + sizeName + "."
		for _, counter := range cgroupCounters {
			limit, err := h.number(prefix + counter.limit)
			if err != nil {
				continue // absent, or "max"
			}
			used, _ := h.number(prefix + counter.usage)
			if want := used + int64(l.size); want > limit {
				reasons = append(reasons, fmt.Sprintf("%v free under the cgroup limit of %v; %s",
					byteCount(max(limit-used, 0)), byteCount(limit), writeCommand(want, prefix+counter.limit)))
			}
		}
	}
	return reasons
}

// shellWord quotes a path so that a suggested command can be pasted as it is.
func shellWord(s string) string {
	if strings.HasPrefix(s, "-") {
		s = "./" + s
	}
	switch {
	case strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }):
		quoted := strconv.Quote(s)
		return "$'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\'`) + "'"
	case strings.ContainsFunc(s, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-", r)
	}):
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	return s
}
