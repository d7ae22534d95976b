//go:build amd64 || arm64

package hns_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/hns"
	"github.com/gopmd/gopmd/rdma"
	_ "github.com/gopmd/gopmd/sim/hnssim" // a model stands in for the adapter
)

// Open an adapter whose datagrams stay inside it.
func Example() {
	rt, err := eal.Init(eal.Config{Sim: []string{"hns"}})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	device, err := hns.Open(rt, hns.Options{Device: "hns_0"}, rdma.Config{Loopback: rdma.LoopbackOn})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(device.Driver(), "has masked atomics that are", device.Capabilities().MaskedAtomics)
	// Output: rdma_hns has masked atomics that are emulated
}
