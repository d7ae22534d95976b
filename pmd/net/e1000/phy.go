package e1000

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// The registers of every PHY, from IEEE 802.3 clause 22.
const (
	phyControl        = 0
	phyReset          = 1 << 15
	phyLoopback       = 1 << 14
	phyNegotiate      = 1<<12 | 1<<9 // enable and restart
	phyPowerDown      = 1 << 11
	phyAdvertise      = 4
	advertise10And100 = 0xf << 5
	advertisePause    = 3 << 10
	phyGigabit        = 9
	advertise1000Half = 1 << 8
	advertise1000Full = 1 << 9
)

// A phyEdit clears and then sets bits of a PHY's register.
type phyEdit struct{ register, off, on uint32 }

var commit = phyEdit{phyControl, 0, phyReset}

// Each PHY is told to detect crossed cables, and to fall back to a speed that the cable can carry.
var (
	// Linux's igb_copper_link_setup_igp. The first edit ends "low power link up", which prefers 10 Mb/s.
	phy82576 = []phyEdit{{0x19, 1 << 1, 0}, {0x12, 1 << 13, 1 << 12}}
	// igb_copper_link_setup_82580.
	phyI350 = []phyEdit{{22, 0, 1<<15 | 3<<10}, {18, 3 << 9, 1 << 10}}
	// igb_copper_link_setup_m88_gen2.
	phyI210 = []phyEdit{{16, 7<<12 | 1<<1, 5<<12 | 1<<11 | 3<<5}, commit}
	// e1000e_copper_link_setup_m88. This PHY must see the fallback off before it is turned on.
	phy82574 = []phyEdit{{16, 1<<11 | 1<<1, 3 << 5}, commit, {16, 0, 1 << 11}, {29, 0xffff, 3}, {30, 0xffff, 0}, commit}

	// Pause frames are not offered: one slow queue would hold up the whole link.
	negotiate = []phyEdit{{phyAdvertise, advertisePause, advertise10And100}, {phyGigabit, advertise1000Half, advertise1000Full},
		{phyControl, phyPowerDown | phyLoopback, phyNegotiate}}
)

// phyShared reports whether a management controller needs the link to stay up.
func (p *physical) phyShared() bool { return p.Read32(regMANC)&mancKeepPHY != 0 }

// startPHY brings the PHY from any state to autonegotiation, and does not wait for a link.
func (p *physical) startPHY() error {
	p.change(regCTRL, ctrlForceSpeed|ctrlForceDuplex|ctrlPause, ctrlSetLinkUp)
	if p.family == familyI350 || p.family == familyI210 {
		p.change(regPHPM, phpmDisconnect|phpmLowPower, 0)
	}
	if !p.phyShared() {
		if err := p.withPHY(p.resetPHY); err != nil {
			return err
		}
		p.settle(100 * time.Millisecond) // it reads its settings from the NVM
	}
	return p.editPHY(slices.Concat(p.phy, negotiate)...)
}

// resetPHY follows Linux's igb_phy_hw_reset.
func (p *physical) resetPHY() error {
	p.change(regCTRL, 0, ctrlResetPHY)
	p.settle(100 * time.Microsecond)
	p.change(regCTRL, ctrlResetPHY, 0)
	p.settle(150 * time.Microsecond)
	return nil
}

func (p *physical) setLinkUp(up bool) error {
	switch {
	case up:
		return p.editPHY(negotiate...)
	case p.phyShared():
		return fmt.Errorf("a management controller shares the link: %w", errors.ErrUnsupported)
	}
	return p.editPHY(phyEdit{phyControl, 0, phyPowerDown})
}

func (p *physical) editPHY(edits ...phyEdit) error {
	return p.withPHY(func() error {
		for _, edit := range edits {
			value, err := p.mdio(mdicRead, edit.register, 0)
			if err == nil {
				_, err = p.mdio(mdicWrite, edit.register, value&^edit.off|edit.on)
			}
			if err != nil {
				return err
			}
			if edit == commit {
				p.settle(time.Millisecond)
			}
		}
		return nil
	})
}

// mdio reads or writes a register of the built-in PHY, whose address is 1. The caller is in withPHY.
func (p *physical) mdio(operation, register, value uint32) (uint32, error) {
	p.Write32(regMDIC, operation|1<<21|register<<16|value)
	ready := p.await(regMDIC, mdicReady, mdicReady)
	if value = p.Read32(regMDIC); !ready || value&mdicError != 0 {
		return 0, fmt.Errorf("the PHY does not answer for its register %d", register)
	}
	return value & 0xffff, nil
}
