package ixgbesim

import (
	"slices"

	"github.com/gopmd/gopmd/packet"
)

// A virtual function's registers (ixgbevf/regs.h and mbx.h).
const (
	vflinks, vteicr, vteics, vteims, vteimc, vteiam = 0x10, 0x100, 0x104, 0x108, 0x10c, 0x114
	vtivar, vtivarMisc, vfmbmem, vfmailbox          = 0x120, 0x140, 0x200, 0x2fc
	vfpsrtype, vfTxQueues                           = 0x300, 0x2000
	vfgprc, vfgorc, vfgptc, vfgotc                  = 0x101c, 0x1020, 0x201c, 0x2020

	mbxREQ, mbxACK, mbxVFU, mbxPFSTS, mbxPFACK, mbxRSTI, mbxRSTD = 1 << 0, 1 << 1, 1 << 2, 1 << 4, 1 << 5, 1 << 6, 1 << 7
	msgCTS, msgNACK, msgACK, msgControl                          = 1 << 29, 1 << 30, 1 << 31, 0x100
	messageWords                                                 = 16
)

// physicalDriver is what Linux's ixgbe_sriov.c keeps for a virtual function.
type physicalDriver struct {
	down, clear bool // its interface; it has seen the function's reset
	receiving   bool
	api, mode   uint32
	longest     int
	mac         packet.MAC
	unicast     []packet.MAC
	groups      []int
	vlans       []uint16
}

// SetPhysicalUp takes the physical function's interface down, which resets the adapter, or brings it back.
func (m *Model) SetPhysicalUp(up bool) {
	m.bus.Do(func() {
		m.pf = physicalDriver{down: !up}
		m.resetVirtual()
		for _, counter := range []int{vfgprc, vfgorc, vfgorc + 4, vfgptc, vfgotc, vfgotc + 4} {
			m.set(counter, 0)
		}
		if m.set(vfmailbox, mbxRSTI); up {
			m.set(vfmailbox, mbxRSTD)
			m.ping()
		}
	})
}

// resetVirtual stops the queues, and keeps their other registers.
func (m *Model) resetVirtual() {
	for n := range m.config.Queues {
		m.set(rxQueue(n)+dctl, 0)
		m.set(m.txQueue(n)+dctl, 0)
	}
	m.pf.clear, m.pf.receiving = false, false
	m.set(vfmailbox, m.get(vfmailbox)&mbxRSTI)
}

func (m *Model) readVirtual(at int) uint32 {
	value := m.get(at)
	switch at {
	case vflinks:
		return m.links()
	case vfmailbox:
		m.set(at, value&^(mbxPFSTS|mbxPFACK|mbxRSTD))
	case vteims:
		return uint32(m.mask)
	}
	return value
}

func (m *Model) writeVirtual(at int, value uint32) {
	switch {
	case at == vteicr:
		m.cause &^= uint64(value)
	case at == vteics:
		m.cause |= uint64(value & 7)
	case at == vteims:
		m.mask |= uint64(value & 7)
	case at == vteimc:
		m.mask &^= uint64(value)
	case at == vfmailbox:
		if m.set(at, m.get(at)&^mbxVFU|value&mbxVFU); m.pf.down {
			return
		}
		if value&mbxREQ != 0 {
			m.answer()
		} else if value&mbxACK != 0 && !m.pf.clear {
			m.post(msgNACK)
		}
	case at >= vfmbmem && at < vfmbmem+4*messageWords && m.get(vfmailbox)&mbxVFU == 0:
		m.object("a message was written without holding the mailbox")
	default:
		m.set(at, value)
	}
}

func (m *Model) post(message ...uint32) {
	copy(m.regs[vfmbmem/4:], message)
	m.set(vfmailbox, m.get(vfmailbox)|mbxPFSTS)
	if entry := m.get(vtivarMisc); entry&0x80 != 0 {
		m.cause |= 1 << (entry & 3)
	}
}

// ping tells of a change, unless the mailbox is in use.
func (m *Model) ping() {
	switch {
	case m.pf.down || m.get(vfmailbox)&(mbxVFU|mbxPFSTS) != 0:
	case m.pf.clear:
		m.post(msgControl | msgCTS)
	default:
		m.post(msgControl)
	}
}

func (m *Model) answer() {
	const reset = 1
	message := slices.Clone(m.regs[vfmbmem/4:][:messageWords])
	m.set(vfmailbox, m.get(vfmailbox)|mbxPFACK)
	switch mac := m.config.MAC; {
	case message[0] == reset && m.config.Unassigned:
		m.pf = physicalDriver{clear: true, receiving: !m.config.Jumbo, mode: 1, longest: 1518, mac: m.pf.mac}
		m.post(reset|msgNACK, 0, 0, 0)
	case message[0] == reset:
		m.pf = physicalDriver{clear: true, receiving: !m.config.Jumbo, mode: 1, longest: 1518, mac: mac}
		m.post(reset|msgACK, le.Uint32(mac[:]), uint32(le.Uint16(mac[4:])), 0)
	case !m.pf.clear:
		m.post(message[0] | msgNACK)
	case m.grant(message):
		message[0] |= msgACK | msgCTS
		m.post(message...)
	default:
		message[0] |= msgNACK | msgCTS
		m.post(message...)
	}
}

// grant does what a message asks, and fills in the answer, or refuses.
func (m *Model) grant(message []uint32) bool {
	const (
		setMAC, setMulticast, setVLAN, setLPE, setMACVLAN = 2, 3, 4, 5, 6
		negotiate, getQueues, xcastMode, getLinkState     = 8, 9, 0xc, 0x10
		api20, api11, api12, api14                        = 1, 2, 3, 5
		multi, promiscuous                                = 1, 3
		unicastRoom, vlanRoom                             = 112, 63
	)
	pf, c, info := &m.pf, &m.config, int(message[0]>>16&0xff)
	mac := packet.MAC(le.AppendUint32(le.AppendUint32(nil, message[1]), message[2]))
	valid, free := mac != packet.MAC{} && !mac.IsMulticast(), c.Unassigned || c.Trusted || c.Unfiltered
	switch uint16(message[0]) {
	case setMAC:
		if !valid || !free && mac != pf.mac {
			return false
		}
		pf.mac = mac
	case setMulticast:
		pf.groups = nil
		for i := range min(info, 30) {
			pf.groups = append(pf.groups, int(message[1+i/2]>>(i%2*16)&0xfff))
		}
	case setVLAN:
		id := uint16(message[1] & 0xfff)
		if c.PortVLAN != 0 || info != 0 && len(pf.vlans) >= vlanRoom && !c.Unfiltered {
			return false
		}
		if pf.vlans = slices.DeleteFunc(pf.vlans, func(v uint16) bool { return v == id }); info != 0 {
			pf.vlans = append(pf.vlans, id)
		}
	case setLPE:
		if message[1] < 68 || message[1] > longestWithFCS {
			return false
		}
		if pf.receiving = c.Jumbo && pf.api >= api11 || !c.Jumbo && message[1] <= 1518; pf.receiving {
			pf.longest = max(pf.longest, int(message[1]))
		}
		return pf.receiving
	case setMACVLAN:
		if info > 0 && (!valid || !free || info > 1 && len(pf.unicast) >= unicastRoom && !c.Unfiltered) {
			return false
		}
		if info <= 1 {
			pf.unicast = nil
		}
		if info > 0 {
			pf.unicast = append(pf.unicast, mac)
		}
	case negotiate:
		if message[1] == api20 || message[1] > api14 {
			return false
		}
		pf.api = message[1]
	case getQueues:
		copy(message[1:], []uint32{uint32(c.Queues), uint32(c.Queues), uint32(min(c.PortVLAN, 1)), 0})
		return pf.api >= api11
	case xcastMode:
		if !c.Trusted && !c.Unfiltered {
			message[1] = min(message[1], multi)
		}
		if pf.api < api12 || message[1] >= promiscuous && !c.Unfiltered {
			return false
		}
		pf.mode = message[1]
	case getLinkState:
		message[1] = 1
		return pf.api >= api12
	default:
		return false
	}
	return true
}

func (m *Model) passesVirtual(a arrival) bool {
	const allMulticast = 2
	pf, id := &m.pf, a.tci&0xfff
	switch {
	case !pf.receiving || m.config.Unfiltered:
		return pf.receiving
	case id != m.config.PortVLAN && !slices.Contains(pf.vlans, id):
		return false
	case a.to().IsMulticast():
		return a.broadcast() || pf.mode >= allMulticast || slices.Contains(pf.groups, a.groupHash())
	}
	return a.to() == pf.mac || slices.Contains(pf.unicast, a.to())
}
