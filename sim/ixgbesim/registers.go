package ixgbesim

import (
	"encoding/binary"
	"math/bits"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/sys/shm"
)

var le = binary.LittleEndian

// The registers that are more than storage, under the names of ixgbe_type.h.
const (
	barSize = 0x20000
	queues  = 64 // of the 128, as no driver here uses more

	ctrl, status, esdp, i2cctl                     = 0, 8, 0x20, 0x28
	ctrlGIODisable, ctrlLinkReset, ctrlReset       = 1 << 2, 1 << 3, 1 << 26
	eicr, eics, eims, eimc, eiam, gpie             = 0x800, 0x808, 0x880, 0x888, 0x890, 0x898
	ivar, ivarMisc, eicsEx, eimsEx, eimcEx, eiamEx = 0x900, 0xa00, 0xa90, 0xaa0, 0xab0, 0xad0
	rxQueues, txQueues, queueSize                  = 0x1000, 0x6000, 0x40
	qprdc, srrctlAlias, rdrxctl, rxctrl, mpc       = 0x1430, 0x2100, 0x2f00, 0x3000, 0x3fa0
	firstCounter, lastCounter                      = 0x4000, 0x41fc
	gprc, gptc, gorc, gotc, roc                    = 0x4074, 0x4080, 0x4088, 0x4090, 0x40ac
	hlreg0, msca, msrwd, maxfrs                    = 0x4240, 0x425c, 0x4260, 0x4268
	autoc, links, autoc2, anlp1                    = 0x42a0, 0x42a4, 0x42a8, 0x42b0
	dmatxctl, rxcsum, fctrl, vlnctrl, mcstctrl     = 0x4a80, 0x5000, 0x5080, 0x5088, 0x5090
	mta, ralAlias, mrqc, reta, rssrk               = 0x5200, 0x5400, 0x5818, 0x5c00, 0x5c80
	sectxstat, secrxstat, vfta, ral                = 0x8804, 0x8d04, 0xa000, 0xa200
	saqf, daqf, sdpqf, ftqf, l34timir              = 0xe000, 0xe200, 0xe400, 0xe600, 0xe800
	fdirctrl, fdircmd                              = 0xee00, 0xee2c
	eec, eerd, swsm, gssr, corectl                 = 0x10010, 0x10014, 0x10140, 0x10160, 0x14f00

	// Within a queue's registers.
	baseLow, baseHigh, length, head, srrctl, tail, dctl = 0, 4, 8, 0x10, 0x14, 0x18, 0x28
	enabled                                             = 1 << 25
)

func (m *Model) get(at int) uint32        { return m.regs[at/4] }
func (m *Model) set(at int, value uint32) { m.regs[at/4] = value }

func (m *Model) queueCount() int {
	if m.config.Virtual {
		return m.config.Queues
	}
	return queues
}

func (m *Model) txQueue(n int) int {
	if m.config.Virtual {
		return vfTxQueues + n*queueSize
	}
	return txQueues + n*queueSize
}

func rxQueue(n int) int { return rxQueues + n*queueSize }

// doorbell returns where a driver that has mapped the BAR writes a tail, if it can.
func (m *Model) doorbell(queue int) *uint32 {
	if m.bus == nil || m.bus.Doorbells(0) == nil {
		return &m.regs[(queue+tail)/4]
	}
	return &shm.View[uint32](m.bus.Doorbells(0), uint64(queue+tail), 1)[0]
}

func (m *Model) tail(queue int) uint32 {
	word := barrier.LoadAcquire32(m.doorbell(queue))
	if m.bus.Doorbells(0) == nil {
		return word
	}
	return le.Uint32(binary.NativeEndian.AppendUint32(make([]byte, 0, 4), word))
}

// Reset implements [sim.Model]. The analog settings and the tables outlast it.
func (m *Model) Reset() { m.reset(true) }

func (m *Model) reset(link bool) {
	m.interrupts, m.hasher, m.contexts = interrupts{}, nil, [queues][2]context{}
	if m.config.Virtual {
		m.resetVirtual()
		return
	}
	pins, mode := m.get(esdp), m.get(autoc)
	clear(m.regs[:vfta/4])
	clear(m.regs[fdirctrl/4:])
	m.set(ral, le.Uint32(m.config.MAC[:]))
	m.set(ral+4, uint32(le.Uint16(m.config.MAC[4:]))|1<<31)
	m.set(hlreg0, 1<<0|1<<1|1<<10)
	m.set(maxfrs, 1518<<16)
	m.set(dmatxctl, 0x8100<<16)
	m.set(vlnctrl, 0x8100)
	m.set(i2cctl, sclOut|sdaOut)
	m.set(autoc2, 2<<16) // SFI
	if link {
		mode, m.mode = lms10GSerial<<lmsShift, lms10GSerial
	}
	m.set(esdp, pins)
	m.set(autoc, mode)
}

// canonical resolves the addresses that the 82599 keeps for drivers of the 82598.
func canonical(at int) int {
	switch {
	case at >= ralAlias && at < ralAlias+16*8:
		return at - ralAlias + ral
	case at >= srrctlAlias && at < srrctlAlias+16*4:
		return rxQueue((at-srrctlAlias)/4) + srrctl
	}
	return at
}

// ReadRegister implements [sim.Model].
func (m *Model) ReadRegister(bar, offset int, p []byte) {
	for ; bar == 0 && len(p) >= 4; offset, p = offset+4, p[4:] {
		if m.config.Virtual {
			le.PutUint32(p, m.readVirtual(offset))
		} else {
			le.PutUint32(p, m.read(canonical(offset)))
		}
	}
}

func (m *Model) read(at int) uint32 {
	value := m.get(at)
	switch at {
	case status:
		if m.get(ctrl)&ctrlGIODisable == 0 {
			return 1 << 19
		}
	case esdp:
		if value &^= sdp2Present; m.module != NoModule {
			value |= sdp2Present
		}
	case i2cctl:
		return m.readWires()
	case links:
		return m.links()
	case eicr, eics:
		if value = m.other; at == eicr {
			m.other = 0
		}
	case eims:
		return m.otherMask | uint32(uint16(m.mask))
	case eec:
		// A request for the NVM's pins is granted. They read as zeros, which is right for
		// word 0, the only one that DPDK reads in this way.
		const request = 1 << 6
		return value&(request|7) | (value&request)<<1 | 1<<8 | 1<<9 | 1<<10 | 6<<11 // present, loaded, with wide addresses, of 4096 words
	case rdrxctl, fdirctrl:
		return value | 1<<3 // ready
	case sectxstat, secrxstat:
		return 1
	case swsm:
		m.set(at, value|1)
	case msca, msrwd, fdircmd:
		return 0 // done, and there is no PHY
	}
	if at >= firstCounter && at <= lastCounter || at == mpc || at == qprdc {
		m.set(at, 0)
	}
	return value
}

// WriteRegister implements [sim.Model].
func (m *Model) WriteRegister(bar, offset int, p []byte) {
	if bar == 0 && (len(p) < 4 || offset%4 != 0) {
		m.object("a write of %d bytes at %#x", len(p), offset)
		return
	}
	for ; bar == 0 && len(p) >= 4; offset, p = offset+4, p[4:] {
		switch at, value := offset, le.Uint32(p); {
		case at == ctrl && value&(ctrlReset|ctrlLinkReset) != 0:
			m.reset(value&ctrlLinkReset != 0)
		case at >= rxQueue(0) && at < rxQueue(m.queueCount()), at >= m.txQueue(0) && at < m.txQueue(m.queueCount()):
			m.writeQueue(at&^(queueSize-1), at%queueSize, value)
		case m.config.Virtual:
			m.writeVirtual(at, value)
		default:
			m.write(canonical(at), value)
		}
	}
}

func (m *Model) write(at int, value uint32) {
	switch at {
	case i2cctl:
		m.moveWires(value)
	case corectl:
		m.tune(uint16(value))
	case autoc:
		value = m.writeAutoc(value)
	case eerd:
		value = uint32(nvm[int(value>>2&0x3fff)%len(nvm)])<<16 | 2
	case eicr:
		m.other &^= value
	case eics:
		m.cause, m.other, m.told = m.cause|uint64(uint16(value)), m.other|value&^0xffff, false
	case eims:
		m.mask, m.otherMask, m.told = m.mask|uint64(uint16(value)), m.otherMask|value&^0xffff, false
	case eimc:
		m.mask, m.otherMask = m.mask&^uint64(uint16(value)), m.otherMask&^value
	case eicsEx, eicsEx + 4:
		m.cause |= uint64(value) << (8 * (at - eicsEx))
	case eimsEx, eimsEx + 4:
		m.mask |= uint64(value) << (8 * (at - eimsEx))
	case eimcEx, eimcEx + 4:
		m.mask &^= uint64(value) << (8 * (at - eimcEx))
	}
	if at == mrqc || at >= rssrk && at < rssrk+40 {
		m.hasher = nil
	}
	m.set(at, value)
}

func (m *Model) writeQueue(queue, register int, value uint32) {
	running := m.get(queue+dctl)&enabled != 0
	switch {
	case register == tail:
		if m.bus.Doorbells(0) != nil {
			value = binary.NativeEndian.Uint32(le.AppendUint32(nil, value))
		}
		barrier.StoreRelease32(m.doorbell(queue), value)
		return
	case running && register <= length && value != m.get(queue+register):
		m.object("the ring of the queue at %#x was moved while it is enabled", queue)
	case register == dctl && !running && value&enabled != 0:
		if size := m.get(queue + length); size == 0 || size%128 != 0 || m.get(queue+baseLow)%128 != 0 {
			m.object("the queue at %#x has a ring of %d bytes at %#x: both must be multiples of 128", queue, size, m.get(queue+baseLow))
		}
	}
	m.set(queue+register, value)
}

// interrupts has a bit for each vector, and the other causes of EICR, which share one.
type interrupts struct {
	cause, mask      uint64
	other, otherMask uint32
	told             bool
}

const causeLink, causeModule = 1 << 20, 1 << 26

func (m *Model) raise(cause uint32) { m.other, m.told = m.other|cause, false }

// signal notes work done by a queue. direction is 0 for receiving and 1 for sending.
func (m *Model) signal(queue, direction int) {
	table := ivar
	if m.config.Virtual {
		table = vtivar
	}
	if entry := m.get(table+queue/2*4) >> (queue%2*16 + direction*8); entry&0x80 != 0 {
		m.cause |= 1 << (entry & 0x3f)
	}
}

func (m *Model) interrupt() {
	const msixMode = 1 << 4
	automatic := uint64(m.get(eiamEx+4))<<32 | uint64(m.get(eiamEx)|m.get(eiam)&0xffff)
	if m.config.Virtual {
		automatic = uint64(m.get(vteiam))
	}
	for due := m.cause & m.mask; due != 0; due &= due - 1 {
		vector := bits.TrailingZeros64(due)
		m.cause, m.mask = m.cause&^(1<<vector), m.mask&^(automatic&(1<<vector))
		m.bus.Interrupt(vector)
	}
	if m.other&m.otherMask != 0 && !m.told {
		vector := 0
		if m.told = true; m.get(gpie)&msixMode != 0 {
			vector = int(m.get(ivarMisc) >> 8 & 0x3f)
		}
		m.bus.Interrupt(vector)
	}
}

// count adds to a counter, or to one of 36 bits in two registers.
func (m *Model) count(at, n int) {
	sum, carry := bits.Add32(m.get(at), uint32(n), 0)
	if m.set(at, sum); carry != 0 && (at == gorc || at == gotc || at == vfgorc || at == vfgotc) {
		m.set(at+4, (m.get(at+4)+1)&0xf)
	}
}
