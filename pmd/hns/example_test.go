package hns_test

import (
	"fmt"

	"github.com/gopmd/gopmd/eal"
	_ "github.com/gopmd/gopmd/pmd/hns"
	"github.com/gopmd/gopmd/rdma"
)

// Open an adapter whose datagrams stay inside it.
func Example() {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		panic(err)
	}
	defer rt.Close()
	device, err := rdma.Open(rt, "7d:00.0,loopback=true", rdma.Config{})
	if err != nil {
		panic(err)
	}
	fmt.Println("masked atomics are", device.Capabilities().MaskedAtomics)
}
