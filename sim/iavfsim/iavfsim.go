// Package iavfsim models a virtual function of Intel's 700 or 800 series for package sim,
// together with the Linux driver of its physical function (PF), which answers its mailbox.
//
// It has several queues with RSS, address and VLAN filters, checksum, VLAN and TCP
// segmentation offloads, interrupts and resets. Where a real adapter would report a
// malicious driver, it stops the queue; see [Model.Err]. It offers only the legacy
// descriptors, and no flow director or tunnel offloads.
//
// With --sim iavf the cable is a loop. The keys are loopback (0 discards what is sent),
// pf (ice, ice-svm or i40e), trust and spoofchk.
package iavfsim

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

var le = binary.LittleEndian

// PF is the driver of the physical function, as of Linux 6.12.
type PF string

// The drivers.
const (
	Ice           PF = "ice"     // an E810 in double VLAN mode
	IceSingleVLAN PF = "ice-svm" // an E810 with older firmware
	I40e          PF = "i40e"    // an X710
)

// Config describes a virtual function. The zero value is a trusted one of an E810.
type Config struct {
	PF PF
	// MAC, unless it is zero, is an address that the administrator has set.
	MAC packet.MAC
	// Untrusted and SpoofCheck are Linux's defaults: "trust off" and "spoofchk on".
	Untrusted, SpoofCheck bool
	// MaxQueues is how many queue pairs the PF can spare: 4 to 16, and 16 by default.
	// The function has 4 until its driver asks for more.
	MaxQueues int
	// Lossy discards a frame for which there is no buffer. Otherwise the frame waits.
	Lossy bool
	// Loopback has the function receive what it sends.
	Loopback bool

	_ [0]func() // not comparable, so that it can gain a list
}

// Model is a [sim.Model]. Once it is attached, any goroutine may call the methods that
// are not that interface's or [sim.Poller]'s.
type Model struct {
	config Config
	bus    sim.Bus
	cable  cable.End
	tails  barrier.Region

	// These outlast a reset.
	mac        packet.MAC
	pairs      int
	toPF, toVF adminRing
	silent     bool
	commands   map[string]bool

	function
}

// New returns a function whose link is up.
func New(c Config) (*Model, error) {
	c.PF, c.MaxQueues = cmp.Or(c.PF, Ice), cmp.Or(c.MaxQueues, maxPairs)
	if !slices.Contains([]PF{Ice, IceSingleVLAN, I40e}, c.PF) {
		return nil, fmt.Errorf("iavfsim: PF driver %q: choose %s, %s or %s", c.PF, Ice, IceSingleVLAN, I40e)
	}
	if c.MaxQueues < defaultPairs || c.MaxQueues > maxPairs {
		return nil, fmt.Errorf("iavfsim: %d queue pairs: choose %d to %d", c.MaxQueues, defaultPairs, maxPairs)
	}
	m := &Model{config: c, mac: c.MAC, pairs: defaultPairs, commands: map[string]bool{}}
	if c.Loopback {
		m.Join(m)
	}
	return m, nil
}

func init() { sim.Register("iavf", attach) }

func attach(h *sim.Host, args *eal.DeviceArgs) (string, error) {
	c, trusted, pf := Config{Loopback: true}, true, ""
	args.Bool("loopback", &c.Loopback)
	args.Bool("trust", &trusted)
	args.Bool("spoofchk", &c.SpoofCheck)
	args.Choice("pf", &pf, string(Ice), string(IceSingleVLAN), string(I40e))
	c.Untrusted, c.PF = !trusted, PF(pf)
	m, err := New(c)
	if err != nil {
		return "", err
	}
	device, err := h.Attach(m, sim.Slot{})
	if err != nil {
		return "", err
	}
	return device.Address(), nil
}

// Describe implements [sim.Model].
func (m *Model) Describe() sim.Description {
	id := pci.ID{Vendor: 0x8086, Device: 0x1889}
	if m.i40e() {
		id.Device = 0x154c
	}
	return sim.Description{
		ID: id, Subsystem: pci.ID{Vendor: id.Vendor}, Class: 0x020000, Revision: 2,
		BARs: [6]sim.BAR{0: {Size: 64 << 10, Wide: true}, 3: {Size: 16 << 10, Wide: true}},
		MSIX: sim.MSIX{Vectors: m.vectorCount(), BAR: 3, Pending: 0x2000},
	}
}

func (m *Model) i40e() bool { return m.config.PF == I40e }

func (m *Model) vectorCount() int {
	if m.i40e() {
		return 1 + defaultPairs
	}
	return 1 + maxPairs
}

// Join lays a cable between two functions.
func (m *Model) Join(other *Model) { cable.Join(&m.cable, &other.cable) }

// Inject has a copy of a frame arrive. It reports false if 65536 frames are waiting.
func (m *Model) Inject(frame []byte) bool { return m.cable.Inject(frame) }

// Collect returns the frames sent since the last call, up to the first 4096, by a
// function that is neither joined nor in loopback.
func (m *Model) Collect() [][]byte { return m.cable.Collect() }

// SetLink plugs the cable in, or pulls it out.
func (m *Model) SetLink(up bool) { m.cable.SetLink(up) }

// Err returns the first rule that a driver has broken, if any.
func (m *Model) Err() error { return m.cable.Err() }

func (m *Model) object(format string, args ...any) { m.cable.Object(fmt.Errorf(format, args...)) }

// Commands describes the different messages that the PF has had since the last call.
func (m *Model) Commands() (lines []string) {
	m.bus.Do(func() {
		lines = slices.Sorted(maps.Keys(m.commands))
		clear(m.commands)
	})
	return lines
}

// ResetByPF has the PF reset the function, with a warning or without.
func (m *Model) ResetByPF(warn bool) { m.bus.Do(func() { m.resetByPF(warn) }) }

// SetMAC is "ip link set PF vf N mac", which resets the function.
func (m *Model) SetMAC(mac packet.MAC) {
	m.bus.Do(func() {
		m.config.MAC, m.mac = mac, mac
		m.resetByPF(true)
	})
}

// SetTrust is "ip link set PF vf N trust", which resets the function.
func (m *Model) SetTrust(on bool) {
	m.bus.Do(func() {
		m.config.Untrusted = !on
		m.resetByPF(true)
	})
}

// SetSilent has the PF put off its answers, or catch up with them.
func (m *Model) SetSilent(silent bool) { m.bus.Do(func() { m.silent = silent }) }
