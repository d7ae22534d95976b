package pci_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/sim"
)

// A program would pass host.Linux{} in place of this made-up sysfs.
func Example() {
	h := sim.New(sim.Config{})
	h.SetFile("/sys/bus/pci/devices/0000:03:00.0/vendor", "0x15b3\n")
	h.SetFile("/sys/bus/pci/devices/0000:03:00.0/device", "0x1017\n")
	h.SetLink("/sys/bus/pci/devices/0000:03:00.0/driver", "../../drivers/mlx5_core")

	devices, err := pci.Scan(h)
	if err != nil {
		log.Fatal(err)
	}
	for _, d := range devices {
		fmt.Println(d.Address, d.ID, d.Driver, d.Node, d.Group)
	}
	// Output: 0000:03:00.0 15b3:1017 mlx5_core -1 -1
}
