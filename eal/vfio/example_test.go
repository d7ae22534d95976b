//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package vfio_test

import (
	"encoding/binary"
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/sim"
)

// Without Config.Host, the same calls drive a real device.
func Example() {
	machine := sim.New(sim.Config{})
	defer machine.Close()
	device := must(machine.Attach(new(scratchpad), sim.Slot{}))
	rt := must(eal.Init(eal.Config{Host: machine}))
	defer rt.Close()

	dev, err := vfio.Open(rt, device.Address())
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	registers := must(dev.BAR(0)).Registers(binary.BigEndian)
	registers.Write32(8, 0x01020304)
	fmt.Println(dev.Info().ID, registers.Read16(10), registers.Err())
	// Output: 1234:0002 772 <nil>
}
