package rxe_test

import (
	"fmt"

	"github.com/gopmd/gopmd/eal"
	_ "github.com/gopmd/gopmd/pmd/rxe"
	"github.com/gopmd/gopmd/rdma"
)

// Open a Soft-RoCE device by its name in the kernel.
func Example() {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		panic(err)
	}
	defer rt.Close()
	device, err := rdma.Open(rt, "rxe0", rdma.Config{})
	if err != nil {
		panic(err)
	}
	fmt.Println("masked atomics are", device.Capabilities().MaskedAtomics)
}
