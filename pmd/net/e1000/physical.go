package e1000

import (
	"errors"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
)

// physical is a whole port of an adapter.
type physical struct {
	*device
	rss        ethdev.RSS
	taken      bool // from firmware, which Stop undoes
	queueDrops uint64
}

var (
	_ ethdev.MTUSetter     = (*physical)(nil)
	_ ethdev.MACSetter     = (*physical)(nil)
	_ ethdev.FilterSetter  = (*physical)(nil)
	_ ethdev.LinkSetter    = (*physical)(nil)
	_ ethdev.RSSSetter     = (*physical)(nil)
	_ ethdev.DropCounter   = (*physical)(nil)
	_ ethdev.CounterReader = (*physical)(nil)
)

func (p *physical) open(rt *eal.Runtime) error {
	if err := p.mapRegisters(); err != nil {
		return err
	}
	layout := intel.Layout{Rx: p.rxFormat(false), Tx: intel.AdvancedTx(false)}
	if p.info.RSSFields = packet.HashAll; p.family == family82574 {
		layout = p.layout82574()
		p.info.RSSFields &^= packet.HashUDPv4 | packet.HashUDPv6
	} else if p.Read32(regCTRLExt)&extLinkMode != 0 {
		return p.blame(errors.New("the port is wired for fibre, a backplane or an external PHY: leave it to Linux, and use net_af_xdp"))
	}
	p.rss = kit.EvenRSS(p.setup.RxQueues, kit.UsualRSSTable, p.info.RSSFields)
	for _, step := range []func() error{p.reset, p.takeOver, func() error { return p.openQueues(rt, layout) }, p.startTraffic, p.startPHY} {
		if err := p.blame(step()); err != nil {
			return err
		}
	}
	p.counters.List = physicalCounters
	p.counters.Rebase(p.Registers)
	return p.watch(func() error {
		p.recordLink()
		p.count()
		return nil
	})
}

// idle ends traffic, and lets requests on the bus finish: a reset among them can hang it.
func (p *physical) idle() {
	p.change(regCTRL, 0, ctrlMasterDisable)
	p.await(regSTATUS, statusMastering, 0) // Linux too goes on regardless
	p.Write32(regIMC, ^uint32(0))
	p.Write32(regRCTL, 0)
	p.change(regTCTL, tctlEnable, 0)
	p.settle(10 * time.Millisecond)
}

// reset follows Linux's igb_reset_hw_82575 and e1000_reset_hw_82571.
func (p *physical) reset() error {
	p.idle()
	strike := func() error {
		p.change(regCTRL, 0, ctrlReset)
		time.Sleep(5 * time.Millisecond) // no register may be touched meanwhile
		return nil
	}
	if p.family != family82574 {
		return strike()
	}
	p.Write32(regPBA, 20) // KiB of its 40 for receiving, which leaves room to send two jumbo frames
	if err := p.withPHY(strike); err != nil {
		return err
	}
	if p.Read32(regEECD)&eecdFlash == eecdFlash {
		p.change(regCTRLExt, 0, extReloadNVM)
	}
	return nil
}

// takeOver waits for the reset to load the NVM, applies the errata, and tells firmware that there is a driver.
func (p *physical) takeOver() (err error) {
	// Linux waits 10 ms. Its igb then goes on, as an adapter without an EEPROM never says so, nor does QEMU's.
	loaded := kit.Await(100*time.Millisecond, func() bool { return p.Read32(regEECD)&eecdLoaded != 0 })
	if !loaded && p.family == family82574 {
		return errors.New("the adapter did not load its NVM after a reset")
	}
	p.Write32(regIMC, ^uint32(0))
	p.Write32(regWUC, 0)
	p.change(regCTRL, ctrlMasterDisable|ctrlStripTags, 0)
	p.change(regCTRLExt, 0, extDriverLoaded)
	switch p.taken = true; {
	case p.family == family82574:
		p.settle(25 * time.Millisecond) // the PHY's settings are still being loaded
		err = p.mend82574()
	case p.family == family82576:
		err = p.lengthenCompletionTimeout()
	case p.family == familyI210 && p.Read32(regEECD)&eecdHasFlash == 0:
		err = p.restartPLL()
	}
	if err != nil {
		return err
	}
	if p.info.MAC, err = p.permanentAddress(); err == nil && !isUnicast(p.info.MAC) {
		return errors.New("the adapter's NVM has no valid Ethernet address")
	}
	return err
}

// startTraffic follows Linux's igb_configure and e1000_configure.
func (p *physical) startTraffic() error {
	receive := uint32(rctlEnable | rctlBroadcast | rctlLongFrames | rctlStripFCS)
	if p.family == family82574 {
		if p.place82574(); p.BufferLen == 1024 {
			receive |= rctlBuffers1024
		}
	} else {
		if err := p.disableFirstQueues(); err != nil {
			return err
		}
		p.change(regRFCTL, 0, rfctlNoIPv6Extended) // an erratum, from igb_rx_fifo_flush_82575
		p.Write32(regRLPML, longestFrame)
		for i := 0; i < len(p.Rx) && p.family != family82576; i++ {
			p.change(regDVMOLR+queueStride*i, 0, dvmolrStripFCS) // DPDK's eth_igb_rx_init
		}
	}
	p.Write32(regVET, uint32(packet.EtherTypeVLAN))
	p.Write32(regRXCSUM, rxcsumChecksums|rxcsumGiveHash)
	p.writeRSS()
	p.writeFilter()
	p.change(regTCTL, tctlCollisions, tctlEnable|tctlPad|tctlHalfDuplex)
	p.change(regRCTL, 0, receive)
	if p.family != family82574 {
		return p.startQueues()
	}
	for _, r := range p.Rx {
		r.Start()
	}
	return nil
}

// place82574 sets up queues that run as soon as the receiver and the transmitter do.
func (p *physical) place82574() {
	p.change(regRFCTL, 0, rfctlExtended)
	for i := range p.queues {
		p.Write32(rxBlock(i)+intel.RingControl, rxThresholds82574)
		p.Write32(txBlock(i)+intel.RingControl, txThresholds82574)
	}
	for i, r := range p.Rx {
		r.Place(p.Registers, rxBlock(i))
	}
	for i, t := range p.Tx {
		t.Place(p.Registers, txBlock(i))
		p.change(regTARC+txBlock(i)-txBlock(0), 0, tarcEnable)
	}
}

func (p *physical) SetLinkUp(up bool) error {
	return p.locked(func() error {
		defer p.recordLink()
		return p.setLinkUp(up)
	})
}

// Stop shows the peer a link that is down, and gives the port back to firmware.
func (p *physical) Stop() error {
	return p.stop(func() {
		if p.taken {
			p.idle()
			p.change(regCTRL, ctrlMasterDisable, 0)
			_ = p.setLinkUp(false) // a link that stays up does no harm
			p.change(regCTRLExt, extDriverLoaded, 0)
		}
	})
}
