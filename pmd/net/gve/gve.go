// Package gve is net_gve, the driver for gVNIC, the network interface of Google Cloud's
// virtual machines.
//
// The device chooses between two queue formats. With GQI-QPL it reaches only pages
// that were registered with it, so the driver copies every frame. With DQO-RDA it reads
// and writes the pool's buffers. See docs/gve.md.
//
// Google publishes no datasheet. The sources cited here are Linux 6.12's, in
// drivers/net/ethernet/google/gve, unless they are said to be DPDK's.
package gve

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	driverName = "net_gve"

	minDepth, defaultDepth, maxDepth = 64, 1024, 4096
)

var functions = kit.PCI{IDs: []pci.ID{{Vendor: 0x1ae0, Device: 0x0042}}, ReadLimits: readLimits}

// Options describes a net_gve port.
type Options struct {
	// Address, such as "0000:00:04.0", is that of a device bound to vfio-pci or a uio
	// driver. It is also the port's name.
	Address string

	_ [0]func() // not comparable, so that it can gain a list
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, PCI: functions.IDs, Needs: needs, Limits: functions.Limits, Open: openArgs})
}

// needs cannot know the format, and so allows for DQO.
func needs(_ *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	return ethdev.Needs{RingBuffers: 2 * cmp.Or(config.Depth, defaultDepth)}
}

func readLimits(function *vfio.Device, limits *ethdev.Limits) error {
	c, err := findControl(function)
	if err != nil {
		return err
	}
	limits.MinDepth, limits.MaxDepth, limits.MaxQueues = minDepth, maxDepth, min(c.maxRx, c.maxTx)
	return nil
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	if err := args.Err(); err != nil {
		return nil, err
	}
	return Open(rt, Options{Address: args.Name()}, config)
}

// Open opens a gVNIC. The pool must be in the runtime's memory.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverName, o.Address, config, func(setup ethdev.Setup) (ethdev.Backend, error) {
		if setup.Depth = cmp.Or(setup.Depth, defaultDepth); setup.Depth < minDepth || setup.Depth > maxDepth {
			return nil, fmt.Errorf("%d descriptors: choose %d to %d", setup.Depth, minDepth, maxDepth)
		}
		function, err := functions.Open(rt, o.Address, setup)
		if err != nil {
			return nil, err
		}
		c, err := findControl(function)
		if err != nil {
			return nil, errors.Join(err, function.Close())
		}
		d := &device{control: c, function: function, memory: rt.Memory(), setup: setup}
		return kit.Start(d, d.open)
	})
}
