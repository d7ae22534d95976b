// Package gvnicsim models Google Cloud's virtual network interface, gVNIC, for package sim.
//
// It offers the GQI-QPL or the DQO-RDA queue format, with several queues, RSS, jumbo
// frames, and checksum and TCP segmentation offloads. With DQO it uses receive buffers and
// completes sends out of order, and passes some packets through the device's slow path.
// It stops at whatever Linux's and DPDK's drivers never do; see [Model.Err].
//
// Its layouts come from Linux 6.12's drivers/net/ethernet/google/gve. It has never been
// compared with a real gVNIC.
//
// With --sim gvnic the cable is a loop. The keys are loopback (0 discards what is sent),
// format (gqi or dqo), pairs and mtu.
package gvnicsim

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

const (
	maxPairs       = 32
	minMTU, maxMTU = 68, 9000
)

// Config describes a device. The zero value is a recent one with the GQI-QPL format.
type Config struct {
	MAC   packet.MAC // random by default
	Pairs int        // of queues: 8 by default, at most 32
	MTU   int        // of the network: 8896 by default, at most 9000
	// DQO offers the DQO-RDA format in place of GQI-QPL.
	DQO bool
	// Old makes it a device of revision 0, whose ring sizes and RSS are fixed.
	Old bool
	// Loopback has the device receive what it sends.
	Loopback bool
	// Lossy drops and counts the frames that find no buffer. Otherwise they wait.
	Lossy bool
	// NoSlowPath completes every packet at once, without a miss and a reinjection.
	NoSlowPath bool

	_ [0]func() // not comparable, so that it can gain a list
}

// Model is a [sim.Model]. Any goroutine may call the methods that are not that
// interface's or [sim.Poller]'s.
type Model struct {
	config    Config
	cable     cable.End
	bus       sim.Bus
	doorbells doorbells
	state

	mu       sync.Mutex
	commands []string
}

// New returns a device whose link is up.
func New(c Config) (*Model, error) {
	c.MAC, c.Pairs, c.MTU = cmp.Or(c.MAC, packet.RandomMAC()), cmp.Or(c.Pairs, 8), cmp.Or(c.MTU, 8896)
	if c.Pairs < 1 || c.Pairs > maxPairs {
		return nil, fmt.Errorf("gvnicsim: %d queue pairs: choose 1 to %d", c.Pairs, maxPairs)
	}
	if c.MTU < minMTU || c.MTU > maxMTU {
		return nil, fmt.Errorf("gvnicsim: MTU %d: choose %d to %d", c.MTU, minMTU, maxMTU)
	}
	m := &Model{config: c}
	if c.Loopback {
		m.Join(m)
	}
	return m, nil
}

func init() { sim.Register("gvnic", attach) }

func attach(h *sim.Host, args *eal.DeviceArgs) (string, error) {
	c, format := Config{Loopback: true}, "gqi"
	args.Bool("loopback", &c.Loopback)
	args.Choice("format", &format, "gqi", "dqo")
	args.Int("pairs", &c.Pairs, 1, maxPairs)
	args.Int("mtu", &c.MTU, minMTU, maxMTU)
	c.DQO = format == "dqo"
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

// Join lays a cable between two devices.
func (m *Model) Join(other *Model) { cable.Join(&m.cable, &other.cable) }

// Inject has a copy of a frame arrive on the cable. It reports false if 65536
// frames are waiting for the driver's buffers.
func (m *Model) Inject(frame []byte) bool { return m.cable.Inject(frame) }

// Collect returns the frames sent since the last call, up to the first 4096, by
// a device that is neither joined nor in loopback.
func (m *Model) Collect() [][]byte { return m.cable.Collect() }

// SetLink plugs the cable in, or pulls it out.
func (m *Model) SetLink(up bool) { m.cable.SetLink(up) }

// Err returns the first rule that a driver has broken, if any. The device then
// asks for a reset, and moves no packet until it gets one.
func (m *Model) Err() error { return m.cable.Err() }

// Commands describes the different admin commands that were given since the last
// call, without their addresses.
func (m *Model) Commands() (lines []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	lines, m.commands = m.commands, nil
	return lines
}

func (m *Model) trace(line string) {
	const most = 4096
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.commands) < most && !slices.Contains(m.commands, line) {
		m.commands = append(m.commands, line)
	}
}
