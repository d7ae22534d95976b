package e1000

import (
	"math"
	"time"

	"github.com/gopmd/gopmd/pmd/kit"
)

// The registers of BAR 0, each with its bits, from Linux's igb/e1000_regs.h and e1000e/regs.h.
const (
	regCTRL           = 0x0000
	ctrlMasterDisable = 1 << 2
	ctrlSetLinkUp     = 1 << 6
	ctrlForceSpeed    = 1 << 11
	ctrlForceDuplex   = 1 << 12
	ctrlReset         = 1 << 26
	ctrlPause         = 3 << 27 // RFCE and TFCE
	ctrlStripTags     = 1 << 30 // VME
	ctrlResetPHY      = 1 << 31

	regSTATUS       = 0x0008
	statusLinkUp    = 1 << 1
	statusMastering = 1 << 19

	regEECD      = 0x0010
	eecdLoaded   = 1 << 9  // AUTO_RD
	eecdFlash    = 3 << 15 // on the 82574
	eecdHasFlash = 1 << 19 // on the I210
	regEERD      = 0x0014

	regCTRLExt      = 0x0018
	extReloadNVM    = 1 << 13
	extLinkMode     = 3 << 22 // 0 for the built-in PHY
	extDriverLoaded = 1 << 28

	regMDIC   = 0x0020
	mdicWrite = 1 << 26
	mdicRead  = 1 << 27
	mdicReady = 1 << 28
	mdicError = 1 << 30

	regVET = 0x0038
	regIMC = 0x00d8

	regRCTL          = 0x0100
	rctlEnable       = 1 << 1
	rctlAllUnicast   = 1 << 3
	rctlAllMulticast = 1 << 4
	rctlLongFrames   = 1 << 5
	rctlBroadcast    = 1 << 15
	rctlBuffers1024  = 1 << 16 // and otherwise 2048
	rctlFilterVLANs  = 1 << 18
	rctlStripFCS     = 1 << 26

	regTCTL        = 0x0400
	tctlEnable     = 1 << 1
	tctlPad        = 1 << 3
	tctlCollisions = 0x3ffff << 4           // CT and COLD
	tctlHalfDuplex = 15<<4 | 63<<12 | 1<<24 // Linux's values for those, and RTLC

	regMailboxMemory = 0x0800
	regMailbox       = 0x0c40

	regPHPM        = 0x0e14
	phpmLowPower   = 1 << 1
	phpmDisconnect = 1 << 5

	regEXTCNF     = 0x0f00
	extcnfOwnMDIO = 1 << 5

	regPBA     = 0x1000
	regTARC    = 0x3840 // of queue 0
	tarcEnable = 1 << 10

	regRXCSUM       = 0x5000
	rxcsumChecksums = 3 << 8
	rxcsumGiveHash  = 1 << 13 // PCSD
	regRLPML        = 0x5004

	regRFCTL            = 0x5008
	rfctlExtended       = 1 << 15
	rfctlNoIPv6Extended = 1 << 16

	regMTA  = 0x5200
	regRA   = 0x5400
	rahPool = 1 << 18 // the first
	regRA2  = 0x54e0  // from entry 16 on
	regVFTA = 0x5600
	regWUC  = 0x5800
	regMRQC = 0x5818

	regMANC     = 0x5820
	mancKeepPHY = 1 << 18

	regGCR = 0x5b00

	regSWSM      = 0x5b50
	swsmDrivers  = 1 << 0 // SMBI
	swsmFirmware = 1 << 1 // SWESMBI

	regSWFWSync = 0x5b5c
	regGCR2     = 0x5b64
	regRETA     = 0x5c00
	regRSSRK    = 0x5c80
	regEEARBC   = 0x12024
	regINVM     = 0x12120

	// These two have an entry every queueStride bytes.
	regRQDPC       = 0xc030
	regDVMOLR      = 0xc038
	dvmolrStripFCS = 1 << 31
	queueStride    = 0x40

	// In a receive queue's block.
	queueSRRCTL    = 0x0c
	srrctlAdvanced = 1 << 25
	srrctlDrop     = 1 << 31
)

// rxBlock returns where a receive queue's registers start.
func rxBlock(queue int) int {
	if queue < 4 {
		return 0x2800 + 0x100*queue
	}
	return 0xc000 + queueStride*queue
}

func txBlock(queue int) int {
	if queue < 4 {
		return 0x3800 + 0x100*queue
	}
	return 0xe000 + queueStride*queue
}

// patience is the longest that Linux waits for anything, which is firmware's semaphore.
const patience = time.Second

// change clears and then sets bits of a register, unless that cannot be read.
func (d *device) change(register int, off, on uint32) {
	if value := d.Read32(register); value != math.MaxUint32 {
		d.Write32(register, value&^off|on)
	}
}

// until reports whether done comes true in time. It does not wait for a device that is gone.
func (d *device) until(done func() bool) (ok bool) {
	kit.Await(patience, func() bool { ok = done(); return ok || d.health() != nil })
	return ok
}

func (d *device) await(register int, mask, want uint32) bool {
	return d.until(func() bool { return d.Read32(register)&mask == want })
}

// settle pauses, once earlier writes have reached the device.
func (d *device) settle(pause time.Duration) {
	if d.health() == nil {
		time.Sleep(pause)
	}
}
