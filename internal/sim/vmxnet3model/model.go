// Package vmxnet3model plays VMware's vmxnet3 for tests. It has what QEMU's device lacks:
// revision 4, RSS, TCP segmentation, skipped buffers, and doorbells that matter.
// Its layouts are those of Linux's vmxnet3_defs.h, written apart from the driver's.
package vmxnet3model

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

var le = binary.LittleEndian

// Model is one adapter. Set its fields before a driver opens it, or inside Device.Do.
type Model struct {
	cable.End
	MAC       packet.MAC
	Revisions uint32 // a bit for each that it offers
	// Skip has it pass over every so many receive buffers, in either of the ways that Linux expects.
	Skip int
	// Corrupt may change a completion before the driver sees it.
	Corrupt func(completion []byte)
	// Missed counts as frames that found no buffer.
	Missed uint64

	bus       sim.Bus
	commands  []string
	doorbells []byte
	state
}

// state is what a reset clears.
type state struct {
	revision, result uint32
	address          uint64 // of the shared structure
	station          packet.MAC
	active, linked   bool
	shared           driverShared
	groups           []byte
	rss              rssConf
	udpFields        packet.HashFields
	hasher           *packet.Hasher
	tx, rx           []queue
}

type driverShared struct {
	Magic, Size, Version, Guest, Revision, UPT uint32
	Features, Private, Queues                  uint64
	PrivateLen, QueuesLen, MTU                 uint32
	MaxRxBuffers                               uint16
	TxQueues, RxQueues                         uint8
	_                                          [4]uint32
	AutoMask, Interrupts, EventVector          uint8
	_                                          [25]uint8
	InterruptsOff                              uint32
	_                                          [2]uint32
	RxMode                                     uint32
	GroupsLen, _                               uint16
	Groups                                     uint64
	VLANs                                      [128]uint32
	RSSVersion, RSSLen                         uint32
	RSS                                        uint64
	_                                          [4]uint64
	Events, _, Argument                        uint32
}

type rssConf struct {
	Types, Function, KeySize, TableSize uint16
	Key                                 [40]byte
	Table                               [128]byte
}

// New returns an adapter with revisions 1 to 4.
func New() *Model { return &Model{MAC: packet.RandomMAC(), Revisions: 0xf} }

func init() {
	sim.Register("vmxnet3", func(h *sim.Host, _ *eal.DeviceArgs) (string, error) {
		m := New()
		cable.Join(&m.End, &m.End)
		device, err := h.Attach(m, sim.Slot{})
		if err != nil {
			return "", err
		}
		return device.Address(), nil
	})
}

func (m *Model) Describe() sim.Description {
	return sim.Description{
		ID: pci.ID{Vendor: 0x15ad, Device: 0x07b0}, Class: 0x020000, Revision: 1,
		BARs: [6]sim.BAR{{Size: 4096}, {Size: 4096}, {Size: 8192}}, MSIX: sim.MSIX{Vectors: 25, BAR: 2, Pending: 4096},
	}
}

func (m *Model) Connect(bus sim.Bus) {
	if m.bus, m.doorbells = bus, bus.Doorbells(0); m.doorbells == nil {
		m.doorbells = make([]byte, 4096) // this bus calls WriteRegister instead
	}
}

func (m *Model) Reset() { m.state = state{station: m.MAC} }

func (m *Model) require(ok bool, format string, args ...any) bool {
	if !ok {
		m.Object(fmt.Errorf("vmxnet3: "+format, args...))
	}
	return ok
}

func (m *Model) load(address uint64, into any) {
	raw := make([]byte, binary.Size(into))
	if len(raw) > 0 && m.require(m.bus.Read(address, raw) == nil, "cannot read %#x", address) {
		_, _ = binary.Decode(raw, le, into) // raw has its size
	}
}

func (m *Model) store(address uint64, data []byte) {
	m.require(m.bus.Write(address, data) == nil, "cannot write %#x", address)
}

func (m *Model) ReadRegister(bar, offset int, p []byte) {
	station := slices.Concat(m.station[:], []byte{0, 0})
	if bar == 1 && m.require(len(p) == 4, "a read of %d bytes", len(p)) {
		le.PutUint32(p, map[int]uint32{0: m.Revisions, 8: 1, 0x20: m.result, 0x28: le.Uint32(station), 0x30: le.Uint32(station[4:])}[offset])
	}
}

func (m *Model) WriteRegister(bar, offset int, p []byte) {
	if bar == 0 {
		copy(m.doorbells[offset:], p)
	}
	if bar != 1 || !m.require(len(p) == 4, "a write of %d bytes", len(p)) {
		return
	}
	switch value := le.Uint32(p); offset {
	case 0:
		m.require(bits.OnesCount32(value) == 1 && value&m.Revisions != 0, "revision bits %#x", value)
		m.revision = uint32(bits.Len32(value))
	case 0x10:
		m.address = uint64(value)
	case 0x18:
		m.address |= uint64(value) << 32
	case 0x20:
		m.result = m.command(value)
	case 0x28:
		copy(m.station[:], p)
	case 0x30:
		copy(m.station[4:], p)
	case 0x40:
		m.setEvents(0, value)
	}
}

const eventsAt = 696

func (m *Model) setEvents(set, taken uint32) {
	var events uint32
	m.load(m.address+eventsAt, &events)
	m.store(m.address+eventsAt, le.AppendUint32(nil, events&^taken|set))
	if set != 0 {
		m.bus.Interrupt(int(m.shared.EventVector))
	}
}

// StopQueue reports that the first transmit queue has stopped with an error. Call it inside Device.Do.
func (m *Model) StopQueue(code uint32) {
	m.store(m.tx[0].at+80, le.AppendUint64(nil, 1|uint64(code)<<32))
	m.setEvents(2, 0)
}

var commandNames = map[uint32]string{
	0xcafe0000: "ACTIVATE_DEV", 0xcafe0001: "QUIESCE_DEV", 0xcafe0002: "RESET_DEV", 0xcafe0003: "UPDATE_RX_MODE",
	0xcafe0004: "UPDATE_MAC_FILTERS", 0xcafe0005: "UPDATE_VLAN_FILTERS", 0xcafe0006: "UPDATE_RSSIDT", 0xcafe0009: "UPDATE_FEATURE",
	0xcafe000e: "SET_COALESCE", 0xcafe0010: "SET_RSS_FIELDS",
	0xf00d0000: "GET_QUEUE_STATUS", 0xf00d0001: "GET_STATS", 0xf00d0002: "GET_LINK", 0xf00d0003: "GET_PERM_MAC_LO",
	0xf00d0004: "GET_PERM_MAC_HI", 0xf00d0008: "GET_CONF_INTR", 0xf00d000a: "GET_TXDATA_DESC_SIZE", 0xf00d000b: "GET_COALESCE",
	0xf00d000c: "GET_RSS_FIELDS",
}

// TakeCommands returns the names of the commands given since the last call. Any goroutine may call it.
func (m *Model) TakeCommands() (names []string) {
	m.bus.Do(func() { names, m.commands = m.commands, nil })
	return names
}

func (m *Model) command(code uint32) uint32 {
	name, known := commandNames[code]
	if m.require(known, "command %#x", code) && !slices.Contains(m.commands, name) {
		m.commands = append(m.commands, name)
	}
	var now driverShared
	if m.active && code>>16 == 0xcafe && code > 0xcafe0002 {
		m.load(m.address, &now)
	}
	switch name {
	case "ACTIVATE_DEV":
		if m.active = m.activate(); !m.active {
			return 1
		}
	case "QUIESCE_DEV":
		m.active = false
	case "RESET_DEV":
		m.state = state{revision: m.revision, station: m.station}
	case "UPDATE_RX_MODE":
		m.shared.RxMode = now.RxMode
	case "UPDATE_VLAN_FILTERS":
		m.shared.VLANs = now.VLANs
	case "UPDATE_MAC_FILTERS":
		m.groups = make([]byte, now.GroupsLen)
		m.load(now.Groups, m.groups)
	case "UPDATE_RSSIDT":
		m.load(now.RSS+48, &m.rss.Table)
		m.setHasher()
	case "SET_RSS_FIELDS":
		m.require(m.revision >= 4, "%s in revision %d", name, m.revision)
		m.udpFields = pick(now.Argument>>2, packet.HashUDPv4, packet.HashUDPv6)
		m.setHasher()
	case "GET_RSS_FIELDS":
		return uint32(m.rss.Types>>1&1|m.rss.Types>>2&2) | flag(m.udpFields&packet.HashUDPv4 != 0, 2) | flag(m.udpFields&packet.HashUDPv6 != 0, 3)
	case "GET_STATS":
		m.storeStats()
	case "GET_LINK":
		return 10000<<16 | flag(m.Up(), 0)
	case "GET_PERM_MAC_LO":
		return le.Uint32(m.MAC[:])
	case "GET_PERM_MAC_HI":
		return uint32(le.Uint16(m.MAC[4:]))
	case "GET_TXDATA_DESC_SIZE":
		return 128
	}
	return 0
}

func flag(set bool, bit int) uint32 {
	if set {
		return 1 << bit
	}
	return 0
}

func pick(set uint32, fields ...packet.HashFields) (picked packet.HashFields) {
	for bit, field := range fields {
		picked |= field * packet.HashFields(set>>bit&1)
	}
	return picked
}

func (m *Model) activate() bool {
	s := &m.shared
	m.load(m.address, s)
	tx, rx := int(s.TxQueues), int(s.RxQueues)
	if !m.require(s.Magic == 3133079265 && m.revision != 0 && s.Revision == 1 && s.UPT == 1 && s.Guest>>2&15 == 1, "the driver's identity: %+v", s) ||
		!m.require(s.MTU >= 60 && s.MTU <= 9000 && s.Interrupts > s.EventVector, "an MTU of %d, and %d interrupts", s.MTU, s.Interrupts) ||
		!m.require(tx >= 1 && tx <= 8 && rx <= 8 && bits.OnesCount(uint(rx)) == 1, "%d and %d queues", tx, rx) ||
		!m.require(s.Queues%128 == 0 && int(s.QueuesLen) == (tx+rx)*256, "%d bytes of queues at %#x", s.QueuesLen, s.Queues) {
		return false
	}
	queues := make([]queue, tx+rx)
	for i := range queues {
		if !m.loadQueue(&queues[i], s.Queues+uint64(i)*256, i < tx) {
			return false
		}
	}
	m.tx, m.rx, m.linked = queues[:tx], queues[tx:], m.Up()
	clear(m.doorbells)
	if s.Features&2 != 0 && m.require(s.RSSVersion == 1 && int(s.RSSLen) == binary.Size(m.rss), "RSS settings of %d bytes", s.RSSLen) {
		m.load(s.RSS, &m.rss)
		m.setHasher()
	}
	return true
}

func (m *Model) setHasher() {
	r, fields := &m.rss, pick(uint32(m.rss.Types), packet.HashIPv4, packet.HashTCPv4, packet.HashIPv6, packet.HashTCPv6)
	if m.require(r.Function == 1 && r.KeySize == 40 && r.TableSize-1 < 128 && int(slices.Max(r.Table[:])) < len(m.rx), "RSS settings %+v", r) {
		m.hasher, _ = packet.NewHasher(r.Key[:], fields|m.udpFields) // the key is long enough
	}
}

// storeStats counts every frame as unicast.
func (m *Model) storeStats() {
	for i, q := range slices.Concat(m.tx, m.rx) {
		if m.active {
			m.store(q.at+88+16, le.AppendUint64(le.AppendUint64(nil, q.packets), q.bytes))
		}
		if m.active && i == len(m.tx) {
			m.store(q.at+88+64, le.AppendUint64(nil, m.Missed))
		}
	}
}
