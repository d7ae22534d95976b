package cgroup

import (
	"fmt"
	"math"
	"strings"
)

// Limit is a bound on some memory, and how many bytes count against it so far.
type Limit struct {
	Most, Used int64
	File       string // that sets it
}

// Free returns the bytes that are left.
func (l Limit) Free() int64 { return max(l.Most-l.Used, 0) }

// limits reads pairs of files, a limit and its usage, in each of the process's cgroups.
func (read Files) limits(controller, prefix string, pairs ...[2]string) (limits []Limit) {
	const unlimited = 1 << 60 // v1's way to say "max" is above this
	for _, dir := range read.Dirs(controller) {
		for _, pair := range pairs {
			file := dir + "/" + prefix + pair[0]
			if most, ok := Field(read(file), ""); ok && most < unlimited {
				used, _ := Field(read(dir+"/"+prefix+pair[1]), "")
				limits = append(limits, Limit{most, used, file})
			}
		}
	}
	return limits
}

var v2, v1 = [2]string{"max", "current"}, [2]string{"limit_in_bytes", "usage_in_bytes"}

// Memory returns the limits of ordinary memory. The page cache does not count as used.
func (read Files) Memory() []Limit {
	limits := read.limits("memory", "memory.", v2, v1)
	for i, l := range limits {
		stem, isV2 := strings.CutSuffix(l.File, v2[0])
		total := ""
		if !isV2 {
			stem, total = strings.TrimSuffix(l.File, v1[0]), "total_"
		}
		limits[i].Used = max(l.Used-Sum(read(stem+"stat"), total+"active_file ", total+"inactive_file "), 0)
	}
	return limits
}

// Hugepages returns the limits on faulting and on reserving hugepages of one size.
func (read Files) Hugepages(pageSize int64) []Limit {
	n, unit := pageSize>>10, 0
	for ; unit < 2 && n >= 1024; unit++ {
		n >>= 10
	}
	prefix := fmt.Sprintf("hugetlb.%d%cB.", n, "KMG"[unit])
	return append(read.limits("hugetlb", prefix, v2, v1), read.limits("hugetlb", prefix+"rsvd.", v2, v1)...)
}

// Tightest returns the limit that has least left, if there is any.
func Tightest(limits []Limit) (tightest Limit, found bool) {
	for _, l := range limits {
		if !found || l.Free() < tightest.Free() {
			tightest, found = l, true
		}
	}
	return tightest, found
}

// CPUQuota returns how many CPUs' time the process may take, or +Inf.
func (read Files) CPUQuota() float64 {
	least := math.Inf(1)
	for _, dir := range read.Dirs("cpu") {
		for _, text := range []string{read(dir + "/cpu.max"), read(dir+"/cpu.cfs_quota_us") + " " + read(dir+"/cpu.cfs_period_us")} {
			var quota, period int64 // no quota is "max" in v2, and -1 in v1
			if _, err := fmt.Sscan(text, &quota, &period); err == nil && quota > 0 && period > 0 {
				least = min(least, float64(quota)/float64(period))
			}
		}
	}
	return least
}

// CPURequest returns the most CPUs that a container with the process's weight can have
// requested of Kubernetes, which gives 1024 shares for each. It is +Inf if unknown.
//
// Runtimes turn shares into v2's weight along a line or, lately, along a curve that
// lies above that line. So the line's inverse is a bound for both.
func (read Files) CPURequest() float64 {
	const perCPU, minShares, maxShares, maxWeight = 1024, 2, 1 << 18, 10000
	for _, dir := range read.Dirs("cpu") {
		shares, found := Field(read(dir+"/cpu.shares"), "")
		if weight, ok := Field(read(dir+"/cpu.weight"), ""); ok {
			shares, found = minShares+weight*(maxShares-minShares)/(maxWeight-1), true
		}
		if shares >= maxShares {
			break
		} else if found {
			return float64(shares) / perCPU
		}
	}
	return math.Inf(1)
}
