package e1000

import (
	"errors"
	"time"

	"github.com/gopmd/gopmd/eal/pci"
)

// Fields of the PCI Express capability.
const (
	expressLinkControl    = 0x10
	linkASPM              = 3
	expressDeviceControl2 = 0x28
	completionTimeout16ms = 5
)

// changeExpress changes a field of the PCI Express capability, and returns what it then holds.
func (p *physical) changeExpress(field int, off, on uint16) (uint16, error) {
	config := p.function.Config()
	capabilities, err := config.Capabilities()
	for _, c := range capabilities {
		if c.ID == pci.CapExpress {
			value, err := config.Read16(c.Offset + field)
			if err == nil {
				err = config.Write16(c.Offset+field, value&^off|on)
			}
			if err != nil {
				return 0, err
			}
			return config.Read16(c.Offset + field)
		}
	}
	return 0, err
}

// lengthenCompletionTimeout follows Linux's igb_set_pcie_completion_timeout.
func (p *physical) lengthenCompletionTimeout() (err error) {
	const timeout, tenMilliseconds, resend, version2 = 0xf << 12, 1 << 12, 1 << 16, 1 << 18
	gcr := p.Read32(regGCR)
	switch gcr & (timeout | version2) {
	case 0:
		gcr |= tenMilliseconds
	case version2:
		_, err = p.changeExpress(expressDeviceControl2, 0, completionTimeout16ms)
	}
	p.Write32(regGCR, gcr&^resend)
	return err
}

// mend82574 sets the bits of Linux's e1000_initialize_hw_bits_82571 and e1000_init_hw_82571, most of
// which have no name. Those in GCR and GCR2 prevent unreliable PCIe completions, which hang sending.
func (p *physical) mend82574() error {
	p.change(regTARC, 0xf<<27, 1<<26)
	p.change(regCTRL, 1<<29, 0)
	p.change(regCTRLExt, 1<<23, 1<<22)
	p.change(regGCR, 0, 1<<22|1<<27)
	p.change(regGCR2, 0, 1)
	// Linux also turns ASPM off for this chip. VFIO ignores such a write.
	control, err := p.changeExpress(expressLinkControl, linkASPM, 0)
	if control&linkASPM != 0 {
		p.setup.Log.Warn().Msg("PCIe power saving (ASPM) is on, and can hang an 82574: turn it off in the BIOS, or boot with pcie_aspm.policy=performance")
	}
	return err
}

// restartPLL is for an I210 without flash, or an I211, whose PHY's clock may fail to start.
// The cure, from Linux's igb_pll_workaround_i210, is a trip through power state D3.
func (p *physical) restartPLL() error {
	const pageRegister, pllPage, pllRegister, unconfigured = 22, 0xfc, 14, 0xff
	const powerControl, d3, autoloadWord, workaround, phyPowerDownEnable, serdesLowPower = 0x44, 3, 0x0a, 0x10, 1 << 20, 1 << 18
	autoload, config := p.oneTimeWord(autoloadWord, 0x202f), p.function.Config()
	for range 5 {
		var state uint32
		err := p.withPHY(func() error {
			_, errTo := p.mdio(mdicWrite, pageRegister, pllPage)
			value, err := p.mdio(mdicRead, pllRegister, 0)
			_, errBack := p.mdio(mdicWrite, pageRegister, 0)
			state = value
			return errors.Join(errTo, err, errBack)
		})
		if err == nil && state&unconfigured != unconfigured {
			return nil
		}
		power, err := config.Read16(powerControl)
		if err != nil {
			return err
		}
		p.change(regCTRL, 0, ctrlResetPHY)
		p.change(regCTRLExt, 0, phyPowerDownEnable|serdesLowPower)
		p.Write32(regEEARBC, autoloadWord<<4|(autoload|workaround)<<16)
		err = config.Write16(powerControl, power|d3)
		time.Sleep(time.Millisecond)
		if err := errors.Join(err, config.Write16(powerControl, power&^d3)); err != nil {
			return err
		}
		p.Write32(regEEARBC, autoloadWord<<4|autoload<<16)
	}
	return errors.New("the PHY's clock does not start: turn the machine's power off and on")
}
