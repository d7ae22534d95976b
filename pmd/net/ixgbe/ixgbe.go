// Package ixgbe drives Intel's 82599 and X520 adapters with SFP+ cages (net_ixgbe), and
// their virtual functions (net_ixgbe_vf). A device is named by its PCI address:
//
//	-a 03:00.0
//	-a 03:00.0,speed=1000
//
// The key speed, 1000 or 10000, keeps a dual-rate module at one speed.
//
// Section numbers are those of the 82599 datasheet, as the ixy driver cites them. Other
// sources are functions of Linux's ixgbe and ixgbevf. The rings are in pmd/common/intel.
package ixgbe

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	driverName   = "net_ixgbe"
	driverNameVF = "net_ixgbe_vf"
	vendor       = 0x8086

	maxQueues = 16 // that RSS can spread over
	gigabit   = 1000
	tenGig    = 10000
)

// The 82599s whose medium is an SFP+ cage (ixgbe_get_media_type_82599).
var functions = kit.PCI{
	IDs: []pci.ID{{Vendor: vendor, Device: 0x10fb}, {Vendor: vendor, Device: 0x1507}, {Vendor: vendor, Device: 0x1529},
		{Vendor: vendor, Device: 0x154a}, {Vendor: vendor, Device: 0x154d}, {Vendor: vendor, Device: 0x1557}},
	ReadLimits: func(_ *vfio.Device, limits *ethdev.Limits) error {
		limits.MaxQueues, limits.MinDepth, limits.MaxDepth = maxQueues, intel.MinDepth, intel.MaxDepth
		return nil
	},
}

var virtualFunctions = kit.PCI{IDs: []pci.ID{{Vendor: vendor, Device: 0x10ed}}, ReadLimits: readVFLimits}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, PCI: functions.IDs, Needs: intel.Needs, Limits: functions.Limits, Open: openArgs})
	ethdev.Register(ethdev.Driver{Name: driverNameVF, PCI: virtualFunctions.IDs, Needs: intel.Needs, Limits: virtualFunctions.Limits,
		Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
			if err := args.Err(); err != nil {
				return nil, err
			}
			return OpenVF(rt, args.Name(), config)
		}})
}

// Options describe a physical function.
type Options struct {
	Address string // on PCI
	// Mbps is 1000 or 10000. Zero takes the highest speed at which the module finds a link.
	Mbps int

	_ [0]func() // not comparable, so that it can gain a list
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	o := Options{Address: args.Name()}
	args.Int("speed", &o.Mbps, 0, tenGig)
	if err := args.Err(); err != nil {
		return nil, err
	}
	return Open(rt, o, config)
}

// Open opens a physical function. It needs no module: until there is one that works,
// the link is down and its Reason says why.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverName, o.Address, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		if o.Mbps != 0 && o.Mbps != gigabit && o.Mbps != tenGig {
			return nil, fmt.Errorf("a speed of %d Mbit/s: choose %d or %d", o.Mbps, gigabit, tenGig)
		}
		if s.Queues > maxQueues {
			return nil, fmt.Errorf("%d queues: the device has %d", s.Queues, maxQueues)
		}
		function, err := functions.Open(rt, o.Address, s)
		if err != nil {
			return nil, err
		}
		d := &device{adapter: adapter{function: function, setup: s}, onlyMbps: o.Mbps}
		return kit.Start(d, func() error { return d.open(rt) })
	})
}

// OpenVF opens the virtual function at a PCI address. The physical function's interface must be up.
func OpenVF(rt *eal.Runtime, address string, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverNameVF, address, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		if s.RxQueues&(s.RxQueues-1) != 0 {
			return nil, errors.New("a virtual function spreads packets over 1, 2 or 4 receive queues: choose one of those")
		}
		function, err := virtualFunctions.Open(rt, address, s)
		if err != nil {
			return nil, err
		}
		v := &virtual{adapter: adapter{function: function, setup: s}}
		return kit.Start(v, func() error { return v.open(rt) })
	})
}
