package workers

import (
	"fmt"
	"math"

	"github.com/gopmd/gopmd/internal/sys/cgroup"
	"github.com/gopmd/gopmd/internal/sys/pod"
)

// Placement is where the workers run if nobody names their CPUs.
type Placement struct {
	CPUs []int
	// Shared says why the CPUs are not the process's own, and so are not to be
	// pinned to. It is empty if they are.
	Shared string
}

// Place fits workers to the allowed CPUs and to the cgroup's claim on them. It leaves
// the first spare ones to the rest of the program: none if that is negative, and
// if it is zero, one in a pod. There is always one worker.
func Place(files cgroup.Files, allowed []int, spare int) Placement {
	if spare == 0 && pod.Inside() {
		spare = 1
	}
	spare = max(spare, 0)
	var p Placement
	count, all := len(allowed)-spare, float64(len(allowed))
	if quota := files.CPUQuota(); quota < all {
		// A fraction of a CPU pays for no worker, but serves as a spare one.
		count = min(int(quota), int(math.Ceil(quota))-spare)
		p.Shared = fmt.Sprintf("the CPU quota is %.4g of %d CPUs", quota, len(allowed))
	} else if request := files.CPURequest(); request < all && pod.Inside() {
		count = int(request) - spare
		p.Shared = fmt.Sprintf("the pod shares its %d CPUs", len(allowed))
	}
	p.CPUs = allowed[max(len(allowed)-max(count, 1), 0):]
	return p
}

func (p Placement) String() string {
	if p.Shared != "" {
		return fmt.Sprintf("workers: %d, not pinned, as %s", len(p.CPUs), p.Shared)
	}
	return fmt.Sprintf("workers: %d, pinned to CPUs %v", len(p.CPUs), p.CPUs)
}
