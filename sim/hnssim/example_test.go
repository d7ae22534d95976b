//go:build amd64 || arm64

package hnssim_test

import (
	"fmt"
	"net/netip"

	"github.com/gopmd/gopmd/eal"
	_ "github.com/gopmd/gopmd/pmd/hns"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/hnssim"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A mock machine gets the older chip, which the real driver then opens.
func Example() {
	machine := sim.New(sim.Config{})
	defer machine.Close()
	adapter := must(hnssim.Attach(machine, hnssim.Config{HIP08: true, IP: netip.MustParseAddr("192.0.2.7")}))
	rt := must(eal.Init(eal.Config{Host: machine}))
	defer rt.Close()
	device := must(rdma.Open(rt, adapter.Name(), rdma.Config{}))
	fmt.Println(must(device.Port()).Addr, "has datagrams:", device.Capabilities().UD)
	// Output: 192.0.2.7 has datagrams: false
}
