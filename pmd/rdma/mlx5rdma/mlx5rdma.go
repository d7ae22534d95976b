// Package mlx5rdma is the rdma_mlx5 driver: reliable connections over RoCEv2 on
// ConnectX and BlueField adapters, with masked atomics where firmware offers them.
// It has run only against the model in package sim, never on an adapter.
//
// A device is named by its PCI address, with the keys next_hop, arp and
// emulate_masked, as in [Options]. See docs/rdma-mlx5.md.
package mlx5rdma

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/rdma"
)

const driverName = "rdma_mlx5"

// Options describes a device. Only Address is needed.
type Options struct {
	Address string // such as "03:00.0"
	// NextHop, unless zero, gets the frames for every peer, as a router does.
	NextHop packet.MAC
	// NoARP (arp=0) leaves the port's ARP frames to the application's Ethernet
	// driver. Over VFIO, the two cannot share a function without it.
	NoARP bool
	// EmulateMasked runs masked atomics as loops of compare-swaps, even between
	// two adapters that have them.
	EmulateMasked bool

	_ [0]func() // not comparable, so that it can gain a list
}

func init() {
	rdma.Register(rdma.Driver{Name: driverName, PCI: mlx5.IDs(), Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config rdma.Config) (*rdma.Device, error) {
		o, arp := Options{Address: args.Name()}, true
		args.Unmarshal("next_hop", &o.NextHop)
		args.Bool("arp", &arp)
		args.Bool("emulate_masked", &o.EmulateMasked)
		if err := args.Err(); err != nil {
			return nil, err
		}
		o.NoARP = !arp
		return Open(rt, o, config)
	}})
}

// Open opens a PCI function, which other classes may have open too. Over VFIO,
// config.Addr is the IPv4 address that it takes: by default a link-local one.
func Open(rt *eal.Runtime, o Options, config rdma.Config) (*rdma.Device, error) {
	address, err := pci.ParseName(o.Address)
	if err != nil {
		return nil, err
	}
	o.Address = address.String()
	return rdma.NewDevice(rt, driverName, o.Address, config, func(s rdma.Setup) (rdma.Backend, error) {
		return newDevice(rt, o, s.Addr.Unmap())
	})
}
