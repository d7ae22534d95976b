package ixgbe

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	regESDP      = 0x00020 // the pins that go to the cage
	pinPresent   = 1 << 2
	pinLaserOff  = 1 << 3
	pinFastRate  = 1 << 5
	pinRateIsOut = 1 << 13

	regAutoc      = 0x042a0
	autocRestart  = 1 << 12
	autocMode     = 7 << 13
	modeGigabit   = 2 << 13 // with autonegotiation
	modeTenGig    = 3 << 13 // serial
	modeNegotiate = 4 << 13
	regLinks      = 0x042a4
	regAutoc2     = 0x042a8
	linkDisabled  = 7 << 28
	regANLP1      = 0x042b0
	negotiating   = 0xf << 16
	regCoreCtl    = 0x14f00

	regMMNGC  = 0x042d0
	regMANC   = 0x05820
	regFWSM   = 0x10148
	regFACTPS = 0x10150

	// While the link is down, a search starts every so many ticks. It rests at 10 Gbit/s, and
	// ends with a short try at 1 Gbit/s, so that two dual-rate ends meet at the higher speed.
	searchTicks, slowTicks = 20, 3
)

// cage is what is known of the SFP+ cage.
type cage struct {
	module    module // that the link is set up for, or zero
	problem   error  // why there is none
	mbps      int    // being tried
	downTicks int
	crosstalk bool // an empty cage may seem to have a link
	setDown   bool
}

// followLink is called every tick.
func (d *device) followLink() ethdev.Link {
	if d.setDown {
		return ethdev.Link{Reason: "the laser is off"}
	}
	if link := d.readLink(); link.Up {
		d.downTicks = 0
		return link
	}
	switch d.downTicks++; d.downTicks % searchTicks {
	case 1:
		if d.problem = d.setUpModule(); d.problem != nil {
			d.module = module{}
		}
	case searchTicks - slowTicks + 1:
		if d.module.gigabit && d.module.tenGig && d.onlyMbps == 0 {
			d.problem = d.setSpeed(gigabit)
		}
	}
	return d.readLink()
}

func (d *device) readLink() ethdev.Link {
	switch {
	case d.problem != nil:
		return ethdev.Link{Reason: d.problem.Error()}
	case d.module == (module{}) || d.crosstalk && d.regs.Read32(regESDP)&pinPresent == 0:
		return ethdev.Link{Reason: errNoModule.Error()}
	}
	return linkOf(d.regs.Read32(regLinks), "no signal: check the cable, and the speed of its other end")
}

// setUpModule prepares for the module that is in the cage now, at its highest speed.
func (d *device) setUpModule() error {
	m, err := d.readModule()
	if err != nil {
		return err
	}
	mbps := gigabit
	if m.tenGig {
		mbps = cmp.Or(d.onlyMbps, tenGig)
	}
	if mbps == gigabit && !m.gigabit || d.onlyMbps > mbps {
		return fmt.Errorf("the SFP+ module cannot run at %d Mbit/s: leave out the speed", d.onlyMbps)
	}
	if m != d.module {
		if err := d.tuneFor(m); err != nil {
			return err
		}
		d.module, d.mbps = m, 0
	}
	if mbps == d.mbps {
		return nil
	}
	return d.setSpeed(mbps)
}

// tuneFor gives the analog front end the settings that the NVM lists for a kind of module
// (ixgbe_get_sfp_init_sequence_offsets and ixgbe_setup_sfp_modules_82599).
func (d *device) tuneFor(m module) error {
	const (
		listPointer, capabilities, noCrosstalk = 0x2b, 0x2c, 1 << 7
		passiveKind, otherKind                 = 3, 5 // on port 0, and one more on port 1
		end, longest                           = 0xffff, 1024
	)
	kind := uint16(otherKind + d.port())
	if m.passive {
		kind = uint16(passiveKind + d.port())
	}
	nvm := nvmReader{regs: d.regs}
	d.crosstalk = nvm.word(capabilities)&noCrosstalk == 0
	var start uint16
	if list := nvm.word(listPointer); list != 0 && list != end {
		for at := list + 1; start == 0 && at-list < longest && nvm.word(at) != end; at += 2 {
			if nvm.word(at) == kind {
				start = nvm.word(at + 1)
			}
		}
	}
	var settings []uint16
	for at := start + 1; start != 0 && start != end && len(settings) < longest && nvm.word(at) != end; at++ {
		settings = append(settings, nvm.word(at))
	}
	if nvm.err != nil || start == 0 || start == end || len(settings) == longest {
		return cmp.Or(nvm.err, errors.New("the adapter's NVM has no settings for this kind of SFP+ module: use another, or update the NVM"))
	}
	return d.holding(lockMAC, func() error {
		for _, word := range settings {
			d.regs.Write32(regCoreCtl, uint32(word))
			d.regs.Read32(regStatus) // posts the write
		}
		return nil
	})
}

// setSpeed restarts the link (ixgbe_setup_mac_link_multispeed_fiber and ixgbe_reset_pipeline_82599).
func (d *device) setSpeed(mbps int) error {
	if d.mbps = mbps; d.vetoed() {
		return nil
	}
	mode, rate := uint32(modeTenGig), uint32(pinFastRate)
	if mbps == gigabit {
		mode, rate = modeGigabit, 0
	}
	if d.module.gigabit && d.module.tenGig {
		d.update(regESDP, pinFastRate, pinRateIsOut|rate)
		time.Sleep(40 * time.Millisecond) // for the module to change its filters
	}
	d.setLaser(false) // which makes the other end start again too
	defer d.setLaser(true)
	return d.holding(lockMAC, func() error {
		d.update(regAutoc2, linkDisabled, 0)
		autoc := d.regs.Read32(regAutoc)&^autocMode | mode | autocRestart
		// A moment in another mode resets the whole pipeline.
		d.regs.Write32(regAutoc, autoc^modeNegotiate)
		left := kit.Await(patience, func() bool { return d.regs.Read32(regANLP1)&negotiating != 0 })
		if d.regs.Write32(regAutoc, autoc); !left {
			return errors.New("the adapter did not restart its link")
		}
		return nil
	})
}

// vetoed reports whether a management controller forbids touching the link (ixgbe_check_reset_blocked).
func (d *device) vetoed() bool { return d.regs.Read32(regMMNGC)&1 != 0 }

// shared reports whether a management controller is using the link (ixgbe_mng_enabled).
func (d *device) shared() bool {
	const mode, passThrough, receiving, clockOff = 0xe, 4, 1 << 17, 1 << 29
	return d.vetoed() || d.regs.Read32(regFWSM)&mode == passThrough && d.regs.Read32(regMANC)&receiving != 0 && d.regs.Read32(regFACTPS)&clockOff == 0
}

func (d *device) setLaser(on bool) {
	if on {
		d.update(regESDP, pinLaserOff, 0)
	} else if !d.shared() {
		d.update(regESDP, 0, pinLaserOff)
		time.Sleep(100 * time.Microsecond)
	}
}

// SetLinkUp switches the laser. A passive cable has none, so its peer cannot be told.
func (d *device) SetLinkUp(up bool) error {
	return d.configure(func() error {
		if !up && (d.module.passive || d.shared()) {
			return errors.ErrUnsupported
		}
		d.setDown, d.downTicks = !up, 0
		d.setLaser(up)
		d.Record(d.followLink(), d.setup.Changed)
		return nil
	})
}
