package ixgbe

import (
	"errors"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
)

// The registers of bring-up, each with the bits that are used.
const (
	regCtrl        = 0x00000
	ctrlNoDMA      = 1 << 2
	ctrlLinkReset  = 1 << 3
	ctrlReset      = 1 << 26
	statusDMA      = 1 << 19
	regCtrlExt     = 0x00018
	extNoSnoopOff  = 1 << 16
	extDriverThere = 1 << 28
	regEIMC        = 0x00888
	allInterrupts  = 1<<31 - 1
	regEEC         = 0x10010
	eecLoaded      = 1 << 9

	regRdRxCtl     = 0x02f00
	rdStripFCS     = 1 << 1
	rdReady        = 1 << 3
	rdMustBeZero   = 0x1f << 17 // RSCFRSTSIZE
	rdMustBeOne    = 3 << 25    // RSCACKC and FCOE_WRFIX
	regRxCtrl      = 0x03000
	regRxPBSize    = 0x03c00
	regHLReg0      = 0x04240
	hlFrames       = 1<<0 | 1<<1 | 1<<2 | 1<<10 // add and strip the FCS, take jumbo frames, pad
	regMFLCN       = 0x04294
	discardPause   = 1 << 1
	regRxCsum      = 0x05000
	csumGiveHash   = 1 << 13
	regRFCtl       = 0x05008
	rfPlain        = 7 << 5 // no coalescing, and no parsing of NFS
	rxDCA          = 0x0c   // in a queue's block
	dcaMustBeZero  = 1 << 12
	regSecRxCtrl   = 0x08d00
	secHold        = 1 << 1
	regSecRxStat   = 0x08d04
	regRTTDCS      = 0x04900
	arbiterOff     = 1 << 6
	regDMATxCtl    = 0x04a80
	regDTxMxSzRq   = 0x08100
	regTxPBSize    = 0x0cc00
	regTxPBThresh  = 0x04950
	txBlocks       = 0x06000
	packetBuffers  = 8
	rxBufferKiB    = 512
	txBufferKiB    = 160
	longestSentKiB = 10
)

// device is a physical function.
type device struct {
	adapter
	cage
	rss      ethdev.RSS
	unicast  int // further addresses in the table
	steering [tupleFilters]bool
	onlyMbps int
}

var (
	_ ethdev.MTUSetter     = (*device)(nil)
	_ ethdev.MACSetter     = (*device)(nil)
	_ ethdev.FilterSetter  = (*device)(nil)
	_ ethdev.RSSSetter     = (*device)(nil)
	_ ethdev.LinkSetter    = (*device)(nil)
	_ ethdev.CounterReader = (*device)(nil)
	_ ethdev.DropCounter   = (*device)(nil)
	_ ethdev.RuleOffloader = (*device)(nil)
)

func txBlock(queue int) int { return txBlocks + queue*blockLen }

// open follows section 4.6.3. The link (4.6.4) is left to the watcher, as a module may come at any time.
func (d *device) open(rt *eal.Runtime) error {
	if err := d.openQueues(rt, txBlock, false); err != nil {
		return err
	}
	if err := d.reset(); err != nil {
		return err
	}
	d.info.MAC, d.info.RSSFields = intel.ReadAddress(d.regs, addressAt(0)), packet.HashAll
	if d.info.MAC == (packet.MAC{}) || d.info.MAC.IsMulticast() {
		return errors.Join(errors.New("the adapter's NVM holds no valid Ethernet address"), d.err())
	}
	d.counters.List = counters
	d.counters.Rebase(d.regs) // 4.6.5
	d.setUpReceiving()
	d.setUpSending()
	if _, err := kit.Enable(d.function, 0); err != nil {
		return err
	}
	if err := d.startQueues(txBlock, 0); err != nil {
		return err
	}
	// No frame may be on its way in while the receiver starts (ixgbe_enable_rx_dma_82599).
	d.update(regSecRxCtrl, 0, secHold)
	kit.Await(tick, func() bool { return d.regs.Read32(regSecRxStat)&1 != 0 })
	d.update(regRxCtrl, 0, 1)
	d.update(regSecRxCtrl, secHold, 0)
	d.update(regCtrlExt, 0, extDriverThere)
	if err := d.err(); err != nil {
		return err
	}
	d.watch(d.followLink)
	return nil
}

// stopDMA reports whether the requests that were under way have ended (ixgbe_stop_adapter_generic).
func (d *device) stopDMA() bool {
	d.update(regRxCtrl, 1, 0)
	d.update(regCtrl, 0, ctrlNoDMA)
	return kit.Await(tick, func() bool { return d.regs.Read32(regStatus)&statusDMA == 0 })
}

// reset follows sections 4.6.3.1 and 4.6.3.2. Like Linux, it spares a link that is up, which
// a management controller may be sharing, and resets twice if DMA would not end.
func (d *device) reset() error {
	d.regs.Write32(regEIMC, allInterrupts)
	resets := 1
	if !d.stopDMA() {
		resets = 2
	}
	for range resets {
		kind := uint32(ctrlLinkReset)
		if d.regs.Read32(regLinks)&linkUp != 0 {
			kind = ctrlReset
		}
		d.update(regCtrl, 0, kind)
		time.Sleep(time.Millisecond)
		if err := d.await("finish its reset", regCtrl, ctrlLinkReset|ctrlReset, 0); err != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
	d.regs.Write32(regEIMC, allInterrupts)
	if err := d.await("load its NVM", regEEC, eecLoaded, eecLoaded); err != nil {
		return err
	}
	return d.await("prepare for DMA", regRdRxCtl, rdReady, rdReady)
}

// setUpReceiving follows section 4.6.7.
func (d *device) setUpReceiving() {
	d.regs.Write32(regRxPBSize, rxBufferKiB<<10)
	for i := 1; i < packetBuffers; i++ {
		d.regs.Write32(regRxPBSize+4*i, 0)
	}
	d.update(regHLReg0, 0, hlFrames)
	d.update(regRdRxCtl, rdMustBeZero, rdStripFCS|rdMustBeOne)
	d.update(regMFLCN, 0, discardPause)
	d.update(regRFCtl, 0, rfPlain)
	d.update(regRxCsum, 0, csumGiveHash)
	d.update(regCtrlExt, 0, extNoSnoopOff)
	split := uint32(oneBuffer | d.BufferLen>>10)
	if len(d.Rx) > 1 { // or one full queue would hold up the others
		split |= dropIfDry
	}
	for i := range d.Rx {
		d.regs.Write32(rxBlock(i)+rxSplit, split)
		d.update(rxBlock(i)+rxDCA, dcaMustBeZero, 0)
	}
	// Like Linux, do not trust a reset to clear the tables.
	for i := range tupleFilters {
		d.regs.Write32(regFTQF+4*i, 0)
	}
	d.unicast = addresses - 1
	d.writeFilter(ethdev.Filter{AllMulticast: true})
	d.writeMTU(d.info.MTU)
	d.writeRSS(kit.DefaultRSS(len(d.Rx)))
}

// setUpSending follows section 4.6.8, with the sizes of ixgbe_set_rxpba_generic.
func (d *device) setUpSending() {
	d.update(regRTTDCS, 0, arbiterOff)
	d.regs.Write32(regTxPBSize, txBufferKiB<<10)
	d.regs.Write32(regTxPBThresh, txBufferKiB-longestSentKiB)
	for i := 1; i < packetBuffers; i++ {
		d.regs.Write32(regTxPBSize+4*i, 0)
		d.regs.Write32(regTxPBThresh+4*i, 0)
	}
	d.regs.Write32(regDTxMxSzRq, 0xfff)
	d.update(regRTTDCS, arbiterOff, 0)
	d.update(regDMATxCtl, 0, 1)
}

func (d *device) Stop() error {
	return d.stop(func() {
		d.stopDMA()
		d.setLaser(false)
		d.update(regCtrlExt, extDriverThere, 0)
	})
}
