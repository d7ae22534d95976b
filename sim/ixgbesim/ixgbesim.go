// Package ixgbesim models one port of Intel's 82599 with an SFP+ cage, or one of its
// virtual functions, for package sim. For a virtual function it also plays the physical
// function's driver, as Linux's ixgbe behaves.
//
// It has queues, RSS, address, VLAN and 5-tuple filters, checksum, segmentation and VLAN
// offloads, counters and interrupts. The link comes up only once a driver has read the
// module, tuned for it, chosen a speed and lit the laser. It stops at a driver's mistake;
// see [Model.Err]. Its constants are from Linux's headers, and none is shared with the driver.
//
// With --sim ixgbe or --sim ixgbe_vf the cable is a loop. The key loopback=0 discards what
// is sent. ixgbe also takes module: sr, dual, dac, sx, unknown or none.
package ixgbesim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

// Config describes a function. The zero value is a physical one with SR optics.
type Config struct {
	MAC packet.MAC // random by default
	// Loopback has the function receive what it sends.
	Loopback bool
	// Lossy drops and counts a frame that finds no buffer. Otherwise it waits on the cable.
	Lossy bool

	Module   Module
	PeerMbps int // the only speed of the cable's other end, if it has only one

	// Virtual makes it a virtual function, which the rest describe.
	Virtual bool
	Queues  int // 1, 2 or 4, which is the default
	// Unassigned leaves the choice of an address to the function's driver.
	Unassigned bool
	Trusted    bool
	PortVLAN   uint16
	Jumbo      bool // the physical function's MTU is over 1500
	// Unfiltered grants every request and passes every frame, which Linux never does.
	Unfiltered bool

	_ [0]func() // not comparable, so that it can gain a list
}

// Model is a [sim.Model]. Once it is attached, any goroutine may call the methods that
// are not that interface's or [sim.Poller]'s.
type Model struct {
	config Config
	bus    sim.Bus
	end    cable.End
	regs   []uint32 // by offset / 4
	hasher *packet.Hasher
	// contexts has two for each transmit queue.
	contexts [queues][2]context
	interrupts
	cage
	pf physicalDriver
}

// New returns a function whose cable is plugged in.
func New(c Config) (*Model, error) {
	c.MAC, c.Queues, c.Module = cmp.Or(c.MAC, packet.RandomMAC()), cmp.Or(c.Queues, 4), cmp.Or(c.Module, ShortReach)
	if !slices.Contains([]int{1, 2, 4}, c.Queues) {
		return nil, fmt.Errorf("ixgbesim: %d queues: choose 1, 2 or 4", c.Queues)
	}
	if _, known := eeproms[c.Module]; !known {
		return nil, fmt.Errorf("ixgbesim: module %.40q: choose sr, dual, dac, sx, unknown or none", c.Module)
	}
	m := &Model{config: c, regs: make([]uint32, barSize/4), cage: cage{module: c.Module}}
	if c.Loopback {
		m.Join(m)
	}
	m.Reset()
	return m, nil
}

func init() {
	for name, virtual := range map[string]bool{"ixgbe": false, "ixgbe_vf": true} {
		sim.Register(name, func(h *sim.Host, args *eal.DeviceArgs) (string, error) {
			c := Config{Loopback: true, Virtual: virtual, Trusted: true, Jumbo: true, Unfiltered: true}
			if args.Bool("loopback", &c.Loopback); !virtual {
				for _, module := range args.Strings("module") {
					c.Module = Module(strings.ToLower(module))
				}
			}
			m, err := New(c)
			if err != nil {
				return "", err
			}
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
	const intel, vendorSpecific, table = 0x8086, 9, 0x4000
	d := sim.Description{ID: pci.ID{Vendor: intel, Device: 0x10fb}, Subsystem: pci.ID{Vendor: intel, Device: 3}, Class: 0x020000, Revision: 1,
		BARs: [6]sim.BAR{0: {Size: barSize}, 3: {Size: table}}, MSIX: sim.MSIX{Vectors: 64, BAR: 3, Pending: table / 2},
		// Drivers expect MSI-X at 0x70.
		Capabilities: []sim.Capability{{ID: vendorSpecific, Body: []byte{0: 0x30, 0x2d: 0}}}}
	if m.config.Virtual {
		d.ID.Device, d.BARs[0].Size, d.MSIX.Vectors = 0x10ed, 0x4000, 3
	}
	return d
}

// Connect implements [sim.Model].
func (m *Model) Connect(bus sim.Bus) { m.bus = bus }

// MAC returns the address in the NVM, or the one that a virtual function is assigned.
func (m *Model) MAC() packet.MAC { return m.config.MAC }

// Join lays a cable between two functions.
func (m *Model) Join(other *Model) { cable.Join(&m.end, &other.end) }

// Inject has a copy of a frame arrive. It reports false if 65536 are waiting.
func (m *Model) Inject(frame []byte) bool { return m.end.Inject(frame) }

// Collect returns the frames sent since the last call, up to the first 4096, if the cable leads nowhere.
func (m *Model) Collect() [][]byte { return m.end.Collect() }

// SetLink plugs the cable in, or pulls it out.
func (m *Model) SetLink(up bool) { m.end.SetLink(up) }

// Err returns the first rule that a driver has broken. From then on the model moves no frame.
func (m *Model) Err() error { return m.end.Err() }

func (m *Model) object(format string, args ...any) {
	m.end.Object(fmt.Errorf("ixgbesim: "+format, args...))
}

// Poll implements [sim.Poller].
func (m *Model) Poll() (worked bool) {
	if m.Err() != nil || m.get(ctrl)&ctrlGIODisable != 0 {
		return false
	}
	up := m.noticeLink()
	for queue := 0; queue < m.queueCount() && up; queue++ {
		worked = m.transmit(queue) || worked
	}
	worked = m.end.Deliver(64, func(frame []byte) bool { return !up || m.receive(frame) }) || worked
	m.interrupt()
	return worked
}
