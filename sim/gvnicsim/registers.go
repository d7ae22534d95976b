package gvnicsim

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

var be, le = binary.BigEndian, binary.LittleEndian

// The words of struct gve_registers.
const (
	deviceStatus = 4 * iota
	driverStatus
	maxTxQueues
	maxRxQueues
	adminPFN
	adminDoorbell
	adminEventCounter
	_
	adminBaseHigh
	adminBaseLow
	adminLength

	driverVersion = adminBaseHigh - 1
)

const (
	registersBAR, msixBAR, doorbellsBAR = 0, 1, 2
	page                                = 4096

	// Where each kind of doorbell starts, as an index. A driver must ask.
	txBells, rxBells, blockBells = 100, 200, 300
)

// state is what a reset clears.
type state struct {
	adminAt         uint64
	adminSize       int
	running         bool // the admin queue is in use
	executed        uint32
	halted, sawDown bool

	altMiss            bool // the driver reads a miss in a tag
	configured         bool
	countersAt         uint64
	blocks, firstBlock int
	events             [2 * maxPairs]bool // by block: there is news that no interrupt has told
	pageLists          map[uint32][]uint64
	reportAt           uint64
	reportLen          int

	tx        [maxPairs]*txQueue
	rx        [maxPairs]*rxQueue
	hasher    *packet.Hasher
	key       []byte
	hashTypes uint16
	table     []uint32 // nil until the driver sets one
}

// doorbells is BAR 2.
type doorbells struct {
	memory []byte
	barrier.Region
}

// Describe implements [sim.Model].
func (m *Model) Describe() sim.Description {
	d := sim.Description{
		ID: pci.ID{Vendor: 0x1ae0, Device: 0x0042}, Class: 0x020000, Revision: 1,
		BARs: [6]sim.BAR{registersBAR: {Size: page}, msixBAR: {Size: 2 * page}, doorbellsBAR: {Size: page}},
		MSIX: sim.MSIX{Vectors: 2*m.config.Pairs + 1, BAR: msixBAR, Pending: page},
	}
	if m.config.Old {
		d.Revision = 0
	}
	return d
}

// Connect implements [sim.Model].
func (m *Model) Connect(bus sim.Bus) {
	m.bus = bus
	m.Reset()
}

// findDoorbells waits for the first queue, as a bus serves only the model's other methods.
func (m *Model) findDoorbells() {
	if m.doorbells.memory != nil {
		return
	}
	if m.doorbells.memory = m.bus.Doorbells(doorbellsBAR); m.doorbells.memory == nil {
		m.doorbells.memory = make([]byte, page) // stores come to WriteRegister
	}
	var order binary.ByteOrder = be
	if m.config.DQO {
		order = le
	}
	var err error
	if m.doorbells.Region, err = barrier.NewRegion(m.doorbells.memory, order); err != nil {
		m.refuse("%v", err)
	}
}

// Reset implements [sim.Model].
func (m *Model) Reset() {
	m.state = state{pageLists: map[uint32][]uint64{}, key: packet.DefaultRSSKey(), hashTypes: allHashTypes}
	slices.Reverse(m.key) // a driver cannot assume the usual key
	m.rehash()
}

// refuse stops the device at a driver's mistake.
func (m *Model) refuse(format string, args ...any) {
	m.cable.Object(fmt.Errorf("gvnicsim: "+format, args...))
	m.halted = true
}

// ReadRegister implements [sim.Model].
func (m *Model) ReadRegister(bar, offset int, p []byte) {
	if bar != registersBAR || len(p) != 4 {
		return
	}
	var value uint32
	switch offset {
	case deviceStatus:
		value = bit(1, m.halted) | bit(2, m.cable.Up()) | bit(4, !m.running && !m.config.Old)
	case maxTxQueues, maxRxQueues:
		value = uint32(m.config.Pairs)
	case adminPFN:
		value = uint32(m.adminAt / page)
	case adminEventCounter:
		value = m.executed
	}
	be.PutUint32(p, value)
}

func bit(n int, set bool) uint32 {
	if set {
		return 1 << n
	}
	return 0
}

// WriteRegister implements [sim.Model].
func (m *Model) WriteRegister(bar, offset int, p []byte) {
	switch {
	case bar == msixBAR, bar == registersBAR && offset == driverVersion && len(p) == 1:
	case bar == doorbellsBAR && len(p) == 4:
		m.findDoorbells()
		copy(m.doorbells.memory[offset:], p)
	case bar == registersBAR && offset == adminLength && len(p) == 2 && !m.config.Old:
		m.adminSize = int(be.Uint16(p))
	case bar != registersBAR || len(p) != 4 || !m.writeWord(offset, be.Uint32(p)):
		m.refuse("a write of %x to %#x in BAR %d", p, offset, bar)
	}
}

func (m *Model) writeWord(offset int, value uint32) (allowed bool) {
	const run, reset = 1, 2
	switch recent := !m.config.Old; {
	case offset == adminPFN && value == 0, offset == driverStatus && value == reset && recent:
		m.Reset()
	case offset == adminDoorbell && m.running && value-m.executed <= page/commandSize:
		for ; m.executed != value; m.executed++ {
			m.execute(m.adminAt + uint64(m.executed*commandSize%page))
		}
	case m.running:
		return false
	case offset == adminPFN: // DPDK 24.11 knows no other way
		m.adminAt, m.running = uint64(value)*page, true
	case offset == adminBaseHigh && recent:
		m.adminAt = m.adminAt&(1<<32-1) | uint64(value)<<32
	case offset == adminBaseLow && recent:
		m.adminAt = m.adminAt>>32<<32 | uint64(value)
	case offset == driverStatus && value == run && m.adminSize == page:
		m.running = true
	default:
		return false
	}
	return true
}

// read and write stop the device if the bus refuses, which records why.
func (m *Model) read(iova uint64, n int) []byte {
	data := make([]byte, n)
	if m.bus.Read(iova, data) != nil {
		m.halted = true
	}
	return data
}

func (m *Model) write(iova uint64, data []byte) {
	if m.bus.Write(iova, data) != nil {
		m.halted = true
	}
}

// publish writes a descriptor, with the 8 bytes that hand it over last.
func (m *Model) publish(iova uint64, descriptor []byte, last int) {
	m.write(iova, descriptor[:last])
	m.write(iova+uint64(last+8), descriptor[last+8:])
	m.write(iova+uint64(last), descriptor[last:last+8])
}

// Poll implements [sim.Poller].
func (m *Model) Poll() (worked bool) {
	const burst = 64
	if down := !m.cable.Up(); m.configured && down != m.sawDown {
		m.sawDown = down
		m.bus.Interrupt(m.blocks * (1 - m.firstBlock)) // the management vector is last or first
	}
	for _, q := range m.tx[:m.config.Pairs] {
		if q != nil && !m.halted && m.send(q, burst) {
			worked, m.events[q.block] = true, true
		}
	}
	worked = m.cable.Deliver(burst, m.receive) || worked
	for block, news := range m.events[:m.blocks] {
		if news && m.unmasked(block) {
			m.events[block] = false
			m.mask(block)
			m.bus.Interrupt(m.firstBlock + block)
		}
	}
	return worked
}

const gqiMasked, dqoEnabled = 1 << 30, 1

func (m *Model) unmasked(block int) bool {
	value := m.doorbells.Read32(4 * (blockBells + block))
	if m.config.DQO {
		return value&dqoEnabled != 0
	}
	return value&gqiMasked == 0
}

// mask serves both formats, as the bit leaves dqoEnabled clear.
func (m *Model) mask(block int) { m.doorbells.Write32(4*(blockBells+block), gqiMasked) }
