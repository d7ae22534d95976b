package toynic

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/sim"
)

var le = binary.LittleEndian

// model is the device. A DMA that fails is a fault, which fails the test when
// the machine closes, so the model looks at no errors.
type model struct {
	bus       sim.Bus
	doorbells barrier.Region
	registers [2 * txBlock]byte
	rx, tx    uint16 // descriptors finished
	frame     []byte // gathered so far
	whole     bool   // the frame waits for a receive buffer
}

func init() {
	sim.Register("toy", func(h *sim.Host, _ *eal.DeviceArgs) (string, error) {
		device, err := h.Attach(new(model), sim.Slot{})
		if err != nil {
			return "", err
		}
		return device.Address(), nil
	})
}

func (m *model) Describe() sim.Description {
	return sim.Description{ID: deviceID, Class: 0x020000, BARs: [6]sim.BAR{{Size: barSize}}}
}

func (m *model) Connect(bus sim.Bus) {
	m.bus = bus
	m.doorbells, _ = barrier.NewRegion(bus.Doorbells(0)[doorbells:], le) // pages are aligned
}

func (m *model) Reset() {
	*m = model{bus: m.bus, doorbells: m.doorbells}
	m.doorbells.Write16(rxBlock, 0)
	m.doorbells.Write16(txBlock, 0)
}

func (m *model) ReadRegister(_, offset int, p []byte)  { copy(p, m.register(offset)) }
func (m *model) WriteRegister(_, offset int, p []byte) { copy(m.register(offset), p) }
func (m *model) register(offset int) []byte            { return m.registers[min(offset, len(m.registers)):] }

func (m *model) Poll() (worked bool) {
	for range 64 {
		switch {
		case !m.whole && m.tx != m.doorbells.Read16(txBlock):
			m.gather()
		case m.whole && m.rx != m.doorbells.Read16(rxBlock):
			m.deliver()
		default:
			return worked
		}
		worked = true
	}
	return worked
}

func (m *model) gather() {
	at, d := m.fetch(txBlock, &m.tx)
	segment := make([]byte, le.Uint32(d[descLength:]))
	_ = m.bus.Read(le.Uint64(d[descAddressLow:]), segment)
	m.frame, m.whole = append(m.frame, segment...), le.Uint32(d[descFlags:])&flagMore == 0
	m.store(at+descFlags, flagDone)
}

func (m *model) deliver() {
	at, d := m.fetch(rxBlock, &m.rx)
	_ = m.bus.Write(le.Uint64(d[descAddressLow:]), m.frame[:min(len(m.frame), int(le.Uint32(d[descLength:])))])
	m.store(at+descLength, uint32(len(m.frame)))
	m.store(at+descFlags, flagDone)
	m.frame, m.whole = m.frame[:0], false
}

// fetch reads a ring's next descriptor, and returns its address too.
func (m *model) fetch(block int, next *uint16) (at uint64, d [descSize]byte) {
	at = le.Uint64(m.register(block+regBaseLow)) + uint64(uint32(*next)%le.Uint32(m.register(block+regDepth)))*descSize
	*next++
	_ = m.bus.Read(at, d[:])
	return at, d
}

func (m *model) store(at uint64, v uint32) { _ = m.bus.Write(at, le.AppendUint32(nil, v)) }
