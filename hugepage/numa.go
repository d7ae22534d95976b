package hugepage

import (
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/internal/sys/pod"
)

// Memory policies, of linux/mempolicy.h.
const mpolPreferred, mpolBind = 1, 2

func nodeMask(nodes []int) []uint {
	mask := make([]uint, slices.Max(nodes)/bits.UintSize+1)
	for _, node := range nodes {
		mask[node/bits.UintSize] |= 1 << (node % bits.UintSize)
	}
	return mask
}

// place makes the pages, none of which exists yet, on the nodes where they belong.
func (s *segment) place() error {
	switch {
	case len(s.nodes) > 0:
		if err := s.bind(); err != nil {
			return err
		}
	case len(s.near) > 0 && mbind(s.bytes, mpolPreferred, nodeMask(s.near)) != nil:
		// Containers forbid mbind, but Linux takes a page from the node of the CPU that first writes to it.
		return onCPUs(linux().cpusOf(s.near[0]), s.populate)
	}
	return s.populate()
}

func (s *segment) bind() error {
	err := mbind(s.bytes, mpolBind, nodeMask(s.nodes))
	switch {
	case err == nil || s.soleNode: // with one node, a refusal changes nothing
		return nil
	case errors.Is(err, unix.EINVAL):
		return fmt.Errorf("NUMA nodes %v have no memory that this process may use (mbind: %w): choose others, or widen cpuset.mems", s.nodes, err)
	}
	return fmt.Errorf("cannot place memory on NUMA nodes %v (mbind: %w): %s", s.nodes, err, pod.Or(
		"name no nodes (--socket-mem), as the ports' pool goes to their node by itself, or add [SYS_NICE] to the container's securityContext.capabilities",
		"in a container, add the capability SYS_NICE"))
}

func (h host) cpusOf(node int) []int {
	cpus, _ := cpu.ParseList(h.files()(fmt.Sprintf("%s/node%d/cpulist", nodesDir, node))) // none, if unreadable
	return cpus
}

// onCPUs calls f on those of cpus that the thread may use, or where it is if there are none.
func onCPUs(cpus []int, f func() error) error {
	const maxCPUs = 8192
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, near := unix.NewCPUSet(maxCPUs), unix.NewCPUSet(maxCPUs)
	_ = unix.SchedGetaffinityDynamic(0, before) // a failure leaves it empty
	for _, id := range cpus {
		if before.IsSet(id) {
			near.Set(id)
		}
	}
	if unix.SchedSetaffinityDynamic(0, near) != nil { // as it does for an empty set
		return f()
	}
	return errors.Join(f(), unix.SchedSetaffinityDynamic(0, before))
}
