package enasim

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

var le = binary.LittleEndian

// From ena_regs_defs.h.
const (
	regVersion, regController, regCaps      = 0x00, 0x04, 0x08
	regAQBase, regAQCaps, regAQDoorbell     = 0x10, 0x18, 0x2c
	regACQBase, regACQCaps                  = 0x20, 0x28
	regAENQCaps, regAENQBase, regAENQHead   = 0x34, 0x38, 0x40
	regInterruptMask, regControl, regStatus = 0x4c, 0x54, 0x58
	regReadRequest, regReadReply, regsEnd   = 0x5c, 0x60, 0x68

	statusReady, statusResetting, statusFatal = 0x01, 0x08, 0x20
)

// The model's own choices, which replies to commands tell a driver.
const (
	doorbellsAt, unmasksAt = 0x1000, 0x2000 // a word for each queue
	maxQueues              = 2 * maxPairs
	maxDepth, maxLLQDepth  = 8192, 1024
	llqSpan                = maxLLQDepth * 128
	maxMTU, maxDescriptors = 9216, 17
	maxHeader              = 96
)

// enum ena_admin_aenq_group.
const groupLink, groupFatal, groupWarning, groupNotification, groupKeepAlive, groupResetRequest = 0, 1, 2, 3, 4, 7

const adminEntry = 64

// state is what a reset clears.
type state struct {
	regs             [regsEnd / 4]uint32
	commands, events uint16 // served and sent
	groups           uint32
	toldLink         *bool
	toldHints, told  bool // the latter of a failure
	keptAlive        time.Time

	rxOffset   bool // the driver allows it
	mtu        int
	largestMTU int // since the reset: a frame may have been posted before the MTU fell
	entryLen   int // of the LLQ
	accelerate uint16
	sqs        [maxQueues]*submissions
	cqs        [maxQueues]*completions
	table      []uint16
	key        []byte
	selected   [16]uint16
	hasher     *packet.Hasher

	sent, received struct{ bytes, packets uint64 }
}

// Describe implements [sim.Model].
func (m *Model) Describe() sim.Description {
	d := sim.Description{ID: pci.ID{Vendor: 0x1d0f, Device: 0xec20}, Class: 0x020000, MSIX: sim.MSIX{Vectors: 1 + m.config.Pairs, BAR: 1, Pending: 0x800}}
	d.BARs[0].Size, d.BARs[1].Size = 0x4000, 0x1000
	if !m.config.NoLLQ {
		d.BARs[2] = sim.BAR{Size: maxQueues * llqSpan, Prefetchable: true}
	}
	return d
}

// Connect implements [sim.Model].
func (m *Model) Connect(bus sim.Bus) {
	if m.bus, m.llq = bus, bus.Doorbells(2); m.llq == nil && !m.config.NoLLQ {
		m.llq = make([]byte, maxQueues*llqSpan)
	}
	m.Reset()
}

// Reset implements [sim.Model].
func (m *Model) Reset() {
	m.state = state{mtu: 1500, largestMTU: 1500, key: []byte("this device's own key, of forty letters.")}
	m.selected = [16]uint16{hashPorts, hashPorts, hashPorts, hashPorts, hashAddresses, hashAddresses, hashAddresses}
	m.rehash()
	m.locked(func() { m.failure, m.losses = 0, Losses{} })
}

func (m *Model) register(offset int) uint32 {
	switch {
	case offset == regVersion:
		return 0x0200
	case offset == regController:
		return 0x01000001
	case offset == regCaps:
		// Contiguous queues, the longest timeout for a reset, and 48 address bits. Commands keep a driver's
		// own timeout, as DPDK's wait fails at random for one that is not whole seconds.
		return 1 | 31<<1 | 48<<8
	case offset == regStatus && m.regs[regControl/4]&1 != 0:
		return statusReady | statusResetting
	case offset == regStatus && m.failing(FatalError):
		return statusReady | statusFatal
	case offset == regStatus:
		return statusReady
	}
	return 0
}

func (m *Model) address(offset int) uint64 {
	return uint64(m.regs[offset/4]) | uint64(m.regs[offset/4+1])<<32
}

// ReadRegister implements [sim.Model].
func (m *Model) ReadRegister(bar, offset int, p []byte) {
	if bar == 0 && len(p) == 4 {
		le.PutUint32(p, m.register(offset))
	}
}

// WriteRegister implements [sim.Model].
func (m *Model) WriteRegister(bar, offset int, p []byte) {
	if bar == 2 {
		copy(m.llq[offset:], p)
		return
	} else if bar != 0 {
		return
	} else if len(p) != 4 || offset%4 != 0 {
		m.refuse("a write of %d bytes to register %#x", len(p), offset)
		return
	}
	value := le.Uint32(p)
	switch sq, cq := uint(offset-doorbellsAt)/4, uint(offset-unmasksAt)/4; {
	case sq < maxQueues && m.sqs[sq] != nil:
		m.ring(m.sqs[sq], uint16(value))
	case cq < maxQueues && m.cqs[cq] != nil:
		m.cqs[cq].unmask(value)
	case offset == regControl && value&1 != 0:
		m.note("reset for reason %d", value>>28)
		m.Reset()
		m.regs[regControl/4] = value
	case offset == regReadRequest: // the "readless" way, by DMA
		m.publish(m.address(regReadReply), le.AppendUint32(le.AppendUint32(nil, value), m.register(int(value>>16))), 0)
	case offset < regsEnd:
		if m.regs[offset/4] = value; offset == regAQDoorbell {
			m.serveCommands()
		}
	case cq >= maxQueues: // Linux may unmask a queue that it has destroyed
		m.refuse("a write to %#x, where there is no register", offset)
	}
}

// mapped returns the word behind a register that a driver has mapped, or nil on a bus without such memory.
func (m *Model) mapped(offset int) *uint32 {
	if memory := m.bus.Doorbells(0); memory != nil {
		return &shm.View[uint32](memory, uint64(offset), 1)[0]
	}
	return nil
}

func load(word *uint32) uint32 {
	return le.Uint32(binary.NativeEndian.AppendUint32(nil, barrier.LoadAcquire32(word)))
}

func (m *Model) read(address uint64, n int) []byte {
	data := make([]byte, n)
	if err := m.bus.Read(address, data); err != nil {
		m.refuse("%w", err)
	}
	return data
}

func (m *Model) write(address uint64, data []byte) {
	if len(data) == 0 {
		return
	} else if err := m.bus.Write(address, data); err != nil {
		m.refuse("%w", err)
	}
}

// publish writes an entry, and last the word that tells a driver of it.
func (m *Model) publish(address uint64, entry []byte, last int) {
	m.write(address, entry[:last])
	m.write(address+uint64(last)+4, entry[last+4:])
	m.write(address+uint64(last), entry[last:][:4])
}

// phase is the bit that marks entries on each turn of a ring.
func phase(position uint16, depth int) byte { return byte(1 - int(position)/depth%2) }

// adminDepth returns the depth of one of the three admin rings, or 0 if it is not set up.
func (m *Model) adminDepth(caps int) int {
	if value := m.regs[caps/4]; value>>16 == adminEntry && value&(value-1)&0xffff == 0 {
		return int(value & 0xffff)
	}
	return 0
}

func (m *Model) interruptAdmin() {
	if m.regs[regInterruptMask/4]&1 == 0 {
		m.bus.Interrupt(0)
	}
}

// event reports false if the driver does not want the event, or has no room for it yet.
func (m *Model) event(group, syndrome uint16, body []byte) bool {
	depth := m.adminDepth(regAENQCaps)
	if depth == 0 || m.groups>>group&1 == 0 || uint16(m.regs[regAENQHead/4]) == m.events {
		return false
	}
	entry := make([]byte, adminEntry)
	le.PutUint16(entry, group)
	le.PutUint16(entry[2:], syndrome)
	entry[4] = phase(m.events, depth)
	copy(entry[16:], body)
	m.publish(m.address(regAENQBase)+uint64(int(m.events)%depth*adminEntry), entry, 4)
	m.events++
	m.interruptAdmin()
	return true
}

// hints is struct ena_admin_ena_hw_hints.
func (m *Model) hints() []byte {
	timeout := uint16(m.config.Timeout.Milliseconds())
	return pack(0, timeout, timeout, 0, timeout)
}

func (m *Model) sendEvents() {
	const updateHints = 2
	if up := m.end.Up(); (m.toldLink == nil || *m.toldLink != up) && m.event(groupLink, 0, pack(up)) {
		m.toldLink = &up
	}
	m.toldHints = m.toldHints || m.config.Timeout == 0 || m.event(groupNotification, updateHints, m.hints())
	m.told = m.told || m.failing(AsksForReset) && m.event(groupResetRequest, 0, nil) || m.failing(FatalError) && m.event(groupFatal, 0, nil)
	if time.Since(m.keptAlive) > min(cmp.Or(m.config.Timeout/8, time.Second), time.Second) && !m.failing(StopsKeepAlive, FatalError) {
		if lost := m.lost(); m.event(groupKeepAlive, 0, pack(lost.RxDrops, lost.TxDrops)) {
			m.keptAlive = time.Now()
		}
	}
}

// pack lays out values of fixed size in the device's byte order.
func pack[T any](values ...T) []byte {
	data, err := binary.Append(nil, le, values)
	if err != nil {
		panic(err)
	}
	return data
}
