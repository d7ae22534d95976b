package toynic

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

type device struct {
	kit.Settings // provides Info, SetMAC and SetMTU
	function     *vfio.Device
	rings        *kit.Rings
	mbps         int
	rx           receiver
	tx           sender
}

func (d *device) open(rt *eal.Runtime, s ethdev.Setup) error {
	info, size := ethdev.Info{MTU: 1500, MaxMTU: s.Pool.DataRoom() - ethdev.FrameOverhead}, depth(s.Config)
	switch {
	case s.Queues > 1:
		return fmt.Errorf("%d queues: the device has one each way", s.Queues)
	case size < minDepth || size > maxDepth:
		return fmt.Errorf("%d descriptors: choose %d to %d", size, minDepth, maxDepth)
	case info.MaxMTU < info.MTU:
		return fmt.Errorf("a frame must fit one buffer: give the pool a DataRoom of at least %d", info.MaxFrame())
	}
	d.Settings = kit.NewSettings(info)
	bar, err := d.function.BAR(0)
	if err != nil {
		return err
	}
	if d.rings, err = kit.NewRings(rt.Memory(), 2, false, size*descSize); err != nil {
		return err
	}
	if err := errors.Join(d.rx.open(bar, rxBlock, d.rings, 0, size), d.tx.open(bar, txBlock, d.rings, 1, size)); err != nil {
		return err
	}
	d.tx.Slots, d.tx.pool = kit.NewSlots(size), s.Pool
	d.rx.RxSlots = kit.NewRxSlots(s, size, 1, d.rx.offer)
	if err := d.rx.Prime(); err != nil {
		return err
	}
	d.rx.publish(d.rx.Next)
	return d.function.SetBusMaster(true)
}

func (d *device) Link() ethdev.Link            { return ethdev.Link{Up: true, Mbps: d.mbps} }
func (d *device) Receiver(int) ethdev.Receiver { return &d.rx }
func (d *device) Sender(int) ethdev.Sender     { return &d.tx }

// Stop leaves the doorbells mapped: a queue may be about to ring one.
func (d *device) Stop() error { return d.function.SetBusMaster(false) }

// Close ends DMA before it frees what the device could reach.
func (d *device) Close() error {
	err := d.function.Close()
	d.rx.Empty()
	d.tx.Retire(d.tx.Held(), mbuf.Free)
	if d.rings != nil {
		err = errors.Join(err, d.rings.Free())
	}
	return err
}

var _ ethdev.MTUSetter = (*device)(nil) // or a misspelt method would go unnoticed
