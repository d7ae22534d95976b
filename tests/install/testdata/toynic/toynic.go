// Package toynic drives an imaginary PCI adapter, with gopmd's public packages alone.
package toynic

import (
	"cmp"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/kit"
)

const driverName = "net_toy"

// Options describes a port.
type Options struct {
	Address string // such as "0000:03:00.0"
	Mbps    int    // the speed to report
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, PCI: functions.IDs, Needs: needs, Limits: functions.Limits, Open: openArgs})
}

var functions = kit.PCI{IDs: []pci.ID{deviceID}, ReadLimits: func(_ *vfio.Device, limits *ethdev.Limits) error {
	limits.MaxQueues, limits.MinDepth, limits.MaxDepth = 1, minDepth, maxDepth
	return nil
}}

func depth(config ethdev.Config) int { return cmp.Or(config.Depth, 256) }

func needs(_ *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	return ethdev.Needs{RingBuffers: 2 * depth(config)} // a ring each way
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	o := Options{Address: args.Name()}
	args.Int("speed", &o.Mbps, 0, 100000)
	if err := args.Err(); err != nil { // a bad value, or a key that nobody asked for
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
		d := &device{function: function, mbps: o.Mbps}
		return kit.Start(d, func() error { return d.open(rt, s) })
	})
}
