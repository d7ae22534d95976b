package ethdev

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/device/registry"
)

// Driver opens devices by name or by PCI address.
type Driver struct {
	// Name, such as "net_null", is how its devices' names start.
	Name string
	// PCI lists the devices that it drives, if any. For those, the name in args
	// is the full address, and the class key has been read.
	PCI []pci.ID
	// Open reads args, checks args.Err, and calls [NewPort].
	Open func(rt *eal.Runtime, args *eal.DeviceArgs, config Config) (*Port, error)
	// Needs reads the keys that bear on the pool, before the device is opened, and
	// leaves bad ones for Open to report. If it is nil, the device is taken to have
	// two rings a queue pair, each of Config.Depth buffers and at least 2048.
	Needs func(args *eal.DeviceArgs, config Config) Needs
	// Limits narrows limits, which starts as the widest that Config allows, to the
	// device's own. It may be nil. The device may or may not be open.
	Limits func(rt *eal.Runtime, args *eal.DeviceArgs, limits *Limits) error
	// Members is for a device that is built on other ports, and opens them itself. It
	// returns their names. [Devices] leaves them out, and the pool fits them too.
	Members func(args *eal.DeviceArgs) []string
}

// DPDK still accepts eth_ for net_.
var drivers = registry.Registry[Driver]{Class: "eth", Prefixes: []string{"net_", "eth_"}}

// Register makes a driver known to Open. Call it from the driver package's init
// function; it panics if the driver is incomplete or its name or an id is taken.
func Register(d Driver) {
	if d.Open == nil {
		panic(fmt.Sprintf("ethdev: driver %q is incomplete", d.Name))
	}
	drivers.Register(d.Name, d.PCI, d)
}

// Drivers returns the names of the linked drivers, sorted.
func Drivers() []string { return drivers.Names() }

// Open opens a device given as DPDK's --vdev or -a takes it, such as
// "net_memif0,role=server" or "03:00.0". Closing the runtime closes the port.
func Open(rt *eal.Runtime, device string, config Config) (*Port, error) {
	ports, err := openOnOnePool(rt, []string{device}, config)
	if err != nil {
		return nil, err
	}
	return ports[0], nil
}

func openOnOnePool(rt *eal.Runtime, devices []string, config Config) ([]*Port, error) {
	type found struct {
		Driver
		args *eal.DeviceArgs // each reader gets a copy, as reading marks keys as known
	}
	all := make([]found, len(devices))
	for i, device := range devices {
		var err error
		if all[i].Driver, all[i].args, err = drivers.Find(rt, device); err != nil {
			return nil, err
		}
	}
	needs := func(config Config) (each []Needs) {
		for i, f := range all {
			each = append(each, f.needs(new(*f.args), config).withMembers(rt, devices[i], config))
		}
		return each
	}
	return withPool(rt, purpose{devices: devices, needs: needs}, config, func(config Config) ([]*Port, error) {
		return registry.OpenAll(all, func(f found) (*Port, error) { return f.Open(rt, new(*f.args), config) })
	})
}

// Devices returns what the runtime's configuration names for this class, in order
// and as [Open] takes it: every device but those of other classes, such as one
// with class=crypto, and a bond's members. [Ports] returns what is open.
func Devices(rt *eal.Runtime) []string { return withoutMembers(rt, drivers.Devices(rt)) }

// OpenAll opens each of [Devices], on one pool. If there is none, or one fails,
// it returns an error and leaves none open.
func OpenAll(rt *eal.Runtime, config Config) ([]*Port, error) {
	devices := Devices(rt)
	if len(devices) == 0 {
		return nil, eal.UsageError(errors.New("no port is named: add one, as in --vdev net_null0"))
	}
	return openOnOnePool(rt, devices, config)
}
