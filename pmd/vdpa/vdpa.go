// Package vdpa lets a network adapter serve a virtual machine's virtio queues.
//
// A [Device] answers a vhost-user front end, such as QEMU, and hands its memory
// and rings to the adapter, which then moves every packet itself. A program links a
// driver by importing its package, such as pmd/vdpa/mlx5vdpa, and opens a device
// either by name, with [Open], or through the driver's own typed Open function.
// See docs/vdpa.md.
//
// Drivers implement [Backend], call [NewDevice], and announce themselves with
// [Register]; applications need none of those.
package vdpa

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/device/lease"
	"github.com/gopmd/gopmd/internal/device/registry"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
)

// ErrClosed is wrapped by the errors of a closed device.
var ErrClosed = errors.New("the device is closed")

// Config says how a device meets its front end.
type Config struct {
	// Socket is the path of the vhost-user socket.
	Socket string
	// Client connects to Socket, instead of listening on it.
	Client bool
	// PeerUser may run the front end, beside this user and root: a name, a number or "any".
	PeerUser string
	// Queues is the most pairs of rings that the front end may use. The default is
	// all that the device has.
	Queues int

	_ [0]func() // not comparable, so that it can gain a list
}

// Capabilities are what a device can do.
type Capabilities struct {
	// Features are the virtio and vhost feature bits. The Device itself decides on
	// VHOST_F_LOG_ALL, and withholds VIRTIO_F_RING_PACKED.
	Features  uint64 `json:"features"`
	MaxQueues int    `json:"max_queues"` // pairs of rings

	_ [0]func() // not comparable, so that it can gain a list
}

// Device serves one front end at a time, and awaits the next when that leaves.
// It needs no worker. Any goroutine may use it.
type Device struct {
	name, driver string
	capabilities Capabilities
	handler      *handler
	zero         []Stats // by queue, at the last reset; guarded by handler.mu

	mu         sync.Mutex // orders Open and Close
	attachment *eal.Attachment
	server     *vhostuser.Server
}

// NewDevice calls open, wraps the backend in a Device and starts serving. It is how
// a driver's typed constructor ends.
//
// If open fails it must leave nothing behind. Its error gains the device's name.
func NewDevice(rt *eal.Runtime, driver, name string, config Config, open func(Setup) (Backend, error)) (*Device, error) {
	d := &Device{name: name, driver: driver}
	if err := d.start(rt, config, open); err != nil {
		return nil, errors.Join(registry.Named(name, err), d.Close())
	}
	return d, nil
}

func (d *Device) start(rt *eal.Runtime, config Config, open func(Setup) (Backend, error)) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// The name is taken first, so that a second Open leaves the hardware alone.
	if d.attachment, err = rt.Attach(d.name+",class=vdpa", d); err != nil {
		return err
	}
	log := rt.Logger(lease.Component(d.driver)).With().Str("device", d.name).Logger()
	backend, err := open(Setup{Config: config, Name: d.name, Log: log})
	if err != nil {
		return err
	}
	d.handler = &handler{backend: backend, log: log}
	capabilities := backend.Capabilities()
	features := virtio.Features(capabilities.Features) &^ (virtio.RingPacked | vhostuser.FeatureLogAll)
	if d.handler.dirty, _ = backend.(DirtyLogger); d.handler.dirty != nil {
		features |= vhostuser.FeatureLogAll
	}
	limit := min(capabilities.MaxQueues, vhostuser.MaxRings/2)
	pairs := cmp.Or(config.Queues, limit)
	if pairs < 1 || pairs > limit {
		return fmt.Errorf("%d queues: use 1 to %d", pairs, limit)
	}
	d.capabilities = Capabilities{Features: uint64(features), MaxQueues: limit}
	d.handler.rings, d.zero = make([]vhostuser.Ring, 2*pairs), make([]Stats, pairs)
	served := vhostuser.Config{Path: config.Socket, Client: config.Client, PeerUser: config.PeerUser, Pairs: pairs, Features: features}
	if notifier, ok := backend.(HostNotifier); ok {
		if fd, offset := notifier.Doorbell(); fd >= 0 {
			served.Notifier = &vhostuser.Notifier{FD: fd, Offset: offset}
		}
	}
	d.server, err = vhostuser.Serve(served, d.handler)
	return err
}

// Name returns the device's name, such as "0000:03:00.2".
func (d *Device) Name() string { return d.name }

// Driver returns its driver's name, such as "vdpa_mlx5".
func (d *Device) Driver() string { return d.driver }

// Capabilities returns what the device offers.
func (d *Device) Capabilities() Capabilities { return d.capabilities }

// QueueCount returns how many pairs of rings the front end may use.
func (d *Device) QueueCount() int { return len(d.zero) }

// Err is nil while the first pair of rings runs, and else says why it does not.
func (d *Device) Err() error {
	d.handler.mu.Lock()
	defer d.handler.mu.Unlock()
	return d.handler.down
}

// Close stops the rings, lets go of the front end and removes the socket. A
// second call does nothing.
func (d *Device) Close() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.attachment == nil {
		return nil
	}
	if d.server != nil {
		err = d.server.Close()
	}
	if d.handler != nil {
		err = errors.Join(err, d.handler.close())
	}
	d.attachment.Detach()
	d.attachment = nil
	return err
}
