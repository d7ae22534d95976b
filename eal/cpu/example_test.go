package cpu_test

import (
	"fmt"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/cpu"
)

// A test takes a driver down another machine's path by editing its copy of the description.
func Example() {
	info := cpu.Detect()
	info.Features = []string{"sse2"}
	info.HaswellBroadwell = true

	fmt.Println(info.Has("avx2"), info.HaswellBroadwell)
	// Output: false true
}

func ExampleInfo_Calibrated() {
	info := cpu.Detect().Calibrated(barrier.Cycles)
	fmt.Printf("the counter runs at %d MHz\n", info.CounterHz/1e6)
}

func ExampleParseList() {
	fmt.Println(cpu.ParseList("8, 0-3"))
	// Output: [0 1 2 3 8] <nil>
}
