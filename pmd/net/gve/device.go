package gve

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	blockStride  = 64 // of the array in which the device says where each block's doorbell is
	statusPeriod = 250 * time.Millisecond
)

// device is the Backend.
type device struct {
	*control
	kit.LinkState
	function *vfio.Device
	memory   *hugepage.Memory
	setup    ethdev.Setup

	described description
	info      ethdev.Info
	rss       ethdev.RSS
	mbps      int

	allocated    []*hugepage.Block
	counters     area // of the descriptors that GQI's transmit queues have finished
	blockIndices area
	report       area // the device's statistics
	doorbells    barrier.Region
	vectors      []*vfio.Interrupt // all of them, or none
	kinds        *packetKinds      // for DQO

	receivers []ethdev.Receiver
	senders   []ethdev.Sender
	emptiers  []func() // free the buffers that the queues hold

	stopWatching context.CancelFunc
	watching     sync.WaitGroup
}

var (
	_ ethdev.MTUSetter     = (*device)(nil)
	_ ethdev.RSSSetter     = (*device)(nil)
	_ ethdev.CounterReader = (*device)(nil)
	_ ethdev.DropCounter   = (*device)(nil)
)

// open follows gve_init_priv and gve_open in gve_main.c.
func (d *device) open() (err error) {
	if d.setup.RxQueues > d.maxRx || d.setup.TxQueues > d.maxTx {
		return fmt.Errorf("%d receive and %d transmit queues: the device has %d and %d", d.setup.RxQueues, d.setup.TxQueues, d.maxRx, d.maxTx)
	}
	if err := d.reset(); err != nil {
		return err
	}
	if err := errors.Join(d.alloc(&d.commands, pageSize), d.alloc(&d.scratch, 8*maxListPages)); err != nil {
		return err
	}
	if d.vectors, err = kit.Enable(d.function, d.blocks+1); err != nil {
		return err
	} else if len(d.vectors) <= d.blocks {
		d.vectors = nil
	}
	d.startAdmin()
	if d.described, err = d.describe(d.setup.Depth); err != nil {
		return err
	}
	d.info = ethdev.Info{MAC: d.described.mac, MTU: d.described.mtu, MaxMTU: d.described.mtu, Offloads: mbuf.OffloadChecksum | mbuf.OffloadSegmentation}
	for _, step := range []func() error{d.configure, d.createQueues, d.startRSS, d.startReport, d.readSpeed, d.checkStatus} {
		if err := step(); err != nil {
			return err
		}
	}
	var ctx context.Context
	ctx, d.stopWatching = context.WithCancel(context.Background())
	d.watching.Go(func() {
		if err := kit.Watch(ctx, d.vectors[min(d.blocks, len(d.vectors)):], statusPeriod, d.checkStatus); err != nil {
			d.Fail(err, &d.setup)
		}
	})
	return nil
}

// allocBlock returns zeroed pages that last until Close.
func (d *device) allocBlock(size int) (*hugepage.Block, error) {
	block, err := d.memory.Alloc((max(size, 1)+pageSize-1)&^(pageSize-1), hugepage.Options{Align: pageSize})
	if err == nil {
		d.allocated = append(d.allocated, block)
	}
	return block, err
}

// alloc is for sizes that fit a hugepage.
func (d *device) alloc(a *area, size int) error {
	block, err := d.allocBlock(size)
	if err == nil {
		*a = area{block.Bytes()[:size], block.IOVA(0)}
	}
	return err
}

// configure chooses the format, and maps the doorbells, whose byte order is the format's.
func (d *device) configure() error {
	bar, err := d.function.BAR(doorbellBAR)
	if err != nil {
		return err
	}
	var order binary.ByteOrder = be
	if d.described.format == formatDQO {
		order = le
	}
	if d.doorbells, err = bar.Map(0, bar.Len(), order); err != nil {
		return err
	}
	if err := errors.Join(d.alloc(&d.counters, 4*d.described.counters), d.alloc(&d.blockIndices, blockStride*d.blocks)); err != nil {
		return err
	}
	const firstVector = 0
	return d.run("configuring the device", opConfigureResources, fields{}.u64(d.counters.iova).u64(d.blockIndices.iova).
		u32(d.described.counters).u32(d.blocks).u32(blockStride).u32(firstVector).u8(d.described.format))
}

func (d *device) createQueues() error {
	prepare, newSender, newReceiver := d.checkPages, d.newGQISender, d.newGQIReceiver
	if d.described.format == formatDQO {
		prepare, newSender, newReceiver = d.readKinds, d.newDQOSender, d.newDQOReceiver
	}
	if err := prepare(); err != nil {
		return err
	}
	for id := range d.setup.TxQueues {
		s, err := newSender(id)
		if err != nil {
			return err
		}
		d.senders = append(d.senders, s)
	}
	for id := range d.setup.RxQueues {
		r, err := newReceiver(id)
		if err != nil {
			return err
		}
		d.receivers = append(d.receivers, r)
	}
	return nil
}

func (d *device) readSpeed() error {
	clear(d.scratch.bytes[:8])
	err := d.run("reading the link's speed", opReportLinkSpeed, fields{}.u64(d.scratch.iova))
	d.mbps = int(min(be.Uint64(d.scratch.bytes), math.MaxInt32))
	return optional(err)
}

// checkStatus records the link, and returns an error if the device is of no more use.
func (d *device) checkStatus() error {
	switch status := d.registers.Read32(regDeviceStatus); {
	case status == math.MaxUint32:
		return errGone
	case status&statusWantsReset != 0:
		return errors.New("the device asks to be reset: stop and start the port")
	case status&statusLinkUp == 0:
		d.Record(ethdev.Link{Reason: "the device reports no link"}, d.setup.Changed)
	default:
		d.Record(ethdev.Link{Up: true, Mbps: d.mbps}, d.setup.Changed)
	}
	return nil
}

func (d *device) Info() ethdev.Info                  { return d.info }
func (d *device) Receiver(queue int) ethdev.Receiver { return d.receivers[queue] }
func (d *device) Sender(queue int) ethdev.Sender     { return d.senders[queue] }

// SetMTU leaves it to ethdev, as Linux does to its stack: the device's MTU is the network's.
func (d *device) SetMTU(mtu int) error {
	d.info.MTU = mtu
	return nil
}

// Stop leaves the doorbells mapped: a queue may be about to ring one.
func (d *device) Stop() error {
	if d.stopWatching != nil {
		d.stopWatching()
		d.watching.Wait()
	}
	var err error
	if d.issued > 0 {
		if err = d.reset(); errors.Is(err, errGone) {
			return nil
		}
	}
	return errors.Join(err, d.function.SetBusMaster(false))
}

// Close ends DMA before it frees what the device could reach.
func (d *device) Close() error {
	err := d.function.Close()
	for _, empty := range d.emptiers {
		empty()
	}
	for _, block := range d.allocated {
		err = errors.Join(err, block.Free())
	}
	return err
}
