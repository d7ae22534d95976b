package iavf

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
)

// This file has the device's life: opening, following the PF through resets, and closing.

// Registers, from Linux's iavf_register.h.
const (
	regTxTail      = 0x0000 // QTX_TAIL1
	regRxTail      = 0x2000 // QRX_TAIL1
	regVector1     = 0x3800 // VFINT_DYN_CTLN1
	regCauseEnable = 0x5000 // VFINT_ICR0_ENA1
	regVector0     = 0x5c00 // VFINT_DYN_CTL01
	regResetState  = 0x8800 // VFGEN_RSTAT

	causeMailbox                          = 1 << 30
	resetMask, resetCompleted, resetReady = 3, 1, 2
)

const (
	pollPeriod   = 20 * time.Millisecond
	retryPeriod  = time.Second
	resetTimeout = 20 * time.Second // a reset of the whole adapter takes seconds

	// The limits of a receive buffer are those of older versions of ice.
	minBuffer, maxBuffer, bufferStep = 1024, 16<<10 - 128, 128
)

type device struct {
	intel.Queues
	kit.LinkState
	setup     ethdev.Setup
	function  *vfio.Device
	stripVLAN bool
	cancel    context.CancelFunc
	watcher   sync.WaitGroup

	// The queues read these, and a reset may change them.
	tagPlace    atomic.Uint32 // vlanInTag1, vlanInTag2, or 0 if the device inserts no tags
	stripByHand atomic.Bool

	mu   sync.Mutex // guards the rest
	mail mailbox
	// trouble is why the queues are halted, or nil.
	trouble             error
	troubleAt, countsAt time.Time
	link                ethdev.Link // as the PF last reported it
	counts, lastCounts  statistics

	// What the program has asked for, which outlasts a reset.
	info   ethdev.Info
	rss    ethdev.RSS
	filter ethdev.Filter

	grant
}

// grant is what the PF has agreed to since the last reset.
type grant struct {
	resources
	vlanSupport
	hashable    uint64
	addresses   map[packet.MAC]bool
	vlans       map[uint16]bool
	promiscuous uint16
}

var (
	_ ethdev.MTUSetter     = (*device)(nil)
	_ ethdev.MACSetter     = (*device)(nil)
	_ ethdev.FilterSetter  = (*device)(nil)
	_ ethdev.RSSSetter     = (*device)(nil)
	_ ethdev.DropCounter   = (*device)(nil)
	_ ethdev.CounterReader = (*device)(nil)
)

func (d *device) open(rt *eal.Runtime) error {
	if d.setup.Queues > maxQueues {
		return fmt.Errorf("%d queues: the device has at most %d each way", d.setup.Queues, maxQueues)
	}
	bar, err := d.function.BAR(0)
	if err != nil {
		return err
	}
	d.mail.regs, d.mail.observe = bar.Registers(le), d.observe
	// Without DMA there is no mailbox, so only PCI can stop the rings of a driver that was killed.
	if length := d.mail.regs.Read32(fromPF.length); length&^mailErrors == mailSlots|mailEnabled {
		if err := d.function.Reset(); err != nil {
			return fmt.Errorf("the device still has the rings of its last driver: have the host reset it: %w", err)
		}
	}
	const ringLen = mailSlots * mailDescriptorLen
	if d.mail.memory, err = kit.NewRings(rt.Memory(), 1, false, ringLen, ringLen, mailBufferLen, mailSlots*mailBufferLen); err != nil {
		return err
	}
	err = d.Open(rt, d.setup, bar, &d.LinkState, intel.Layout{
		Rx: d.rxFormat(), RxTail: func(queue int) int { return regRxTail + 4*queue },
		Tx: d.txFormat(), TxTail: func(queue int) int { return regTxTail + 4*queue },
		BufferLen: min(max(d.setup.Pool.DataRoom()&^(bufferStep-1), minBuffer), maxBuffer),
	})
	if err != nil {
		return err
	}
	d.info = ethdev.Info{MTU: 1500, Offloads: intel.AllOffloads, RSSFields: packet.HashAll}
	d.filter, d.trouble, d.troubleAt = ethdev.Filter{AllMulticast: true}, errResetting, time.Now()
	if err := d.awaitRunning(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	d.cancel = cancel
	d.watcher.Go(func() {
		if err := kit.Watch(ctx, nil, pollPeriod, d.check); err != nil {
			d.Fail(err, &d.setup)
		}
	})
	return nil
}

// awaitRunning sees the device through a reset, if one is under way.
func (d *device) awaitRunning() error {
	kit.Await(resetTimeout, func() bool {
		d.step()
		return !errors.Is(d.trouble, errResetting)
	})
	return d.trouble
}

func (d *device) check() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.step(); errors.Is(d.trouble, intel.ErrGone) && time.Since(d.troubleAt) > retryPeriod {
		return d.trouble
	}
	if d.trouble == nil && time.Since(d.countsAt) > retryPeriod {
		d.requestCounts() // so that a reset takes few of them with it
	}
	return nil
}

// step reads the PF's messages, and takes a device that is not running one step towards that.
func (d *device) step() {
	if d.Fault() != nil {
		return
	}
	if d.mail.live() {
		if d.mail.drain(); d.trouble == nil {
			d.requestWriteBacks()
		} else if time.Since(d.troubleAt) > retryPeriod {
			d.troubleAt = time.Now()
			d.mail.post(opReset, nil)
		}
		return
	}
	state := d.mail.regs.Read32(regResetState)
	if state == math.MaxUint32 {
		d.halt(intel.ErrGone)
		return
	}
	d.halt(errResetting)
	// The PF says "ready" once it listens. Linux's driver also settles for the hardware's "completed".
	if state&resetMask == resetReady || state&resetMask == resetCompleted && time.Since(d.troubleAt) > retryPeriod {
		if err := d.bringUp(); err != nil {
			d.halt(err)
		}
	}
}

// halt idles the queues until the device has been reset and brought up.
func (d *device) halt(cause error) {
	if errors.Is(d.trouble, cause) {
		return
	}
	if d.cancel != nil { // else the device is opening, and its rings are new
		d.Halt()
		d.setup.Log.Warn().Err(cause).Msg("the port is down until the device has been reset")
	}
	d.trouble, d.troubleAt = cause, time.Now()
	d.Record(ethdev.Link{Reason: cause.Error()}, d.setup.Changed)
}

// control changes a setting, after any reset that is under way.
func control[T any](d *device, setting *T, value T, apply func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.awaitRunning(); err != nil {
		return err
	}
	return kit.Change(setting, value, func() error {
		if d.trouble != nil && !errors.Is(d.trouble, errResetting) {
			return nil // the next reset brings back the old value
		}
		err := apply()
		if errors.Is(err, errResetting) && d.awaitRunning() == nil {
			err = apply()
		}
		if errors.Is(err, errSilent) {
			d.halt(errSilent) // only a reset can tell what is in force
		}
		return err
	})
}

func (d *device) observe(op operation, body []byte) {
	if counts, err := decode[statistics](body); op == opStatistics && err == nil {
		d.addCounts(counts)
	}
	switch e, err := decode[event](body); {
	case op != opEvent || err != nil:
	case e.Kind == eventResetImpending:
		d.halt(errResetting)
	case e.Kind == eventLink:
		if d.link = (ethdev.Link{Up: true, Mbps: int(e.Speed & math.MaxInt32)}); !e.Up {
			d.link = ethdev.Link{Reason: "the physical function reports no link"}
		} else if d.Capabilities&capLinkMbps == 0 {
			d.link.Mbps = legacySpeeds[e.Speed]
		}
		if d.trouble == nil {
			d.Record(d.link, d.setup.Changed)
		}
	}
}

// Stop has the PF reset the device, which drops its filters, and leaves it as the next driver expects it.
func (d *device) Stop() error {
	if d.cancel != nil {
		d.cancel()
		d.watcher.Wait()
	}
	if d.mail.live() {
		d.mail.post(opReset, nil)
		if !kit.Await(retryPeriod, func() bool { return !d.mail.live() }) {
			d.setup.Log.Warn().Msg("the physical function's driver has not reset the device")
		}
	}
	if err := d.function.SetBusMaster(false); !errors.Is(d.trouble, intel.ErrGone) {
		return err
	}
	return nil
}

// Close ends DMA before it frees what the device could reach.
func (d *device) Close() error {
	err := errors.Join(d.function.Close(), d.Free())
	if d.mail.memory != nil {
		err = errors.Join(err, d.mail.memory.Free())
	}
	return err
}

func (d *device) Info() ethdev.Info {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.info
}

// SetMTU leaves the device alone. It always takes its longest frames, and the queues enforce the MTU.
func (d *device) SetMTU(mtu int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.info.MTU = mtu
	return nil
}
