// Package vdpa lets a network adapter serve a virtual machine's virtio queues.
//
// A [Device] answers a vhost-user front end, such as QEMU, and hands its memory
// and rings to the adapter, which then moves every packet itself. Import a
// driver, such as pmd/vdpa/mlx5vdpa, and call [Open]. See docs/vdpa.md.
package vdpa

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/vhostuser"
	"github.com/gopmd/gopmd/internal/virtio"
)

// ErrClosed is the error of a Device that has been closed.
var ErrClosed = errors.New("the vDPA device is closed")

// Config says how a device meets its front end.
type Config struct {
	// Socket is the path of the vhost-user socket.
	Socket string
	// Client connects to Socket, instead of listening on it.
	Client bool
	// Queues is the most pairs of rings that the front end may use. The default is
	// all that the device has.
	Queues int
}

// Device serves one front end at a time, and awaits the next when that leaves.
// It needs no worker. Any goroutine may use it.
type Device struct {
	name, driver string
	handler      *handler

	mu         sync.Mutex // orders Open and Close
	attachment *eal.Attachment
	server     *vhostuser.Server
}

// Open starts serving with a device given as DPDK's -a takes it, such as
// "03:00.2,class=vdpa". Closing the runtime closes it.
func Open(rt *eal.Runtime, device string, config Config) (*Device, error) {
	driver, args, err := drivers.Find(rt, device)
	if err != nil {
		return nil, err
	}
	d := &Device{name: args.Name(), driver: driver.Name}
	if err := d.start(rt, driver, args, config); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) start(rt *eal.Runtime, driver Driver, args *eal.DeviceArgs, config Config) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// The name is taken first, so that a second Open leaves the hardware alone.
	if d.attachment, err = rt.Attach(d.name+",class=vdpa", d); err != nil {
		return err
	}
	backend, err := driver.Open(rt, args)
	if err != nil {
		return err
	}
	d.handler = &handler{backend: backend, log: rt.Logger("pmd.vdpa").With().Str("device", d.name).Logger()}
	limit := min(backend.MaxQueues(), vhostuser.MaxRings/2)
	pairs := cmp.Or(config.Queues, limit)
	if pairs < 1 || pairs > limit {
		return fmt.Errorf("%s: %d queues: use 1 to %d", d.name, pairs, limit)
	}
	d.handler.rings = make([]vhostuser.Ring, 2*pairs)
	d.server, err = vhostuser.Serve(vhostuser.Config{
		Path: config.Socket, Client: config.Client, Pairs: pairs, Features: virtio.Features(backend.Features()) &^ virtio.RingPacked,
	}, d.handler)
	return err
}

// Name returns the device's name, without its keys.
func (d *Device) Name() string { return d.name }

// Driver returns the driver's name.
func (d *Device) Driver() string { return d.driver }

// Err is nil while the first pair of rings runs, and else says why it does not.
func (d *Device) Err() error {
	d.handler.mu.Lock()
	defer d.handler.mu.Unlock()
	return d.handler.down
}

// Counters asks the hardware for each ring's totals since Open. The guest
// receives on even rings and sends on odd ones.
func (d *Device) Counters() ([]Counters, error) {
	h := d.handler
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.backend == nil {
		return nil, ErrClosed
	}
	all := make([]Counters, len(h.rings))
	for i := range all {
		var err error
		if all[i], err = h.backend.Counters(i); err != nil {
			return nil, fmt.Errorf("%s: counters of ring %d: %w", d.name, i, err)
		}
	}
	return all, nil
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
