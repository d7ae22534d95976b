package all_test

import (
	"fmt"

	"github.com/gopmd/gopmd/sim"
	_ "github.com/gopmd/gopmd/sim/all"
)

// These are the names that --sim takes.
func Example() {
	fmt.Println(sim.Models())
	// Output: [ena gvnic hns iavf ixgbe ixgbe_vf mlx5 virtio]
}
