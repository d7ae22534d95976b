//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package sim_test

import (
	"encoding/binary"
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/sim"
)

// greeter writes a word to the page whose number is put in its register.
type greeter struct{ bus sim.Bus }

func (*greeter) Describe() sim.Description {
	return sim.Description{ID: pci.ID{Vendor: 0x1234, Device: 1}, BARs: [6]sim.BAR{{Size: 4096}}}
}
func (g *greeter) Connect(bus sim.Bus)           { g.bus = bus }
func (*greeter) Reset()                          {}
func (*greeter) ReadRegister(_, _ int, _ []byte) {}
func (g *greeter) WriteRegister(_, _ int, p []byte) {
	_ = g.bus.Write(uint64(binary.LittleEndian.Uint32(p))<<12, []byte("hello")) // the bus records a fault
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// In a test, rt, device := sim.Start(t, model) does the first five lines.
func Example() {
	machine := sim.New(sim.Config{})
	defer func() { fmt.Println("leaks:", machine.Close()) }()
	device := must(machine.Attach(new(greeter), sim.Slot{}))
	rt := must(eal.Init(eal.Config{Host: machine}))
	defer rt.Close()

	// From here on, this is a driver that does not know about the mock.
	dev := must(vfio.Open(rt, device.Address()))
	defer dev.Close()
	page := must(rt.Memory().Alloc(4096, hugepage.Options{Align: 4096}))
	defer func() { _ = page.Free() }()
	if err := dev.SetBusMaster(true); err != nil {
		log.Fatal(err)
	}
	registers := must(dev.BAR(0)).Registers(binary.LittleEndian)
	registers.Write32(0, uint32(page.IOVA(0)>>12))
	fmt.Printf("%s\n", page.Bytes()[:5])

	registers.Write32(0, 7)
	fmt.Println(device.TakeFaults())
	// Output:
	// hello
	// [DMA write at 0x7000: the address is not mapped]
	// leaks: <nil>
}
