// Package e1000 drives Intel's gigabit adapters with copper ports. It registers three
// drivers: net_e1000_igb for the 82576, I350, I210 and I211, net_e1000_igb_vf for the
// virtual functions of the first two, and net_e1000_em for the 82574.
//
// A device is named by its PCI address. The key vlan=ID, which may be repeated, adds to the
// VLANs of the port's filter. docs/e1000.md says what each chip can do, and what has been tested.
package e1000

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
)

type family int

const (
	family82574 family = iota
	family82576
	familyI350
	familyI210
	familyVirtual
)

// A chip is what a PCI id stands for. The figures are from Linux's igb, igbvf and e1000e.
type chip struct {
	name      string
	driver    string
	family    family
	queues    int
	addresses int // entries of the receive address table
	maxMTU    int
	phy       []phyEdit
}

const (
	driverEM  = "net_e1000_em"
	driverIGB = "net_e1000_igb"
	driverVF  = "net_e1000_igb_vf"

	vendorIntel = 0x8086
	virtualI350 = 0x1520
)

var (
	chip82574 = chip{"82574", driverEM, family82574, 2, 15, 9208, phy82574}
	chip82576 = chip{"82576", driverIGB, family82576, 16, 24, 9216, phy82576}
	chipI210  = chip{"I210", driverIGB, familyI210, 4, 16, 9216, phyI210}
	// Linux's PF driver delivers only to a virtual function's first queue.
	chipVirtual = chip{"virtual function", driverVF, familyVirtual, 1, 0, 9216, nil}

	chips = map[uint16]chip{
		0x10d3: chip82574, 0x10f6: chip82574,
		0x10c9: chip82576, 0x10e8: chip82576, 0x150a: chip82576, 0x1526: chip82576,
		0x1521: {"I350", driverIGB, familyI350, 8, 32, 9216, phyI350},
		0x1533: chipI210, 0x157b: chipI210,
		0x1539: {"I211", driverIGB, familyI210, 2, 16, 9216, phyI210},
		0x10ca: chipVirtual, virtualI350: chipVirtual,
	}
)

func init() {
	for _, name := range []string{driverEM, driverIGB, driverVF} {
		functions := functionsOf(name)
		ethdev.Register(ethdev.Driver{Name: name, PCI: functions.IDs, Needs: intel.Needs, Limits: functions.Limits, Open: openArgs})
	}
}

func functionsOf(driver string) kit.PCI {
	functions := kit.PCI{ReadLimits: func(function *vfio.Device, limits *ethdev.Limits) error {
		limits.MaxQueues, limits.MinDepth, limits.MaxDepth = chips[function.Info().ID.Device].queues, intel.MinDepth, intel.MaxDepth
		return nil
	}}
	for _, id := range slices.Sorted(maps.Keys(chips)) {
		if chips[id].driver == driver {
			functions.IDs = append(functions.IDs, pci.ID{Vendor: vendorIntel, Device: id})
		}
	}
	return functions
}

// Options says which adapter to open.
type Options struct {
	Address string // on PCI, such as "03:00.0"
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	// A virtual function gets tagged frames only from the VLANs that its filter lists.
	for _, text := range args.Strings("vlan") {
		id, err := strconv.ParseUint(text, 10, 12)
		if err != nil {
			return nil, fmt.Errorf("%s: vlan=%.20q: give one id from 0 to 4095, and repeat the key for more", args.Name(), text)
		}
		f := *cmp.Or(config.Filter, &ethdev.Filter{AllMulticast: true})
		f.VLANs, config.Filter = append(slices.Clip(f.VLANs), uint16(id)), &f
	}
	if err := args.Err(); err != nil {
		return nil, err
	}
	return Open(rt, Options{Address: args.Name()}, config)
}

// Open opens a port, with the driver that suits the adapter.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	found, err := rt.LookupPCI(o.Address)
	if err != nil {
		return nil, fmt.Errorf("e1000: %w", err)
	}
	c, known := chips[found.ID.Device]
	if !known || found.ID.Vendor != vendorIntel {
		return nil, fmt.Errorf("e1000: %s has PCI id %v, and is not an 82574, 82576, I350, I210 or I211 with a copper port: "+
			"leave it to Linux, and use net_af_xdp", o.Address, found.ID)
	}
	return ethdev.NewPort(rt, c.driver, o.Address, config, func(setup ethdev.Setup) (ethdev.Backend, error) {
		if setup.Queues > c.queues {
			return nil, fmt.Errorf("%d queues: the %s has at most %d", setup.Queues, c.name, c.queues)
		}
		function, err := functionsOf(c.driver).Open(rt, o.Address, setup)
		if err != nil {
			return nil, err
		}
		d := &device{chip: c, function: function, setup: setup, filter: ethdev.Filter{AllMulticast: true}}
		if c.family == familyVirtual {
			v := &virtual{device: d}
			return kit.Start(v, func() error { return v.open(rt) })
		}
		p := &physical{device: d}
		return kit.Start(p, func() error { return p.open(rt) })
	})
}
