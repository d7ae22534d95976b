package ena

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	minMTU, defaultMTU = 128, 1500
	// minBuffer is DPDK's ENA_RX_BUF_MIN_SIZE.
	minBuffer = 1400
)

type device struct {
	kit.LinkState
	options Options
	setup   ethdev.Setup
	vectors []*vfio.Interrupt // the admin rings', which is not used, and then each receive queue's
	rings   *kit.Rings
	rx      []*receiver
	tx      []*sender
	info    ethdev.Info

	stopWatching context.CancelFunc
	watching     sync.WaitGroup
	// complaint is what a queue has found wrong with the device.
	complaint                atomic.Pointer[failure]
	rxMissed, txLost, resets atomic.Uint64

	mu sync.Mutex // guards the rest, which the watchdog uses too
	admin
	can abilities
	mtu int
	rss ethdev.RSS
	watchdog
}

var _ interface {
	ethdev.MTUSetter
	ethdev.RSSSetter
	ethdev.DropCounter
	ethdev.CounterReader
} = (*device)(nil)

// open makes the queues of a device that is connected, and starts it.
func (d *device) open(rt *eal.Runtime) (err error) {
	s, depth := d.setup, cmp.Or(d.setup.Depth, min(defaultDepth, d.can.rxDepth))
	switch {
	case s.Queues > d.can.queues:
		return fmt.Errorf("%d queues: the device has %d", s.Queues, d.can.queues)
	case depth < minDepth || depth > d.can.rxDepth:
		return fmt.Errorf("%d descriptors: choose %d to %d", depth, minDepth, d.can.rxDepth)
	case s.Pool.DataRoom() < minBuffer:
		return fmt.Errorf("the device takes no small buffers: give the pool a DataRoom of at least %d", minBuffer)
	}
	area := max(depth*descLen, pageSize) // a ring starts a page
	if d.rings, err = kit.NewRings(rt.Memory(), s.RxQueues+s.TxQueues, false, area, area); err != nil {
		return err
	}
	if err := errors.Join(d.checkReach(s.Pool.Block()), d.checkReach(d.rings.Block)); err != nil {
		return err
	}
	if d.vectors, err = kit.Enable(d.function, 1+s.RxQueues); err != nil {
		return err
	}
	for i := range s.RxQueues {
		d.rx = append(d.rx, newReceiver(d, i, depth))
	}
	for i := range s.TxQueues {
		d.tx = append(d.tx, newSender(d, s.RxQueues+i, min(depth, d.can.txDepth)))
	}
	d.mtu, d.rss = defaultMTU, kit.DefaultRSS(s.RxQueues)
	d.info = ethdev.Info{MAC: d.can.mac, MTU: d.mtu, MaxMTU: min(d.can.maxMTU, d.can.rxDescriptors*s.Pool.DataRoom()-ethdev.FrameOverhead)}
	if d.can.offloads&(canSumIPv4|canSumIPv6) != 0 {
		d.info.Offloads = mbuf.OffloadChecksum
	}
	if d.can.offloads&(canCutIPv4|canCutIPv6) != 0 {
		d.info.Offloads |= mbuf.OffloadSegmentation
	}
	if err := d.start(); err != nil {
		return err
	}
	if slices.ContainsFunc(d.rx, func(r *receiver) bool { return len(r.free) > 0 }) {
		return fmt.Errorf("the pool lacks %d buffers to fill a ring: use a larger pool or fewer descriptors", depth)
	}
	if d.ownKey {
		d.info.RSSFields = d.rss.Fields
	}
	d.awaitLink()
	ctx, cancel := context.WithCancel(context.Background())
	d.stopWatching = cancel
	d.watching.Go(func() { d.watch(ctx) })
	return nil
}

func (d *device) checkReach(block *hugepage.Block) error {
	width := min(d.caps>>8&0xff, 48)
	for at := 0; at < block.Size(); at += block.PageSize() {
		if address := block.IOVA(at); address>>width != 0 {
			return fmt.Errorf("the device's addresses have %d bits, so it cannot reach memory at %#x", width, address)
		}
	}
	return nil
}

// start gives a connected device its settings and empty queues, as ena_up does.
func (d *device) start() error {
	d.watchdog = watchdog{stalled: make([]stall, len(d.tx))}
	d.takeHints(d.can.hints)
	if err := d.applyMTU(); err != nil {
		return err
	}
	for _, s := range d.tx {
		if err := s.start(); err != nil {
			return fmt.Errorf("making a transmit queue: %w", err)
		}
	}
	for _, r := range d.rx {
		if err := r.start(); err != nil {
			return fmt.Errorf("making a receive queue: %w", err)
		}
	}
	if err := d.applyRSS(); err != nil {
		return err
	}
	return d.startEvents()
}

// mapLLQ maps a queue's part of the device's memory.
func (d *device) mapLLQ(offset, length int) (barrier.Region, error) {
	bar, err := d.function.BAR(memoryBAR)
	if err != nil {
		return barrier.Region{}, err
	}
	region, combined, err := bar.MapCombined(offset, length, le)
	if err == nil && !combined && d.resets.Load() == 0 && d.tx[0].llq.Len() == 0 {
		d.setup.Log.Warn().Msg("sending will be slow, as the LLQ is not write-combined: that needs root, and a kernel that is not locked down")
	}
	return region, err
}

func (d *device) Info() ethdev.Info                  { return d.info }
func (d *device) Receiver(queue int) ethdev.Receiver { return d.rx[queue] }
func (d *device) Sender(queue int) ethdev.Sender     { return d.tx[queue] }

// Stop gives the last sends a moment to leave. The reset then destroys the queues.
func (d *device) Stop() error {
	if d.stopWatching != nil {
		d.stopWatching()
		d.watching.Wait()
	}
	kit.Await(100*time.Millisecond, func() bool { return !d.Up() || !slices.ContainsFunc(d.tx, (*sender).busy) })
	if d.Fault() != nil {
		return nil
	}
	d.holdQueues()
	if err := d.reset(resetNormal); errors.Is(err, errGone) {
		return nil
	} else if err != nil {
		d.setup.Log.Warn().Err(err).Msg("closing without a reset")
	}
	return d.function.SetBusMaster(false)
}

// Close ends DMA before it frees what the device could reach.
func (d *device) Close() error {
	err := errors.Join(d.function.Close(), d.free())
	d.emptyQueues()
	if d.rings != nil {
		err = errors.Join(err, d.rings.Free())
	}
	return err
}
