// Package mlx5vdpa is the vdpa_mlx5 driver, for ConnectX-6 and later and for
// BlueField. A device is named by its PCI address. Its one key is host_notifier, as
// in [Options].
//
// It has run against a model only. docs/vdpa.md lists what is unconfirmed.
package mlx5vdpa

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/netdev"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/vdpa"
)

const driverName = "vdpa_mlx5"

// Options describes a device.
type Options struct {
	Address string // such as "03:00.2"
	// HostNotifier lets the guest ring the adapter's doorbell itself. It needs mlx5_core.
	// The front end then gets the function's descriptor, so it must be trusted.
	HostNotifier bool

	_ [0]func() // not comparable, so that it can gain a list
}

func init() { vdpa.Register(vdpa.Driver{Name: driverName, PCI: mlx5.IDs(), Open: openNamed}) }

func openNamed(rt *eal.Runtime, args *eal.DeviceArgs, config vdpa.Config) (*vdpa.Device, error) {
	o := Options{Address: args.Name()}
	args.Bool("host_notifier", &o.HostNotifier)
	if err := args.Err(); err != nil {
		return nil, err
	}
	return Open(rt, o, config)
}

// Open starts serving with a PCI function. If that cannot emulate virtio, the
// error wraps [errors.ErrUnsupported].
func Open(rt *eal.Runtime, o Options, config vdpa.Config) (*vdpa.Device, error) {
	address, err := pci.ParseName(o.Address)
	if err != nil {
		return nil, err
	}
	return vdpa.NewDevice(rt, driverName, address.String(), config, func(s vdpa.Setup) (vdpa.Backend, error) {
		return newDevice(rt, s.Name, o)
	})
}

var _ interface {
	vdpa.DirtyLogger
	vdpa.RingCounter
	vdpa.HostNotifier
} = (*device)(nil)

// device is a vdpa.Backend.
type device struct {
	adapter     *mlx5.Device
	caps        *mlx5.VirtioCaps
	uar         *mlx5.UAR
	doorbell    *mlx5.VAR
	notifier    vhostuser.Notifier // its FD is negative unless the doorbell is shared
	domain, tis mlx5.Object
	nullKey     uint32
	parts       mlx5.Closers

	memory   guestMemory
	log      *mlx5.Key
	steering steering
	queues   []*queue         // by index; nil unless running
	totals   []vdpa.RingStats // of the runs that have ended
	ownMTU   int              // the port's, if a guest's has replaced it
}

func newDevice(rt *eal.Runtime, address string, o Options) (_ *device, err error) {
	adapter, err := mlx5.Open(rt, address, mlx5.ClassVDPA)
	if err != nil {
		return nil, err
	}
	d := &device{adapter: adapter, caps: adapter.Caps().Virtio, parts: mlx5.Closers{adapter}}
	defer d.parts.CloseIfFailed(&err)
	if err := d.prepare(); err != nil {
		return nil, err
	}
	if d.notifier.FD = -1; o.HostNotifier {
		if d.notifier.FD, d.notifier.Offset, err = d.doorbell.File(); err != nil {
			return nil, fmt.Errorf("host_notifier: %w", err)
		}
	}
	return d, nil
}

func (d *device) Doorbell() (fd int, offset uint64) { return d.notifier.FD, d.notifier.Offset }

func (d *device) prepare() (err error) {
	if d.caps == nil || !d.caps.Split || d.caps.MaxQueues < 2 {
		return fmt.Errorf("virtio emulation: %w by this function; use a ConnectX-6 or later, or a BlueField", errors.ErrUnsupported)
	}
	d.queues, d.totals = make([]*queue, 2*d.maxQueues()), make([]vdpa.RingStats, 2*d.maxQueues())
	roce, err := d.adapter.WithoutRoCE()
	if err != nil {
		return err
	}
	d.parts.Push(roce)
	if d.nullKey, err = d.adapter.NullKey(); err != nil {
		return err
	}
	if d.uar, err = d.adapter.NewUAR(); err != nil {
		return err
	}
	d.parts.Push(d.uar)
	if d.doorbell, err = d.adapter.NewVAR(); err != nil {
		return err
	}
	d.parts.Push(d.doorbell)
	if d.domain, err = d.adapter.NewTransportDomain(); err != nil {
		return err
	}
	d.parts.Push(d.domain)
	in := prm.CreateTISIn.Command(prm.OpCreateTIS, 0)
	prm.TiscTransportDomain.Set(prm.CreateTISContext.In(in), d.domain.Number())
	if d.tis, err = d.create(&d.parts, in); err != nil {
		return err
	}
	// Linux keeps the port down until somebody asks, and owns its MTU.
	if err := d.adapter.ControlNetdev(netdev.Open); err != nil {
		return err
	}
	return d.adapter.Port().SetUp(true)
}

// create makes an object that parts then owns.
func (d *device) create(parts *mlx5.Closers, in []byte) (mlx5.Object, error) {
	object, err := d.adapter.Create(in, nil)
	if err == nil {
		parts.Push(object)
	}
	return object, err
}

func (d *device) Capabilities() vdpa.Capabilities {
	features := virtio.AnyLayout | virtio.OrderPlatform | virtio.NetMultiQueue | virtio.NetGuestAnnounce | virtio.NetMTU
	for feature, offered := range map[virtio.Features]bool{
		virtio.Version1: d.caps.Version1, virtio.NetChecksum: d.caps.TxChecksum, virtio.NetGuestChecksum: d.caps.RxChecksum,
		virtio.NetHostTSO4: d.caps.TSOv4 && d.caps.TxChecksum, virtio.NetHostTSO6: d.caps.TSOv6 && d.caps.TxChecksum,
	} {
		if offered {
			features |= feature
		}
	}
	return vdpa.Capabilities{Features: uint64(features), MaxQueues: d.maxQueues()}
}

func (d *device) maxQueues() int { return min(d.caps.MaxQueues, vhostuser.MaxRings) / 2 }

// admitMTU raises the port's MTU to the guest's, until Close.
func (d *device) admitMTU(mtu int) error {
	if mtu == 0 {
		return nil
	}
	current, largest, err := d.adapter.Port().MTU()
	switch {
	case err != nil || mtu <= current:
		return err
	case mtu > largest:
		return fmt.Errorf("the guest's MTU is %d: give it %d at most", mtu, largest)
	case d.ownMTU == 0:
		d.ownMTU = current
		d.parts.Push(mlx5.CloserFunc(func() error { return d.adapter.Port().SetMTU(d.ownMTU) }))
	}
	return d.adapter.Port().SetMTU(mtu)
}

func (d *device) Close() error { return d.parts.Close() }
