// Package mlx5model is a ConnectX adapter at the level of registers and DMA.
//
// It refuses what firmware refuses, and says why in its [Model.Trace] and
// [Model.Errors]. docs/mlx5-model.md lists what it has and lacks.
//
// Each file adds its part from an init function: commands with addCommands,
// general objects with addGeneralObject, work requests with addRequest, and
// capabilities or background work with addEngine.
package mlx5model

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

var be = binary.BigEndian

// The layout of BAR 0, in pages of prm.UARSize after the initialization segment.
const (
	logBARMiB   = 2
	barSize     = 1 << (20 + logBARMiB)
	msixPage    = 8
	firstUAR    = 16
	endUAR      = 512 // the pages from here on are free for engines
	msixVectors = 16
)

// Model is one function of an adapter, and a sim.Model. Its other exported
// methods are for tests: any goroutine may call them, but not from inside Bus.Do.
type Model struct {
	config  Config
	profile profile
	bus     sim.Bus
	epoch   time.Time

	// These are set by Pair.
	lag         *lag
	lagIndex    int
	adapterGUID uint64
	// subfunctions is set by Subdivide.
	subfunctions []*Model

	function
	wire    wire
	faults  faults
	record  record
	scratch scratch
	usage   Usage
}

// function is the state that a reset clears.
type function struct {
	queueAddress uint64 // of the command queue
	nicInterface uint32
	heartbeat    uint32
	health       health
	held         uint32 // the command slots that a fault keeps waiting

	phase         phase
	issi          uint32
	limits, caps  Capabilities
	firmwarePages []uint64
	pagesWanted   int

	objects   map[objectKey]resource
	lastID    map[Kind]uint32
	uars      []*uar
	eqs       []*eq
	senders   []*sendQueue
	receivers []*rq
	virtqs    []*virtq
	rootTable *flowTable
	port      port
	eswitch   eswitch
	regex     regexEngines
}

// scratch keeps the packet path free of allocation.
type scratch struct {
	word     [4]byte
	cqe, eqe [64]byte
	request  [16 * prm.BlockSize]byte
	scatter  [maxReceiveStride]byte
	match    [matchSize]byte
	received frame
	// A frame as gathered, as cut by TSO, as sent, and stripped of its tag.
	frame, cut, sent, bare []byte
}

// engine is an optional part of the adapter. Any function may be nil.
type engine struct {
	// advertise adds its capabilities, if the profile has it. It runs at each reset.
	advertise func(m *Model, c Capabilities)
	// poll does its background work while the function is running.
	poll func(m *Model) (worked bool)
	// doorbell takes a write to the pages from endUAR on. Stores through a
	// mapping bypass it, and poll finds them with takeDoorbell.
	doorbell func(m *Model, offset int, value []byte)
}

var engines []engine

func addEngine(e engine) { engines = append(engines, e) }

// New returns an adapter at power-on.
func New(config Config) (*Model, error) {
	p, err := findProfile(config.Profile)
	if err != nil {
		return nil, err
	}
	if config.Ordering != nil {
		p.ordering = *config.Ordering
	}
	if config.MAC == (packet.MAC{}) {
		config.MAC = packet.RandomMAC()
	}
	m := &Model{config: config, profile: p, epoch: time.Now()}
	if config.Loopback {
		m.wire.peer = m.receive
	}
	m.Reset()
	return m, nil
}

// MAC returns the permanent address.
func (m *Model) MAC() packet.MAC { return m.config.MAC }

// Describe implements sim.Model.
func (m *Model) Describe() sim.Description {
	const mellanox, ethernetClass = 0x15b3, 0x020000
	return sim.Description{
		ID:        pci.ID{Vendor: mellanox, Device: m.profile.device},
		Subsystem: pci.ID{Vendor: mellanox, Device: 1},
		Class:     ethernetClass,
		BARs:      [6]sim.BAR{{Size: barSize, Wide: true}, subfunctionBAR: m.describeSubfunctions()},
		MSIX:      sim.MSIX{Vectors: msixVectors, Table: msixPage * prm.UARSize, Pending: (msixPage + 1) * prm.UARSize},
	}
}

// Connect implements sim.Model.
func (m *Model) Connect(bus sim.Bus) {
	m.bus = bus
	for i, s := range m.subfunctions {
		s.Connect(subfunctionBus{bus, i})
	}
}

// Reset implements sim.Model. The wire, the records and pending faults outlast it.
func (m *Model) Reset() {
	for _, s := range m.subfunctions {
		s.Reset()
	}
	m.abandonObjects()
	m.function = function{phase: disabled, objects: map[objectKey]resource{}, lastID: map[Kind]uint32{}, port: newPort(m.config.MAC)}
	m.limits = m.advertise()
	m.caps = m.limits.clone()
	if page := m.caps[prm.CapTypeRoCE]; page != nil { // a driver must ask for it
		prm.RoCECapOwnSourcePort.Set(page, false)
	}
}

// Poll implements sim.Poller.
func (m *Model) Poll() (worked bool) {
	if m.phase != running || m.health.failed {
		m.wire.take() // nobody is listening
		return false
	}
	for _, u := range m.uars {
		worked = m.pollUAR(u) || worked
	}
	for _, q := range m.senders {
		m.eswitch.sending = q.owner
		worked = m.runSendQueue(q) || worked
	}
	m.eswitch.sending = nil
	worked = m.receiveInjected() || worked
	for _, q := range m.receivers {
		worked = m.endMerge(q) || worked
		worked = m.endSession(q.cq) || worked
		worked = m.flushRQ(q) || worked
	}
	for _, e := range engines {
		worked = e.poll != nil && e.poll(m) || worked
	}
	return worked
}

// do runs f for another goroutine.
func (m *Model) do(f func()) {
	if m.bus == nil {
		f()
		return
	}
	m.bus.Do(f)
}

func without[T comparable](list []T, gone T) []T {
	return slices.DeleteFunc(list, func(v T) bool { return v == gone })
}

func alignUp(n, to int) int { return (n + to - 1) &^ (to - 1) }
