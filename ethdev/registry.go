package ethdev

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/usage"
)

// Driver opens devices by name.
type Driver struct {
	// Name, such as "net_null", is how its devices' names start.
	Name string
	// Open reads args, checks args.Err, and calls [NewPort].
	Open func(rt *eal.Runtime, args *eal.DeviceArgs, config Config) (*Port, error)
}

var registry = struct {
	sync.Mutex
	drivers map[string]Driver
}{drivers: map[string]Driver{}}

// Register makes a driver known to Open. Call it from the driver package's init
// function; it panics if the driver is incomplete or its name is taken.
func Register(d Driver) {
	registry.Lock()
	defer registry.Unlock()
	if _, taken := registry.drivers[d.Name]; taken || d.Name == "" || d.Open == nil {
		panic(fmt.Sprintf("ethdev: driver %q is incomplete or registered twice", d.Name))
	}
	registry.drivers[d.Name] = d
}

// Drivers returns the names of the linked drivers, sorted.
func Drivers() []string {
	registry.Lock()
	defer registry.Unlock()
	return slices.Sorted(maps.Keys(registry.drivers))
}

// driverOf finds the driver with the longest name that starts the device's.
func driverOf(device string) (best Driver, found bool) {
	device = strings.ToLower(device)
	if rest, old := strings.CutPrefix(device, "eth_"); old { // DPDK still accepts this prefix
		device = "net_" + rest
	}
	registry.Lock()
	defer registry.Unlock()
	for name, d := range registry.drivers {
		if strings.HasPrefix(device, name) && len(name) > len(best.Name) {
			best, found = d, true
		}
	}
	return best, found
}

// Open opens a device given as DPDK's --vdev takes it, such as
// "net_memif0,role=server". Closing the runtime closes the port.
func Open(rt *eal.Runtime, device string, config Config) (*Port, error) {
	args, err := eal.ParseDeviceArgs(device)
	if err != nil {
		return nil, err
	}
	driver, found := driverOf(args.Name())
	if !found {
		return nil, usage.Mark(fmt.Errorf("%s: no such driver among those linked, %v: check the name, or import the driver's package (pmd/all has them all)", args.Name(), Drivers()))
	}
	return driver.Open(rt, args, config)
}

// OpenAll opens every device that the runtime's configuration names, in order.
// If there is none, or one fails, it returns an error and leaves none open.
func OpenAll(rt *eal.Runtime, config Config) ([]*Port, error) {
	var ports []*Port
	for _, device := range rt.Config().Devices {
		port, err := Open(rt, device, config)
		if err != nil {
			for _, opened := range ports {
				err = errors.Join(err, opened.Close())
			}
			return nil, err
		}
		ports = append(ports, port)
	}
	if ports == nil {
		return nil, errors.New("no port is named: add one, as in --vdev net_null0")
	}
	return ports, nil
}
