// Package iavf is net_iavf, the driver of the virtual functions of Intel's 700 and 800 series.
//
// It has up to 16 queues with RSS, finishes TCP and UDP checksums, cuts TCP, and inserts
// VLAN tags. Frames longer than a buffer arrive chained. When the driver of the physical
// function (the PF) resets the device, the port recovers by itself. See docs/iavf.md.
//
// The only key is vlan_strip, as in [Options].
package iavf

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	driverName = "net_iavf"
	maxQueues  = 16
	// adaptiveVF is the id of the 800 series. The others are of the 700 series.
	adaptiveVF = 0x1889
)

// Options describes a port.
type Options struct {
	Address string // on PCI
	// StripVLAN (vlan_strip) moves a received frame's 802.1Q tag to its buffer's VLAN.
	StripVLAN bool

	_ [0]func() // not comparable, so that it can gain a list
}

var functions = kit.PCI{
	IDs: []pci.ID{{Vendor: 0x8086, Device: adaptiveVF}, {Vendor: 0x8086, Device: 0x154c}, {Vendor: 0x8086, Device: 0x1571}, {Vendor: 0x8086, Device: 0x37cd}},
	// The only way to learn whether the PF can spare that many queues is to take them.
	ReadLimits: func(_ *vfio.Device, limits *ethdev.Limits) error {
		limits.MaxQueues, limits.MinDepth, limits.MaxDepth = maxQueues, intel.MinDepth, intel.MaxDepth
		return nil
	},
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, PCI: functions.IDs, Needs: intel.Needs, Limits: functions.Limits, Open: openArgs})
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	o := Options{Address: args.Name()}
	args.Bool("vlan_strip", &o.StripVLAN)
	if err := args.Err(); err != nil {
		return nil, err
	}
	return Open(rt, o, config)
}

// Open opens a port.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverName, o.Address, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		function, err := functions.Open(rt, o.Address, s)
		if err != nil {
			return nil, err
		}
		d := &device{setup: s, function: function, stripVLAN: o.StripVLAN}
		return kit.Start(d, func() error { return d.open(rt) })
	})
}
