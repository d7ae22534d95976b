package forward

import (
	"cmp"
	"fmt"
	"math"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Headroom is the part of PortConfig.BufferSize that holds no packet data.
const Headroom = 128

// DefaultBufferSize is DPDK's.
const DefaultBufferSize = Headroom + 2048

// MinBufferSize lets a packet's headers be gathered in its first segment.
const MinBufferSize = Headroom + headerSpan

// MaxQueues is the most that a port has in one direction.
const MaxQueues = 1024

// PortConfig says how to open ports. Every zero field has a default.
type PortConfig struct {
	RxQueues, TxQueues int // by default one, or as many as a device's keys ask for
	Depth              int
	MTU                int
	Buffers            int // in the pool; by default enough for the devices
	BufferSize         int // with Headroom
	Isolated           bool
	// RSS applies to each port that spreads packets, with the fields that it knows.
	RSS ethdev.RSS
}

// OpenPorts opens the runtime's devices, promiscuous, on one new pool that fits
// forwarding as config says. Closing the runtime closes them all.
func OpenPorts(rt *eal.Runtime, p PortConfig, config Config) ([]*ethdev.Port, error) {
	portConfig := p.device()
	layout, err := p.fitPool(rt, config)
	if err != nil {
		return nil, err
	}
	if portConfig.Pool, err = newPool(rt, layout); err != nil {
		return nil, err
	}
	ports, err := ethdev.OpenAll(rt, portConfig)
	if err != nil {
		return nil, err
	}
	for _, port := range ports {
		if err := port.SetPromiscuous(true); err != nil {
			log := rt.Logger("fwd")
			log.Warn().Err(err).Msg("frames for other hosts will not be received")
		}
		if err := p.setRSS(port); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

func (p PortConfig) device() ethdev.Config {
	return ethdev.Config{RxQueues: p.RxQueues, TxQueues: p.TxQueues, Depth: p.Depth, MTU: p.MTU, Isolated: p.Isolated}
}

func newPool(rt *eal.Runtime, layout mbuf.PoolConfig) (*mbuf.Pool, error) {
	pool, err := mbuf.NewPool(rt.Memory(), layout)
	if err != nil {
		return nil, fmt.Errorf("%w (--total-num-mbufs sizes the pool)", err)
	}
	return pool, nil
}

func (p PortConfig) setRSS(port *ethdev.Port) error {
	known := port.Info().RSSFields
	if queues, _ := port.QueueCounts(); known == 0 || queues < 2 || p.RSS.Fields == 0 && p.RSS.Table == nil {
		return nil
	}
	p.RSS.Fields &= known
	return port.SetRSS(p.RSS)
}

// Select returns the ports with these numbers, in that order, and c for them
// alone. Each keeps its peer.
func (c Config) Select(ports []*ethdev.Port, numbers []int) (selected []*ethdev.Port, _ Config) {
	peers := map[int]packet.MAC{}
	for i, number := range numbers {
		if _, given := c.Peers[number]; given || c.Mode != FlowGen { // which has a default of its own
			peers[i] = c.peerOf(number)
		}
		selected = append(selected, ports[number])
	}
	c.Peers = peers
	return selected, c
}

// fitPool adds each stream's burst, of the longest packets or of generated ones,
// to the pool that the devices need.
func (p PortConfig) fitPool(rt *eal.Runtime, config Config) (mbuf.PoolConfig, error) {
	config = config.withDefaults()
	ports := p.device()
	pool := mbuf.PoolConfig{Size: p.Buffers, Headroom: Headroom, DataRoom: cmp.Or(p.BufferSize, DefaultBufferSize) - Headroom}
	generated := len(config.Traffic.Segments) + config.Traffic.frameLen()/pool.DataRoom
	longest := math.MaxUint16/pool.DataRoom + 2
	devices := ethdev.Devices(rt)
	for _, device := range devices {
		needs, err := ethdev.NeedsOf(rt, device, ports)
		if err != nil {
			return pool, err
		}
		ports.ExtraBuffers += needs.Queues * (config.Burst*generated + max(config.Burst-DefaultBurst, 0)*longest)
	}
	return ethdev.FitPool(rt, pool, ports, devices...)
}
