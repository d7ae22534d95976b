// Package vhost is the net_vhost driver: the back end of a virtio-net device in
// a virtual machine or a container, over the vhost-user protocol. The port
// receives what the guest sends.
//
// It serves one front end at a time, such as QEMU or net_virtio_user. Either
// may start first, and either may be restarted. A guest that breaks the rules of
// its rings loses the link, with the reason in [ethdev.Link], until it resets
// its device; it cannot harm this process.
//
// The keys are DPDK's: iface, queues, client and tso. Its linear-buffer,
// ext-buffer and legacy-ol-flags are accepted and change nothing, and its
// iommu-support and postcopy-support must be 0. The key peer-user is not DPDK's.
package vhost

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
)

const driverName = "net_vhost"

// Options describes a vhost port. Only Socket is required.
type Options struct {
	Name string // of the port; made up if empty
	// Socket is a path, or an abstract name after "@".
	Socket string
	// Client connects to a socket that the front end listens on.
	Client bool
	// PeerUser (peer-user) may run the front end, beside this user and root: a
	// name, a number or "any".
	PeerUser string
	// Queues is how many pairs of queues the front end may set up, at most 128.
	// By default it is the number that the port has. If it is more, each receive
	// queue serves several of the guest's.
	Queues int
	// TSO lets TCP packets of up to 64 KiB pass uncut, both ways. Those from the
	// guest arrive chained, with a segment size.
	TSO bool
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, Needs: needs, Limits: readLimits, Open: openArgs})
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	o := Options{Name: args.Name()}
	var iommu, postcopy, ignored bool
	args.AllowOctal()
	args.Text("iface", &o.Socket)
	args.Int("queues", &o.Queues, 1, vhostuser.MaxRings/2)
	args.Bool("client", &o.Client)
	args.Text("peer-user", &o.PeerUser)
	args.Bool("tso", &o.TSO)
	args.Bool("iommu-support", &iommu)
	args.Bool("postcopy-support", &postcopy)
	for _, key := range []string{"linear-buffer", "ext-buffer", "legacy-ol-flags"} {
		args.Bool(key, &ignored)
	}
	switch err := args.Err(); {
	case err != nil:
		return nil, err
	case iommu:
		return nil, fmt.Errorf("%s: a guest's IOMMU is not supported: remove iommu-support, and iommu_platform from the guest's device", o.Name)
	case postcopy:
		return nil, fmt.Errorf("%s: live migration is not supported: remove postcopy-support", o.Name)
	}
	return Open(rt, o, config)
}

// Open opens a vhost port. Its link comes up once the guest's driver has
// started; see [ethdev.Port.WaitLink].
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverName, o.Name, config, func(setup ethdev.Setup) (ethdev.Backend, error) {
		o := o // a restart needs the default afresh
		o.Queues = cmp.Or(o.Queues, setup.Queues)
		switch {
		case o.Socket == "":
			return nil, errors.New("no socket is named: add iface=PATH, or set Options.Socket")
		case o.Queues < setup.Queues:
			return nil, fmt.Errorf("the port has %d queues, and queues=%d allows fewer: raise it, or leave it out", setup.Queues, o.Queues)
		}
		return newDevice(o, setup)
	})
}
