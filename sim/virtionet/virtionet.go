// Package virtionet models a virtio 1 network device on PCI, for package sim.
//
// It has split and packed rings, several queues, RSS, an address filter, and
// checksum and TCP segmentation offloads. Like a real device it works only when
// its doorbell is rung, and stops at a driver's mistake; see [Model.Err]. Unless
// the driver has asked for order, it uses buffers out of order.
//
// Its cable loses nothing: frames wait until the receiver has buffers.
//
// With --sim virtio the cable is a loop. The keys are loopback (0 discards what
// is sent), pairs, ring_size and mtu, and these, which withhold a feature when 0:
// offer_packed, offer_in_order, offer_mergeable, offer_offloads, offer_control,
// offer_rss and offer_msix.
package virtionet

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

const (
	maxPairs = 64
	minMTU   = 68
	// cableLen is how many frames wait for a receiver before the sender must.
	cableLen = 256
	// maxCollected is how many frames wait for Collect before more are discarded.
	maxCollected = 4096
)

// Config describes a device. The zero value has every feature.
type Config struct {
	MAC      packet.MAC // random by default
	Pairs    int        // of queues: 8 by default, at most 64
	RingSize int        // the largest: a power of two, 1024 by default
	MTU      int        // to advise; none by default
	// Loopback has the device receive what it sends.
	Loopback bool
	// AnyBufferCount accepts a sent header whose num_buffers is not 0, as DPDK leaves it.
	AnyBufferCount bool

	// These withhold features. NoControl takes with it several queues, RSS and the filter.
	NoPacked, NoInOrder, NoMergeable, NoOffloads, NoControl, NoRSS, NoMSIX bool

	_ [0]func() // not comparable, so that it can gain a list
}

// Model is a [sim.Model]. Any goroutine may call the methods that are not that
// interface's or [sim.Poller]'s.
type Model struct {
	config Config
	bus    sim.Bus
	state

	mu        sync.Mutex
	peer      *Model
	arriving  []frame
	collected [][]byte
	unplugged bool
	err       error
}

// frame is on the cable.
type frame struct {
	data []byte
	pair int // that sent it
	// summed says that a device made its checksum, so that it is known to be good.
	summed bool
}

// New returns a device whose link is up.
func New(c Config) (*Model, error) {
	c.MAC, c.Pairs, c.RingSize = cmp.Or(c.MAC, packet.RandomMAC()), cmp.Or(c.Pairs, 8), cmp.Or(c.RingSize, 1024)
	if c.Pairs < 1 || c.Pairs > maxPairs {
		return nil, fmt.Errorf("virtionet: %d queue pairs: choose 1 to %d", c.Pairs, maxPairs)
	}
	if c.MTU != 0 && (c.MTU < minMTU || c.MTU > math.MaxUint16) {
		return nil, fmt.Errorf("virtionet: MTU %d: choose %d to %d", c.MTU, minMTU, math.MaxUint16)
	}
	if err := virtio.CheckRingSize(c.RingSize, false); err != nil {
		return nil, fmt.Errorf("virtionet: %w", err)
	}
	if c.NoControl {
		c.Pairs = 1
	}
	m := &Model{config: c}
	if c.Loopback {
		m.peer = m
	}
	m.Reset()
	return m, nil
}

func init() { sim.Register("virtio", attach) }

func attach(h *sim.Host, args *eal.DeviceArgs) (string, error) {
	c := Config{Loopback: true}
	args.Bool("loopback", &c.Loopback)
	args.Int("pairs", &c.Pairs, 1, maxPairs)
	args.Int("ring_size", &c.RingSize, 1, virtio.MaxRingSize)
	args.Int("mtu", &c.MTU, minMTU, math.MaxUint16)
	withheld := func(key string) bool {
		offered := true
		args.Bool(key, &offered)
		return !offered
	}
	c.NoPacked, c.NoInOrder, c.NoMergeable = withheld("offer_packed"), withheld("offer_in_order"), withheld("offer_mergeable")
	c.NoOffloads, c.NoControl = withheld("offer_offloads"), withheld("offer_control")
	c.NoRSS, c.NoMSIX = withheld("offer_rss"), withheld("offer_msix")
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
func (m *Model) Join(other *Model) {
	m.locked(func() { m.peer = other })
	other.locked(func() { other.peer = m })
}

func (m *Model) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// Inject has a copy of a frame arrive on the cable. It reports false if 65536
// frames are waiting for the driver's buffers.
func (m *Model) Inject(data []byte) (taken bool) {
	const maxArriving = 1 << 16
	m.locked(func() {
		if taken = len(m.arriving) < maxArriving; taken {
			m.arriving = append(m.arriving, frame{data: slices.Clone(data)})
		}
	})
	return taken
}

// Collect returns the frames sent since the last call, up to the first 4096, by
// a device that is neither joined nor in loopback.
func (m *Model) Collect() (frames [][]byte) {
	m.locked(func() { frames, m.collected = m.collected, nil })
	return frames
}

// SetLink plugs the cable in, or pulls it out.
func (m *Model) SetLink(up bool) { m.locked(func() { m.unplugged = !up }) }

// Err returns the first rule that a driver has broken, if any. The device then
// says that it needs a reset, and does nothing until it gets one.
func (m *Model) Err() (err error) {
	m.locked(func() { err = m.err })
	return err
}

// cableRoom returns how many more frames may be sent for now.
func (m *Model) cableRoom() int {
	var peer *Model
	room := cableLen
	if m.locked(func() { peer = m.peer }); peer != nil {
		peer.locked(func() { room -= len(peer.arriving) })
	}
	return room
}

func (m *Model) emit(frames []frame) {
	var peer *Model
	m.locked(func() {
		if peer = m.peer; m.unplugged {
			frames = nil
		}
		for i := 0; peer == nil && i < len(frames) && len(m.collected) < maxCollected; i++ {
			m.collected = append(m.collected, frames[i].data)
		}
	})
	if peer != nil {
		peer.locked(func() { peer.arriving = append(peer.arriving, frames...) })
	}
}
