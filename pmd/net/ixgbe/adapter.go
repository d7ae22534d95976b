package ixgbe

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
)

// This file has what a physical and a virtual function have in common.

const (
	regStatus = 0x00008

	rxBlocks  = 0x01000 // each queue's registers
	blockLen  = 0x40
	rxSplit   = 0x14    // SRRCTL
	oneBuffer = 1 << 25 // of advanced descriptors
	dropIfDry = 1 << 28
	stripTags = 1 << 30 // in RXDCTL
	// txPrefetch fetches descriptors as DPDK does. WTHRESH is 0, so each report is written at once (7.2.3.5).
	txPrefetch = 32

	linkUp = 1 << 30

	longestFrame = 9728 // with the FCS
	fcsLen       = 4
	defaultMTU   = 1500

	// The device does its part of a handshake within milliseconds.
	patience = time.Second
	tick     = 100 * time.Millisecond
)

// The error bits are CE, LE, PE, OSE and USE, then L4E, and then IPE (ixgbe_rx_checksum).
var rxFormat = intel.AdvancedRx{FrameErrors: 0x3b << 24, SumError: 1 << 30, Unsummed: 1 << 31}.Format()

type adapter struct {
	intel.Queues
	kit.LinkState
	function *vfio.Device
	setup    ethdev.Setup
	regs     vfio.Registers

	endWatch func()     // nil until the port is open
	mu       sync.Mutex // between the port and the watcher; it guards the registers too
	info     ethdev.Info
	counters intel.Counters
}

func rxBlock(queue int) int { return rxBlocks + queue*blockLen }

// openQueues finds the registers, and makes the rings.
func (a *adapter) openQueues(rt *eal.Runtime, txBlock func(queue int) int, virtual bool) error {
	bar, err := a.function.BAR(0)
	if err != nil {
		return err
	}
	a.regs = bar.Registers(binary.LittleEndian)
	a.info = ethdev.Info{MTU: defaultMTU, MaxMTU: longestFrame - fcsLen - ethdev.FrameOverhead, Offloads: intel.AllOffloads}
	return a.Open(rt, a.setup, bar, &a.LinkState, intel.Layout{Rx: rxFormat, Tx: intel.AdvancedTx(virtual), Lenient: !virtual, // only a virtual function is halted
		RxTail: func(queue int) int { return rxBlock(queue) + intel.RingTail },
		TxTail: func(queue int) int { return txBlock(queue) + intel.RingTail }})
}

func (a *adapter) update(register int, off, on uint32) {
	a.regs.Write32(register, a.regs.Read32(register)&^off|on)
}

// err returns why the registers cannot be trusted, if that is so.
func (a *adapter) err() error {
	if a.regs.Read32(regStatus) == math.MaxUint32 {
		return errors.Join(intel.ErrGone, a.regs.Err())
	}
	return a.regs.Err()
}

// await waits for the bits of a register under a mask to have a value.
func (a *adapter) await(what string, register int, mask, value uint32) error {
	done := kit.Await(patience, func() bool { return a.regs.Read32(register)&mask == value || a.err() != nil })
	if err := a.err(); err != nil || done {
		return err
	}
	return fmt.Errorf("the device did not %s within %v", what, patience)
}

// enable starts a queue if need be, and reports whether it runs (7.1.9). It does not wait.
func (a *adapter) enable(ring *intel.Ring, block int, control uint32) func() bool {
	placed := false
	return func() bool {
		if !placed {
			ring.Place(a.regs, block)
			a.regs.Write32(block+intel.RingControl, control|intel.RingEnabled)
			placed = true
		}
		return a.regs.Read32(block+intel.RingControl)&intel.RingEnabled != 0
	}
}

// startQueues enables every queue of a port that is opening.
func (a *adapter) startQueues(txBlock func(queue int) int, rxControl uint32) error {
	for i, r := range a.Rx {
		if !kit.Await(patience, a.enable(&r.Ring, rxBlock(i), rxControl)) {
			return fmt.Errorf("the device did not enable receive queue %d", i)
		}
		r.Start()
	}
	for i, t := range a.Tx {
		if !kit.Await(patience, a.enable(&t.Ring, txBlock(i), txPrefetch)) {
			return fmt.Errorf("the device did not enable transmit queue %d", i)
		}
	}
	return a.err()
}

// linkOf decodes LINKS or VFLINKS.
func linkOf(links uint32, whyDown string) ethdev.Link {
	if links&linkUp == 0 {
		return ethdev.Link{Reason: whyDown}
	}
	return ethdev.Link{Up: true, Mbps: [...]int{0, 100, gigabit, tenGig}[links>>28&3]}
}

// watch follows the link, which check returns, and keeps the counters from overflowing.
// The driver uses no interrupt.
func (a *adapter) watch(check func() ethdev.Link) {
	const countEvery = 10 // ticks
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	a.endWatch = func() { cancel(); watcher.Wait() }
	ticks := 0
	look := func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		if ticks++; ticks%countEvery == 0 {
			a.counters.Update(a.regs)
		}
		link := check()
		err := a.err()
		if err == nil {
			a.Record(link, a.setup.Changed)
		}
		return err
	}
	err := look() // so that a link that is there already is up when the port opens
	watcher.Go(func() {
		if err == nil {
			err = kit.Watch(ctx, nil, tick, look)
		}
		if err != nil {
			a.Fail(err, &a.setup)
		}
	})
}

// configure runs one of the port's requests.
func (a *adapter) configure(change func() error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.Fault(); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	return a.err()
}

func (a *adapter) Info() ethdev.Info {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.info
}

func (a *adapter) Counters() map[string]uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.counters.Update(a.regs)
	return a.counters.Totals()
}

// stop ends the watcher, has quiet stop a device that was open, and forbids DMA.
func (a *adapter) stop(quiet func()) error {
	if a.endWatch != nil {
		a.endWatch()
		if a.err() != nil {
			return nil // nothing can reach it, and closing it ends its DMA
		}
		quiet()
	}
	return a.function.SetBusMaster(false)
}

// Close ends DMA before it frees what the device could reach.
func (a *adapter) Close() error { return errors.Join(a.function.Close(), a.Free()) }
