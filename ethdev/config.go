package ethdev

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	maxQueues       = 1024
	maxDescriptors  = 1 << 15
	maxExtraBuffers = 1 << 25
	minMTU          = 68
	headerLen       = 14
	// frameOverhead is what a frame may add to the MTU: a header and two VLAN tags.
	frameOverhead = headerLen + 2*4
)

// Config says how to open a port. The zero value works with [Open] and [OpenAll].
type Config struct {
	// Pool supplies the buffers for received packets. Ports may share one. If it
	// is nil, Open and OpenAll make one that fits their devices' queues and the
	// runtime's workers, and lasts as long as the runtime; [Port.Pool] returns it.
	// A driver's own constructor must be given one.
	Pool *mbuf.Pool
	// ExtraBuffers enlarges a pool that Open or OpenAll makes, by as many buffers
	// as the program keeps beyond a burst, such as in its own rings.
	ExtraBuffers int
	// Queues is the number of queues in each direction: 1 by default, at most
	// 1024. RxQueues and TxQueues override it for one direction.
	Queues, RxQueues, TxQueues int
	// Depth is the number of descriptors in each queue's ring, a power of two up to
	// 32768, for drivers that have no setting of their own. Zero is the driver's default.
	Depth int

	// These are set before Open returns. Zero keeps the device's own.
	MTU int
	MAC packet.MAC
	RSS *RSS
}

func (c Config) rxQueues() int { return cmp.Or(c.RxQueues, c.Queues, 1) }
func (c Config) txQueues() int { return cmp.Or(c.TxQueues, c.Queues, 1) }

func (c Config) check() error {
	switch rx, tx := c.rxQueues(), c.txQueues(); {
	case min(rx, tx) < 0 || max(rx, tx) > maxQueues:
		return fmt.Errorf("%d receive and %d transmit queues: choose 1 to %d of each", rx, tx, maxQueues)
	case c.Depth < 0 || c.Depth > maxDescriptors || c.Depth&(c.Depth-1) != 0:
		return fmt.Errorf("%d descriptors: choose a power of two up to %d", c.Depth, maxDescriptors)
	case c.ExtraBuffers < 0 || c.ExtraBuffers > maxExtraBuffers:
		return fmt.Errorf("%d extra buffers: choose 0 to %d", c.ExtraBuffers, maxExtraBuffers)
	}
	return nil
}

func (c Config) withDefaults() (Config, error) {
	if c.Pool == nil {
		return c, errors.New("no buffer pool: set Config.Pool to one from mbuf.NewPool")
	}
	c.RxQueues, c.TxQueues = c.rxQueues(), c.txQueues()
	c.Queues = max(c.RxQueues, c.TxQueues)
	return c, c.check()
}

// Info is what a device is and can do. A driver fills it in.
type Info struct {
	MAC packet.MAC
	// MTU limits frames, in both directions, to MTU plus 22 bytes: an Ethernet
	// header and two VLAN tags. Frames here never include the FCS.
	MTU, MaxMTU int
	// Offloads are the steps that the device does when sending. The others are
	// done in software, so a program may ask for any of them on any port.
	Offloads mbuf.Offload
	// RSSFields are those that the device can hash; zero if it has no RSS.
	RSSFields packet.HashFields
	// Recorded says that received packets come from a store, such as a file,
	// that loses nothing by waiting. A forwarder should retry rather than drop them.
	Recorded bool
	// Runts says that the device sends frames shorter than an Ethernet header.
	Runts bool
}

// Link is the state of a port's link.
type Link struct {
	Up     bool
	Mbps   int    // 0 if unknown or without meaning
	Reason string // why it is down
}
