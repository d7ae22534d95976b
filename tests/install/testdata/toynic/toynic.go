// Package toynic drives an imaginary PCI adapter, with gopmd's public API alone.
package toynic

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
)

const driverName = "net_toy"

// Options describes a port.
type Options struct {
	Address string // such as "0000:03:00.0"
	Mbps    int    // the speed to report
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, PCI: []pci.ID{deviceID}, Open: openArgs})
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
		return openDevice(rt, o, s)
	})
}
