package toynic

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

type device struct {
	pci  *vfio.Device
	info ethdev.Info
	mbps int
	rx   receiver
	tx   sender
}

func openDevice(rt *eal.Runtime, o Options, s ethdev.Setup) (ethdev.Backend, error) {
	const mtu, overhead = 1500, 22 // an Ethernet header and two VLAN tags
	if s.Queues > 1 {
		return nil, fmt.Errorf("%d queues: the device has one each way", s.Queues)
	}
	if s.Pool.DataRoom() < mtu+overhead {
		return nil, fmt.Errorf("a frame must fit one buffer: give the pool a DataRoom of at least %d", mtu+overhead)
	}
	pci, err := vfio.Open(rt, o.Address)
	if err != nil {
		return nil, err
	}
	d := &device{pci: pci, mbps: o.Mbps, rx: receiver{port: s.Port}}
	d.info = ethdev.Info{MAC: packet.MAC{2, 0, 0, 0, 0, 1}, MTU: mtu, MaxMTU: s.Pool.DataRoom() - overhead}
	if err := d.start(rt, s); err != nil {
		return nil, errors.Join(err, d.Close()) // leave nothing behind
	}
	return d, nil
}

func (d *device) start(rt *eal.Runtime, s ethdev.Setup) error {
	bar, err := d.pci.BAR(0)
	if err != nil {
		return err
	}
	depth := cmp.Or(s.Depth, 256)
	if err := errors.Join(d.rx.open(rt, bar, rxBlock, depth), d.tx.open(rt, bar, txBlock, depth)); err != nil {
		return err
	}
	cache := s.Pool.NewCache()
	defer cache.Close()
	if !d.rx.refill(cache) {
		return fmt.Errorf("the pool cannot fill a ring of %d: enlarge it, or lower Depth", depth)
	}
	return d.pci.SetBusMaster(true)
}

func (d *device) Info() ethdev.Info            { return d.info }
func (d *device) Link() ethdev.Link            { return ethdev.Link{Up: true, Mbps: d.mbps} }
func (d *device) Receiver(int) ethdev.Receiver { return &d.rx }
func (d *device) Sender(int) ethdev.Sender     { return &d.tx }

// Stop leaves the doorbells mapped: a queue may be about to ring one.
func (d *device) Stop() error { return d.pci.SetBusMaster(false) }

// Close ends DMA before it frees what the device could reach.
func (d *device) Close() error { return errors.Join(d.pci.Close(), d.rx.free(), d.tx.free()) }

var _ ethdev.MTUSetter = (*device)(nil) // or a misspelt method would go unnoticed

func (d *device) SetMTU(mtu int) error {
	d.info.MTU = mtu
	return nil
}
