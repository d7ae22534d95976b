// Package vmxnet3 is net_vmxnet3, the driver of VMware's paravirtual adapter. It takes
// a PCI device that is bound to vfio-pci or to a uio driver, and has no keys.
//
// It has up to 8 queues each way with RSS, checksum, TCP segmentation and VLAN offloads,
// and an MTU of up to 9000. It uses no interrupts. Whatever the device writes is checked:
// one that breaks a ring takes the link down, with the reason in [ethdev.Link].
//
// The device has no public manual. Comments cite Linux 6.12's drivers/net/vmxnet3.
// See docs/vmxnet3.md for what has been tested.
package vmxnet3

import (
	"cmp"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	driverName                       = "net_vmxnet3"
	maxQueues                        = 8 // VMXNET3_DEVICE_DEFAULT_RX_QUEUES and its twin for sending
	minDepth, defaultDepth, maxDepth = 64, 512, 4096
)

var functions = kit.PCI{IDs: []pci.ID{{Vendor: 0x15ad, Device: 0x07b0}}, ReadLimits: func(_ *vfio.Device, limits *ethdev.Limits) error {
	limits.MaxQueues, limits.MinDepth, limits.MaxDepth = maxQueues, minDepth, maxDepth
	return nil
}}

// Options describes a port.
type Options struct {
	// Address, such as "0000:0b:00.0", is also the port's name.
	Address string
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, PCI: functions.IDs, Needs: needs, Limits: functions.Limits, Open: openArgs})
}

func needs(_ *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	return ethdev.Needs{RingBuffers: 3 * cmp.Or(config.Depth, defaultDepth)} // a receive queue has two rings
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	if err := args.Err(); err != nil {
		return nil, err
	}
	return Open(rt, Options{Address: args.Name()}, config)
}

// Open opens a port. The pool must be in the runtime's memory.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverName, o.Address, config, func(setup ethdev.Setup) (ethdev.Backend, error) {
		function, err := functions.Open(rt, o.Address, setup)
		if err != nil {
			return nil, err
		}
		d := &device{function: function, setup: setup}
		return kit.Start(d, func() error { return d.open(rt) })
	})
}
