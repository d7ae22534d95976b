// Package e1000model plays Intel's gigabit adapters, for the driver's own tests and for counting
// its instructions beside DPDK's. QEMU's devices are the witnesses. This adds what they ignore:
// semaphores that firmware holds, a PHY that starts powered down, an NVM that takes time to load,
// and the chips that QEMU lacks.
// Its numbers are from Linux's igb, igbvf and e1000e.
package e1000model

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

// The PCI ids of some chips.
const (
	Intel82574 = 0x10d3
	Intel82576 = 0x10c9
	I350       = 0x1521
	I211       = 0x1539
	Virtual    = 0x10ca
)

const (
	ctrl, status, eecd, eerd, ctrlExt, mdic  = 0x0, 0x8, 0x10, 0x14, 0x18, 0x20
	rctl, tctl, mailMemory, mailbox, extcnf  = 0x100, 0x400, 0x800, 0xc40, 0xf00
	mta, ra, vfta, mrqc, manc, swsm, swfw    = 0x5200, 0x5400, 0x5600, 0x5818, 0x5820, 0x5b50, 0x5b5c
	rfctl, reta, rssKey, eearbc              = 0x5008, 0x5c00, 0x5c80, 0x12024
	baseLow, baseHigh, ringLen, srrctl       = 0x0, 0x4, 0x8, 0xc
	head, tail, queueControl, queueIsEnabled = 0x10, 0x18, 0x28, 1 << 25
)

const barLen = 1 << 17

var le = binary.LittleEndian

// Model is a [sim.Model]. Once it is attached, change its fields only through [sim.Device.Do].
type Model struct {
	cable.End
	ID  uint16
	MAC packet.MAC
	// Registers has those that are plain storage, by offset. Reading a counter clears it.
	Registers [barLen]uint32
	NVM       map[uint32]uint16 // words that are not 0xffff
	PHY       [32]uint16
	// FirmwareBusy is how many more times firmware refuses its semaphore.
	FirmwareBusy int
	// DeadPLL is how many more times an I211's PHY must be restarted.
	DeadPLL int
	// ResetWhileMaster allows a reset without CTRL's master disable, which DPDK's igb never sets.
	ResetWhileMaster bool
	// Corrupt, if not nil, may change each descriptor that is written back.
	Corrupt func(descriptor []byte)
	// Requests has the first word of each message of a virtual function.
	Requests []uint32
	// Unicast counts the further addresses that the PF keeps for it, even through a reset.
	Unicast int
	// Untrusted says that the administrator has set its address, so that it may add none.
	Untrusted bool
	// LastRoom has each further address asked for twice, as after a ping, with room for only the first.
	LastRoom bool

	bus       sim.Bus
	doorbells barrier.Region // the tails
	hasher    *packet.Hasher
	peer      *Model
	powered   atomic.Bool
	loading   int // reads of EECD until the NVM is loaded
	greeted   bool
	contexts  [16][2]uint64
	scratch   [16]byte // one descriptor
}

// New returns an adapter with one of the ids above.
func New(id uint16) *Model {
	m := &Model{ID: id, MAC: packet.RandomMAC(), NVM: map[uint32]uint16{0x3f: 0xbaba + 0x3f}} // 64 words sum to 0xbaba
	// The PHY is powered down, as Linux leaves it. Only the 82576's and the 82574's have their true ids.
	m.PHY = [32]uint16{0x1940, 0x7949, 0x02a8, 0x0390}
	if id == Intel82574 {
		m.PHY[2], m.PHY[3] = 0x0141, 0x0cb1
	}
	m.powered.Store(id == Virtual)
	return m
}

// Join lays a cable, which has a link while both PHYs have power.
func Join(a, b *Model) {
	a.peer, b.peer = b, a
	cable.Join(&a.End, &b.End)
}

func init() {
	for name, id := range map[string]uint16{"e1000e": Intel82574, "igb": Intel82576, "igbvf": Virtual} {
		sim.Register(name, func(h *sim.Host, _ *eal.DeviceArgs) (string, error) {
			m := New(id)
			Join(m, m)
			device, err := h.Attach(m, sim.Slot{})
			if err != nil {
				return "", err
			}
			return device.Address(), nil
		})
	}
}

// Describe implements [sim.Model].
func (m *Model) Describe() sim.Description {
	return sim.Description{ID: pci.ID{Vendor: 0x8086, Device: m.ID}, Class: 0x020000,
		BARs: [6]sim.BAR{0: {Size: barLen}, 3: {Size: 0x4000}}, MSIX: sim.MSIX{Vectors: 3, BAR: 3, Pending: 0x2000}}
}

// Connect implements [sim.Model].
func (m *Model) Connect(bus sim.Bus) {
	memory := bus.Doorbells(0)
	if memory == nil { // every store comes through WriteRegister
		memory = make([]byte, barLen)
	}
	doorbells, err := barrier.NewRegion(memory, le)
	m.bus, m.doorbells = bus, doorbells
	m.Object(err)
}

// Reset implements [sim.Model]. The PHY, and what is shared with firmware, stay as they are.
func (m *Model) Reset() {
	r := &m.Registers
	kept := [...]uint32{r[manc], r[swsm], r[swfw], r[ctrlExt] & (3 << 22)}
	clear(r[:])
	r[manc], r[swsm], r[swfw], r[ctrlExt] = kept[0], kept[1], kept[2], kept[3]
	r[ra], r[ra+4] = le.Uint32(m.MAC[:]), uint32(le.Uint16(m.MAC[4:]))|1<<31
	m.loading, m.greeted, m.contexts = 3, false, [16][2]uint64{}
	for queue := range m.contexts {
		m.doorbells.Write32(m.ring(queue, false).block+tail, 0)
		m.doorbells.Write32(m.ring(queue, true).block+tail, 0)
	}
}

// ResetPF tells a virtual function that its physical function has been reset.
func (m *Model) ResetPF() {
	m.Reset()
	m.Registers[mailbox] = 1 << 7
}

func (m *Model) check(err error) {
	if err != nil {
		m.Object(err)
	}
}

func (m *Model) require(ok bool, format string, args ...any) bool {
	if !ok {
		m.Object(fmt.Errorf("e1000 model: "+format, args...))
	}
	return ok
}

func (m *Model) linked() bool {
	return m.Up() && m.powered.Load() && (m.peer == nil || m.peer.powered.Load())
}

// ReadRegister implements [sim.Model].
func (m *Model) ReadRegister(_, at int, p []byte) {
	value := m.Registers[at]
	switch {
	case at == status:
		if value = 2<<6 | 1 | ^m.Registers[ctrl]&4<<17; m.linked() && (m.ID == Virtual || m.Registers[ctrl]&(1<<6) != 0) {
			value |= 2
		}
	case at == eecd:
		if m.loading = max(m.loading-1, 0); m.loading == 0 {
			value = 1<<9 | 1<<8 // loaded, and present
		}
	case at == ra:
		m.require(m.loading == 0, "the address was read before the NVM was loaded")
	case at == swsm:
		m.Registers[at] |= 1
	case at == mailbox:
		m.Registers[at] &^= 0xb0
	case at >= 0x4000 && at < 0x4100, at >= 0xc000 && at < 0xc400 && at%0x40 == 0x30 && m.ID != I211:
		m.Registers[at] = 0
	}
	le.PutUint32(p, value)
}

// WriteRegister implements [sim.Model].
func (m *Model) WriteRegister(_, at int, p []byte) {
	value := le.Uint32(p)
	switch {
	case at == ctrl && value&(1<<26) != 0:
		m.require(m.ID == Virtual || (m.Registers[ctrl]&4 != 0 || m.ResetWhileMaster) && m.Registers[rctl]&2 == 0, "a reset while DMA may be under way")
		m.require(m.ID != Intel82574 || m.ownsPHY(), "a reset without the PHY's semaphore")
		m.Reset()
		return
	case at == ctrl && value>>31 != 0:
		m.require(m.Registers[manc]&(1<<18) == 0, "a reset of a PHY that firmware is using")
	case at == swsm && value&2 != 0, at == extcnf && value&(1<<5) != 0:
		if m.FirmwareBusy > 0 {
			m.FirmwareBusy--
			return
		}
	case at == swfw:
		m.require(m.Registers[swsm]&3 == 3 && (value^m.Registers[at])&^3 == 0, "SW_FW_SYNC was set to %#x, with SWSM %#x", value, m.Registers[swsm])
	case at == eerd:
		word, set := m.NVM[value>>2]
		if !set {
			word = 0xffff
		}
		value = uint32(word)<<16 | 2
	case at == eearbc && value>>16&0x10 != 0:
		m.DeadPLL--
	case at == mrqc:
		m.hasher = m.newHasher(value)
	case at == mdic:
		value = m.mdio(value)
	case at == mailbox:
		value = m.mail(value)
	case at&0xff == tail && (at>>8&^0x13 == 0x28), at >= 0xc000 && at < 0xf000 && at%0x40 == tail:
		m.doorbells.Write32(at, value)
	}
	m.Registers[at] = value
}

func (m *Model) ownsPHY() bool {
	if m.ID == Intel82574 {
		return m.Registers[extcnf]&(1<<5) != 0
	}
	return m.Registers[swfw]&(2|2<<16) == 2
}

func (m *Model) mdio(command uint32) uint32 {
	const page, negotiatedAndUp = 22, 1<<5 | 1<<2
	register, ready := command>>16&31, command&^0xffff|1<<28
	m.require(m.ownsPHY() && command>>21&31 == 1, "MDIC command %#x, without the semaphore or for another PHY", command)
	if command>>26&3 == 1 {
		m.PHY[register] = uint16(command)
		m.PHY[0] &^= 1<<15 | 1<<9
		m.powered.Store(m.PHY[0]&(1<<11|1<<12) == 1<<12 && m.DeadPLL <= 0)
	} else if m.PHY[page] == 0xfc && register == 14 && m.DeadPLL > 0 {
		return ready | 0xff
	} else if register == 1 && m.linked() {
		ready |= negotiatedAndUp
	}
	return ready | uint32(m.PHY[register])
}

// mail plays Linux's PF driver, which grants all but further addresses. It returns the new control register.
func (m *Model) mail(control uint32) uint32 {
	const request, locked, arrivedAndTaken, clearToSend, refused, done = 1, 4, 0x30, 1 << 29, 1 << 30, 1 << 31
	state := m.Registers[mailbox]
	if control&request == 0 {
		return state&^locked | control&locked
	}
	m.require(state&locked != 0, "a message without the mailbox's lock")
	first := m.Registers[mailMemory]
	switch m.Requests = append(m.Requests, first); {
	case first == 1:
		m.greeted, first = true, first|done
		m.Registers[mailMemory+4], m.Registers[mailMemory+8] = le.Uint32(m.MAC[:]), uint32(le.Uint16(m.MAC[4:]))
	case m.greeted && uint16(first) == 2 && first>>16 != 0 && !m.filterAddress(first>>16):
		first |= clearToSend | refused
	case m.greeted:
		first |= clearToSend | done
	default:
		first |= refused
	}
	m.Registers[mailMemory] = first
	return state&^locked | arrivedAndTaken
}

// filterAddress follows igb_set_vf_mac_filter.
func (m *Model) filterAddress(operation uint32) bool {
	const removeAll = 1
	low, high := m.Registers[mailMemory+4], m.Registers[mailMemory+8]
	if m.Untrusted || low&1 != 0 || low|high == 0 {
		return false
	}
	if m.Unicast++; operation == removeAll {
		m.Unicast = 0
	}
	return !m.LastRoom || operation == removeAll
}
