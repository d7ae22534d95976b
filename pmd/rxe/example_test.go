package rxe_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/rxe"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/sim"
)

// Soft-RoCE is part of the kernel and has no model, so on a mock machine the
// error says how to make a device. Leave Host unset to use the real one.
func Example() {
	rt, err := eal.Init(eal.Config{Host: sim.New(sim.Config{})})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	device, err := rxe.Open(rt, rxe.Options{Device: "rxe0"}, rdma.Config{})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("masked atomics are", device.Capabilities().MaskedAtomics)
	// Output: rxe0: "rxe0": no such RDMA device; there are none: load the device's RDMA driver and ib_uverbs with modprobe; make one with rdma link add rxe0 type rxe netdev INTERFACE
}
