package ixgbe

import (
	"errors"
	"fmt"
	"time"

	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/pmd/kit"
)

// This file reads the SFP+ module's EEPROM and the adapter's NVM, which the adapter's
// other port and its firmware use too.

const (
	regI2C  = 0x00028
	regEERD = 0x10014
	regSWSM = 0x10140
	regGSSR = 0x10160

	lockCage = 1 << 1 // of port 0; the next bit is for port 1
	lockMAC  = 1 << 3
)

var errNoModule = errors.New("there is no SFP+ module")

// module is what an SFP+ module can do. The driver takes any vendor's, as DPDK does.
type module struct{ passive, gigabit, tenGig bool }

// readModule reads the compliance codes of SFF-8472 (ixgbe_identify_sfp_module_generic).
func (d *device) readModule() (m module, err error) {
	const (
		identifier, codes10G, codes1G, cable, rate, cableSpec = 0, 3, 6, 8, 12, 60

		sfp, passive, active, limiting = 3, 1 << 2, 1 << 3, 1 << 2
		sr, lr                         = 1 << 4, 1 << 5
		sx, lx, copper, bx             = 1 << 0, 1 << 1, 1 << 3, 1 << 6
		gigabitRate                    = 13
	)
	var eeprom [cableSpec + 1]byte
	err = d.holding(lockCage<<d.port(), func() error {
		for _, at := range []byte{identifier, codes10G, codes1G, cable, rate, cableSpec} {
			var ok bool
			if eeprom[at], ok = (i2c{d.regs}).read(at); !ok {
				return errNoModule
			}
		}
		return nil
	})
	switch fast, slow := eeprom[codes10G], eeprom[codes1G]; {
	case err != nil:
		return m, err
	case eeprom[identifier] != sfp:
	case eeprom[cable]&passive != 0:
		m = module{passive: true, tenGig: true}
	case eeprom[cable]&active != 0:
		m.tenGig = eeprom[cableSpec]&limiting != 0
	case fast&(sr|lr) != 0:
		m = module{tenGig: true, gigabit: fast&sr != 0 && slow&sx != 0 || fast&lr != 0 && slow&lx != 0}
	default:
		m.gigabit = slow&(sx|lx|copper) != 0 || slow&bx != 0 && eeprom[rate] == gigabitRate
	}
	if m == (module{}) {
		err = fmt.Errorf("the SFP+ module is of an unsupported kind (identifier %#x, codes %#x and %#x): use SR or LR optics, a direct-attach cable or a 1000BASE module",
			eeprom[identifier], eeprom[codes10G], eeprom[codes1G])
	}
	return m, err
}

// port returns which of the adapter's two ports this is.
func (d *device) port() int { return int(d.regs.Read32(regStatus) >> 2 & 1) }

// holding calls f with a lock of GSSR, whose bit for firmware is 5 higher (ixgbe_acquire_swfw_sync).
// Like Linux, it breaks a lock that stays held, as after a driver was killed, for the next try.
func (d *device) holding(lock uint32, f func() error) error {
	both := lock | lock<<5
	if !kit.Await(patience, func() bool { return d.err() != nil || d.changeLocks(both, 0, lock) }) {
		d.changeLocks(0, both, 0)
		return errors.New("the adapter's firmware or its other port did not release a lock")
	}
	defer d.changeLocks(0, lock, 0)
	return f()
}

// changeLocks changes GSSR if the locks in free are so. Two semaphores guard it: one against
// the other port, which reading takes, and then one against firmware.
func (d *device) changeLocks(free, off, on uint32) bool {
	const againstPort, againstFirmware = 1, 2
	defer d.update(regSWSM, againstPort|againstFirmware, 0)
	kit.Await(2*tick, func() bool { return d.regs.Read32(regSWSM)&againstPort == 0 }) // or its holder is dead
	ours := kit.Await(2*tick, func() bool {
		d.update(regSWSM, 0, againstFirmware)
		return d.regs.Read32(regSWSM)&againstFirmware != 0
	})
	if ours = ours && d.regs.Read32(regGSSR)&free == 0; ours || on == 0 {
		d.update(regGSSR, off, on)
	}
	return ours
}

// nvmReader reads words of the NVM. After its first error they are all ones.
type nvmReader struct {
	regs vfio.Registers
	err  error
}

func (n *nvmReader) word(at uint16) uint16 {
	const start, done, reach = 1, 2, 1 << 14
	if n.err == nil && at < reach {
		n.regs.Write32(regEERD, uint32(at)<<2|start)
		if kit.Await(patience, func() bool { return n.regs.Read32(regEERD)&done != 0 }) {
			return uint16(n.regs.Read32(regEERD) >> 16)
		}
	}
	n.err = errors.New("the adapter's NVM cannot be read")
	return 0xffff
}

// i2c is the two wires to the module, which the driver moves itself.
type i2c struct{ regs vfio.Registers }

const clockIn, clockOut, dataIn, dataOut = 1 << 0, 1 << 1, 1 << 2, 1 << 3

// set drives the wires for half a period of 100 kHz, and returns the data wire. The
// module may hold the clock low to gain time.
func (b i2c) set(clock, data uint32) bool {
	const half = 5 * time.Microsecond
	b.regs.Write32(regI2C, clock|data)
	kit.Await(time.Millisecond, func() bool { return b.regs.Read32(regI2C)&clockIn != 0 || clock == 0 })
	for start := time.Now(); time.Since(start) < half; { //nolint:revive // a sleep would take far longer
	}
	return b.regs.Read32(regI2C)&dataIn != 0
}

// exchange clocks out a byte and an acknowledgement, and returns the nine bits that were on
// the wire. A 1 leaves the wire to the module.
func (b i2c) exchange(out byte) (in byte, acknowledged bool) {
	var seen uint
	for i := 8; i >= 0; i-- {
		data := (uint32(out)<<1 | 1) >> i & 1 * dataOut
		b.set(0, data)
		if seen <<= 1; b.set(clockOut, data) {
			seen |= 1
		}
		b.set(0, data)
	}
	return byte(seen >> 1), seen&1 == 0
}

// start begins a transfer, with the data wire falling under a high clock.
func (b i2c) start(address byte) bool {
	b.set(0, dataOut)
	// A module that was left in the middle of a byte lets go within nine clocks.
	for i := 0; !b.set(clockOut, dataOut) && i < 9; i++ {
		b.set(0, dataOut)
	}
	b.set(clockOut, 0)
	b.set(0, 0)
	_, ok := b.exchange(address)
	return ok
}

// read returns a byte of the module's EEPROM.
func (b i2c) read(at byte) (value byte, ok bool) {
	const eeprom, reading = 0xa0, 1
	if ok = b.start(eeprom); ok {
		_, ok = b.exchange(at)
	}
	if ok = ok && b.start(eeprom|reading); ok {
		value, _ = b.exchange(0xff)
	}
	b.set(0, 0)
	b.set(clockOut, 0)
	b.set(clockOut, dataOut) // stop
	return value, ok
}
