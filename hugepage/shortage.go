package hugepage

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/gopmd/gopmd/internal/sys/pod"
)

// noVolume is the remedy in a pod for any trouble with a hugetlbfs.
const noVolume = "use --require-huge in place of --huge-dir, as a pod needs no volume for hugepages"

// explainShortage finds everything that stands between l and its hugepages.
// The failed attempt must have been released, or it would count as in use.
func (h host) explainShortage(l layout, cause error) error {
	if err := h.shortage(l); err != nil {
		return err
	}
	return fmt.Errorf("%w: %s needed and seemingly free, but %w: %s", ErrNoMemory, pagesNeeded(l), cause,
		pod.Or("raise the pod's hugepages in resources.limits", "try again, or raise the container's hugepage limit"))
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
	remedy := pod.Or("reserve more on the node, restart its kubelet, and ask for them in resources.limits", writeCommand(total+missing, dir+"/nr_hugepages"))
	return []string{fmt.Sprintf("%v free%s; %s", byteCount(free*pageSize), where, remedy)}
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
	remount := fmt.Sprintf("run: sudo mount -t hugetlbfs -o pagesize=%d,size=%d none %s", m.pageSize, m.total-m.free+int64(l.size), shellWord(l.dir))
	return []string{fmt.Sprintf("%v free under the mount's size limit; %s", byteCount(m.free), pod.Or(noVolume, remount))}
}

func (h host) cgroupShortage(l layout) (reasons []string) {
	for _, limit := range h.files().Hugepages(int64(l.pageSize)) {
		if want := limit.Used + int64(l.size); want > limit.Most {
			reasons = append(reasons, fmt.Sprintf("%v free under the cgroup limit of %v; %s",
				byteCount(limit.Free()), byteCount(limit.Most), pod.Or(pod.Hugepages(int64(l.pageSize), want), writeCommand(want, limit.File))))
		}
	}
	return slices.Compact(reasons)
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
