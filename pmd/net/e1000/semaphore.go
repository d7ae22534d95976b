package e1000

import "errors"

var errPHYBusy = errors.New("the adapter's firmware does not let go of the PHY: turn the machine's power off and on")

// withPHY calls use while firmware keeps away from the PHY.
func (p *physical) withPHY(use func() error) error {
	if p.family == family82574 { // Linux's e1000_get_hw_semaphore_82573
		defer p.change(regEXTCNF, extcnfOwnMDIO, 0)
		if !p.latch(regEXTCNF, extcnfOwnMDIO) {
			return errPHYBusy
		}
		return use()
	}
	// As in igb_acquire_swfw_sync_82575, each port's PHY has a bit for software and one for firmware.
	// Only this port's driver sets the first, so if it is set, a process was killed here.
	ours := [...]uint32{0x02, 0x04, 0x20, 0x40}[p.lan()]
	if !p.until(func() bool { return p.changeSync(ours<<16, 0, ours) }) {
		return errPHYBusy
	}
	defer p.changeSync(0, ours, 0) // if this fails, so does the next use
	return use()
}

// changeSync changes SW_FW_SYNC, unless it has a busy bit. Two semaphores guard that register: one
// against the other ports' drivers, which is taken by reading it as 0, and one against firmware.
func (p *physical) changeSync(busy, off, on uint32) bool {
	// Nobody holds the first for so long and lives, so take it over, as DPDK's igb_reset_swfw_lock does.
	p.await(regSWSM, swsmDrivers, 0)
	defer p.change(regSWSM, swsmDrivers|swsmFirmware, 0)
	if !p.latch(regSWSM, swsmFirmware) || p.Read32(regSWFWSync)&busy != 0 {
		return false
	}
	p.change(regSWFWSync, off, on)
	return true
}

// latch sets a bit that stays set only once firmware agrees.
func (p *physical) latch(register int, bit uint32) bool {
	return p.until(func() bool {
		p.change(register, 0, bit)
		return p.Read32(register)&bit != 0
	})
}

// lan returns which of the chip's ports this is. In a virtual machine the PCI address does not tell.
func (p *physical) lan() int { return int(p.Read32(regSTATUS) >> 2 & 3) }
