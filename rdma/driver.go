package rdma

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/device/registry"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

// Driver opens devices by name or by PCI address.
type Driver struct {
	// Name is "rdma_" and a word, such as "rdma_hns".
	Name string
	// PCI lists the devices that it drives, if any. For those, the name in args
	// is the full address. The class key has been read.
	PCI []pci.ID
	// Claims, if set, reports whether it drives a device of the kernel that is on
	// no PCI function. The name in args is then the kernel's.
	Claims func(h host.Host, name string) bool
	// Open reads args, checks args.Err, and calls [NewDevice].
	Open func(rt *eal.Runtime, args *eal.DeviceArgs, config Config) (*Device, error)
}

const prefix = "rdma_"

var drivers = registry.Registry[Driver]{Class: "rdma", Prefixes: []string{prefix}}

// Register makes a driver known to Open. Call it from the driver package's init
// function; it panics if the driver is incomplete or its name or an id is taken.
func Register(d Driver) {
	if d.Open == nil {
		panic(fmt.Sprintf("rdma: driver %q is incomplete", d.Name))
	}
	drivers.Register(d.Name, d.PCI, d)
}

// Drivers returns the names of the linked drivers, sorted.
func Drivers() []string { return drivers.Names() }

// Devices returns those of the runtime's devices that are RDMA devices: the ones
// with class=rdma, or with a name that starts with rdma_.
func Devices(rt *eal.Runtime) []string { return drivers.Devices(rt) }

// Open opens a device by its PCI address, its name in the kernel, such as "hns_0"
// or "rxe0", or that of its network interface. Settings may follow, as in
// "7d:00.0,class=rdma". Closing the runtime closes it.
func Open(rt *eal.Runtime, device string, config Config) (*Device, error) {
	driver, args, err := find(rt, device)
	if err != nil {
		return nil, err
	}
	return driver.Open(rt, args, config)
}

func find(rt *eal.Runtime, device string) (Driver, *eal.DeviceArgs, error) {
	name, settings, _ := strings.Cut(device, ",")
	if strings.Contains(name, ":") {
		return drivers.Find(rt, device)
	}
	name = strings.TrimSpace(name)
	known, err := uverbs.Find(rt.Config().Host, strings.TrimPrefix(name, prefix))
	switch {
	case err != nil:
		if driver, args, unknown := drivers.Find(rt, device); unknown == nil {
			return driver, args, nil // a driver may need no kernel device
		}
		return Driver{}, nil, eal.UsageError(err)
	case known.PCI != "":
		return drivers.Find(rt, known.PCI+","+settings)
	}
	return findClaimant(rt, known.Name, settings)
}

// findClaimant finds the driver of a kernel device that is on no PCI function.
func findClaimant(rt *eal.Runtime, name, settings string) (Driver, *eal.DeviceArgs, error) {
	for _, candidate := range drivers.Names() {
		driver, _, err := drivers.Find(rt, candidate+","+settings)
		if err != nil {
			return driver, nil, err
		}
		if driver.Claims != nil && driver.Claims(rt.Config().Host, name) {
			args, err := eal.ParseDeviceArgs(name + "," + settings)
			if err == nil {
				args.Strings("class") // Find has checked it
			}
			return driver, args, err
		}
	}
	return Driver{}, nil, fmt.Errorf("%s: %w by the linked drivers, %v: import its driver's package (pmd/all has them all)", name, errors.ErrUnsupported, drivers.Names())
}
