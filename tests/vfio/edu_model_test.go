package vfio

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/sim"
)

// BAR 0 of QEMU's teaching device, from docs/specs/edu in QEMU.
const (
	eduInverter    = 0x04 // reads back the complement of what was written
	eduIRQStatus   = 0x24
	eduIRQRaise    = 0x60
	eduIRQAck      = 0x64
	eduSource      = 0x80
	eduDestination = 0x88
	eduCount       = 0x90
	eduCommand     = 0x98

	eduStart     = 1 // bits of eduCommand
	eduToMemory  = 2
	eduInterrupt = 4

	eduDMADone = 0x100   // in eduIRQStatus
	eduBuffer  = 0x40000 // the DMA address of the device's own memory
)

// eduModel is that device without its factorial unit. An address must be written
// in one piece, so it takes those as doorbells and the rest as registers.
type eduModel struct {
	bus       sim.Bus
	registers map[int]uint32
	buffer    [4096]byte
}

func (*eduModel) Describe() sim.Description {
	return sim.Description{
		ID: pci.ID{Vendor: 0x1234, Device: 0x11e8}, Subsystem: pci.ID{Vendor: 0x1af4, Device: 0x1100},
		Class: 0x00ff00, Revision: 0x10, BARs: [6]sim.BAR{{Size: 1 << 20}}, MSIVectors: 1, NoReset: true,
	}
}

func (m *eduModel) Connect(bus sim.Bus) {
	m.bus = bus
	m.Reset()
}

func (m *eduModel) Reset() { m.registers = map[int]uint32{} }

func (m *eduModel) ReadRegister(_, offset int, p []byte) {
	if len(p) == 4 {
		binary.LittleEndian.PutUint32(p, m.registers[offset])
	}
}

func (m *eduModel) WriteRegister(_, offset int, p []byte) {
	if len(p) != 4 {
		return
	}
	switch v := binary.LittleEndian.Uint32(p); offset {
	case eduInverter:
		m.registers[offset] = ^v
	case eduIRQRaise:
		m.raise(v)
	case eduIRQAck:
		m.registers[eduIRQStatus] &^= v
	case eduCount, eduCommand:
		m.registers[offset] = v
	}
}

func (m *eduModel) raise(cause uint32) {
	m.registers[eduIRQStatus] |= cause
	m.bus.Interrupt(0)
}

// Poll interrupts even after a fault, as QEMU's device does.
func (m *eduModel) Poll() bool {
	command := m.registers[eduCommand]
	if command&eduStart == 0 {
		return false
	}
	address := func(offset int) uint64 { return binary.LittleEndian.Uint64(m.bus.Doorbells(0)[offset:]) }
	source, destination, count := address(eduSource), address(eduDestination), m.registers[eduCount]
	if command&eduToMemory != 0 {
		_ = m.bus.Write(destination, m.buffer[source-eduBuffer:][:count]) // the bus records a fault
	} else {
		_ = m.bus.Read(source, m.buffer[destination-eduBuffer:][:count])
	}
	m.registers[eduCommand] &^= eduStart
	if command&eduInterrupt != 0 {
		m.raise(eduDMADone)
	}
	return true
}
