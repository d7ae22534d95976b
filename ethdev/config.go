package ethdev

import (
	"cmp"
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
)

// FrameOverhead is what a frame may add to the MTU: a header and two VLAN tags.
const FrameOverhead = headerLen + 2*4

// Config says how to open a port. The zero value works.
type Config struct {
	// Pool supplies the buffers for received packets. Ports may share one. If it
	// is nil, opening makes one that fits the devices' queues and the
	// runtime's workers, and lasts as long as the runtime; [Port.Pool] returns it.
	Pool *mbuf.Pool
	// ExtraBuffers enlarges a pool that opening makes, by as many buffers
	// as the program keeps beyond a burst, such as in its own rings.
	ExtraBuffers int
	// Queues is the number of queues in each direction: 1 by default, at most
	// 1024. RxQueues and TxQueues override it for one direction.
	Queues, RxQueues, TxQueues int
	// Depth is the number of descriptors in each queue's ring, a power of two up to
	// 32768, for drivers that have no setting of their own. Zero is the driver's default.
	Depth int
	// Isolated gives the port only the packets that its flow rules match. If it shares
	// its link with the kernel, the kernel keeps the rest. Otherwise they are dropped,
	// and counted as [RxUnmatched].
	Isolated bool

	// These are set before Open returns. Zero keeps the device's own.
	MTU    int
	MAC    packet.MAC
	RSS    *RSS
	Filter *Filter

	// Timestamps and PacketTypes ask that every received packet have its
	// [mbuf.Buf.Timestamp] and [mbuf.Buf.PacketType], from the device or from software.
	Timestamps, PacketTypes bool

	peer string

	_ [0]func() // not comparable, so that it can gain a list
}

// ForPeer is for the typed constructor of a driver that may share its pool. It returns
// c with the peer named, as by its socket, so that no other peer ever gets a pool
// that opening has made for this one.
func (c Config) ForPeer(peer string) Config {
	c.peer = peer
	return c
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
	c.RxQueues, c.TxQueues = c.rxQueues(), c.txQueues()
	c.Queues = max(c.RxQueues, c.TxQueues)
	return c, c.check()
}
