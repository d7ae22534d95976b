// Package enasim models Amazon's Elastic Network Adapter, for package sim.
//
// It has low-latency queues (LLQ) and queues in host memory, RSS, checksum and TCP
// segmentation offloads, events and counters. It completes requests out of order, and
// stops at a driver's mistake; see [Model.Err]. Its layouts are those of Linux's
// drivers/net/ethernet/amazon/ena, and its behaviour is inferred from that driver and DPDK's.
//
// Its cable loses nothing: frames wait until the receiver has buffers. There is no
// address filter, as on AWS the network decides what arrives.
//
// With --sim ena the cable is a loop. The keys are loopback (0 discards what is sent),
// pairs, wide_llq, and these, which withhold a feature when 0: offer_llq,
// offer_acceleration, offer_offloads, offer_hash and offer_keep_alive.
package enasim

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

const maxPairs = 32

// Config describes a device. The zero value has every feature.
type Config struct {
	MAC   packet.MAC // random by default
	Pairs int        // of queues: 8 by default, at most 32
	// Loopback has the device receive what it sends.
	Loopback bool
	// WideLLQ recommends entries of 256 bytes.
	WideLLQ bool
	// Burst is how many bytes of LLQ entries may come between two doorbells: 8192 by default. A
	// [sim.Host] shows the model only the latest doorbell, so there it is announced but not checked.
	Burst uint16
	// Timeout, of at most a minute, is how long a driver is told to wait for a keep-alive
	// event, a send or a reply. Zero leaves that to the driver.
	Timeout time.Duration

	// These withhold features. NoAcceleration is an older LLQ, which remembers metadata
	// and takes bursts of any length. NoOffloads leaves only the IPv4 checksums. NoHash
	// fixes the key and the fields of RSS.
	NoLLQ, NoAcceleration, NoOffloads, NoHash, NoKeepAlive bool

	_ [0]func() // not comparable, so that it can gain a list
}

// A Failure is a way in which a device goes wrong until it is reset.
type Failure int

// The failures.
const (
	AsksForReset    Failure = iota + 1 // it sends an event, and carries on
	FatalError                         // it says so, and stops
	StopsKeepAlive                     // all else works
	StopsSending                       // it takes no more packets
	IgnoresCommands                    // all else works
)

// Losses are what the network drops or delays. The first five count the packets
// that exceeded one of an instance's allowances.
type Losses struct {
	BandwidthIn, BandwidthOut, PacketRate, ConnectionTracking, LinkLocal uint64
	RxDrops, TxDrops                                                     uint64
}

// Model is a [sim.Model]. Any goroutine may call the methods that are not that
// interface's or [sim.Poller]'s.
type Model struct {
	config Config
	bus    sim.Bus
	end    cable.End
	llq    []byte // BAR 2
	state

	mu      sync.Mutex
	failure Failure
	losses  Losses
	trace   []string
}

// New returns a device whose link is up.
func New(c Config) (*Model, error) {
	c.MAC, c.Pairs, c.Burst = cmp.Or(c.MAC, packet.RandomMAC()), cmp.Or(c.Pairs, 8), cmp.Or(c.Burst, 8192)
	switch {
	case c.Pairs < 1 || c.Pairs > maxPairs:
		return nil, fmt.Errorf("enasim: %d queue pairs: choose 1 to %d", c.Pairs, maxPairs)
	case c.Timeout < 0 || c.Timeout > time.Minute:
		return nil, fmt.Errorf("enasim: a timeout of %v: choose at most a minute", c.Timeout)
	}
	m := &Model{config: c}
	if c.Loopback {
		m.Join(m)
	}
	return m, nil
}

func init() { sim.Register("ena", attach) }

func attach(h *sim.Host, args *eal.DeviceArgs) (string, error) {
	c := Config{Loopback: true}
	args.Bool("loopback", &c.Loopback)
	args.Int("pairs", &c.Pairs, 1, maxPairs)
	args.Bool("wide_llq", &c.WideLLQ)
	withheld := func(feature string) bool {
		offered := true
		args.Bool("offer_"+feature, &offered)
		return !offered
	}
	c.NoLLQ, c.NoAcceleration, c.NoOffloads = withheld("llq"), withheld("acceleration"), withheld("offloads")
	c.NoHash, c.NoKeepAlive = withheld("hash"), withheld("keep_alive")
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

// MAC returns the device's address.
func (m *Model) MAC() packet.MAC { return m.config.MAC }

// Join lays a cable between two devices.
func (m *Model) Join(other *Model) { cable.Join(&m.end, &other.end) }

// Inject has a copy of a frame arrive. It reports false if 65536 frames are waiting.
func (m *Model) Inject(frame []byte) bool { return m.end.Inject(frame) }

// Collect returns the frames sent since the last call, up to the first 4096, by
// a device that is neither joined nor in loopback.
func (m *Model) Collect() [][]byte { return m.end.Collect() }

// SetLink plugs the cable in, or pulls it out.
func (m *Model) SetLink(up bool) { m.end.SetLink(up) }

// Err returns the first rule that a driver has broken, if any. The device then
// has a [FatalError].
func (m *Model) Err() error { return m.end.Err() }

// Fail has the device go wrong until a driver resets it.
func (m *Model) Fail(f Failure) { m.locked(func() { m.failure = f }) }

// SetLosses sets the counters of losses, which a reset clears.
func (m *Model) SetLosses(l Losses) { m.locked(func() { m.losses = l }) }

// TakeTrace returns and forgets a line of text for each command and reset, up to the first 4096.
func (m *Model) TakeTrace() (lines []string) {
	m.locked(func() { lines, m.trace = m.trace, nil })
	return lines
}

func (m *Model) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *Model) note(format string, args ...any) {
	m.locked(func() {
		if len(m.trace) < 4096 {
			m.trace = append(m.trace, fmt.Sprintf(format, args...))
		}
	})
}

func (m *Model) failing(ways ...Failure) (yes bool) {
	m.locked(func() { yes = slices.Contains(ways, m.failure) })
	return yes
}

func (m *Model) lost() (l Losses) {
	m.locked(func() { l = m.losses })
	return l
}

func (m *Model) refuse(format string, args ...any) {
	m.end.Object(fmt.Errorf("enasim: "+format, args...))
	m.Fail(FatalError)
}
