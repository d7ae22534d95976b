package cli

import (
	"fmt"
	"os"

	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/cgroup"
	"github.com/gopmd/gopmd/internal/sys/pod"
	"github.com/gopmd/gopmd/internal/workers"
)

const podHugepages = "ask for hugepages-2Mi or hugepages-1Gi in resources.limits, on a node that has reserved them"

// podDevices returns those that the pod was given, as its sysfs shows all of the node's.
func (d *doctor) podDevices() (devices []pci.Device, err error) {
	names, err := pci.NamesFromEnvironment(os.Environ())
	for _, name := range names {
		device, err := pci.LookupName(d.host, name)
		switch {
		case err != nil:
			return nil, err
		case name.Subfunction != "":
			d.checkVerbs(name.String(), statusFail)
		default:
			devices = append(devices, device)
		}
	}
	return devices, err
}

// freeOf returns the bytes of a stock that this process can have.
func (d *doctor) freeOf(s hugepage.Stock) int64 {
	free := (s.Free - s.Reserved) * s.PageSize
	if limit, found := cgroup.Tightest(cgroup.Files(d.text).Hugepages(s.PageSize)); found {
		return min(free, limit.Free())
	}
	return free
}

// checkHugepageLimits reports whether the cgroup has settled what there is to say.
func (d *doctor) checkHugepageLimits() (settled bool) {
	fix := pod.Or(podHugepages, "raise the cgroup's hugetlb limit")
	barred := false
	for _, s := range d.stocks {
		limit, found := cgroup.Tightest(cgroup.Files(d.text).Hugepages(s.PageSize))
		if !found || limit.Most < s.PageSize {
			barred = barred || found
			continue
		}
		detail := fmt.Sprintf("%d MiB free of the limit of %d MiB in pages of %g MiB", d.freeOf(s)>>20, limit.Most>>20, float64(s.PageSize)/(1<<20))
		// Under kubectl exec, the pod's program rightly holds all of its pages.
		if settled = true; d.freeOf(s) > 0 || limit.Used > 0 {
			d.add("hugepages", statusOK, detail, "")
		} else {
			d.add("hugepages", statusWarn, detail, pod.Or("reserve more on the node", "sudo gopmd hugepages reserve 1G"))
		}
	}
	switch free := d.freeHugepages(); {
	case settled:
	case barred && free <= 0:
		d.add("hugepages", statusWarn, "the cgroup's limit is 0, so slower pages are used", fix)
	case pod.Inside() && free > 0:
		d.add("hugepages", statusWarn, fmt.Sprintf("the node has %d MiB free, but the pod's limit cannot be seen from here", free>>20),
			"set disable_hugetlb_controller = false in the node's containerd settings, and check resources.limits")
	default:
		return false
	}
	return true
}

func (d *doctor) checkMemory() {
	const defaultPool = 64 << 20 // on ordinary pages, with room for the program
	limit, found := cgroup.Tightest(cgroup.Files(d.text).Memory())
	detail := fmt.Sprintf("%d MiB free of the limit of %d MiB", limit.Free()>>20, limit.Most>>20)
	switch {
	case !found:
	case limit.Most < defaultPool:
		d.add("memory", statusWarn, detail, "raise "+pod.Or("resources.limits.memory", limit.File)+" to 64 MiB or more")
	default:
		d.add("memory", statusOK, detail, "")
	}
}

// checkWorkers tells what a program gets if it names no CPUs.
func (d *doctor) checkWorkers() {
	allowed, _ := cpu.ParseList(d.field("/proc/self/status", "Cpus_allowed_list:")) // none, if unreadable
	switch placement := workers.Place(d.text, allowed, 0); {
	case placement.Shared != "":
		d.add("CPUs", statusWarn, placement.String(), pod.Or(pod.OwnCPUs, "give the process CPUs of its own, with a cpuset in place of the quota"))
	case pod.Inside():
		d.add("CPUs", statusOK, placement.String(), "")
	}
}
