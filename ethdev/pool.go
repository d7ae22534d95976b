package ethdev

import (
	"cmp"
	"math"
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/mbuf"
)

// Needs is what a device asks of its pool. A driver states it in [Driver.Needs].
type Needs struct {
	// Queues is the number of queue pairs that the device has. A driver sets it
	// only if its keys can ask for more than the Config does.
	Queues int
	// RingBuffers is how many of the pool's buffers one queue pair keeps in its
	// rings. It is zero for a driver that copies.
	RingBuffers int
	// WithinPage asks for [mbuf.PoolConfig.WithinPage].
	WithinPage bool
	// ForPeer asks for [mbuf.PoolConfig.ForPeer].
	ForPeer bool

	_ [0]func() // not comparable, so that it can gain a list
}

const (
	usualRing     = 2048
	usualDataRoom = 2048
	usualBurst    = 32
	usualCache    = 256
	// inHand is a burst and what TxQueue.Buffer holds, with room to spare.
	inHand = 128
	// spareBuffers is a margin for what no estimate covers.
	spareBuffers = 1024
)

// NeedsOf returns what a device, given as [Open] takes it, would ask of its pool.
// It opens nothing.
func NeedsOf(rt *eal.Runtime, device string, config Config) (Needs, error) {
	driver, args, err := drivers.Find(rt, device)
	if err != nil {
		return Needs{}, err
	}
	return driver.needs(args, config).withMembers(rt, device, config), nil
}

func (d Driver) needs(args *eal.DeviceArgs, config Config) Needs {
	needs := Needs{RingBuffers: 2 * max(config.Depth, usualRing)}
	if d.Needs != nil {
		needs = d.Needs(args, config)
	}
	needs.Queues = max(needs.Queues, config.rxQueues(), config.txQueues())
	return needs
}

// needsByName is NeedsOf for a typed constructor, whose driver need not be registered.
func needsByName(rt *eal.Runtime, name string, config Config) Needs {
	driver, args, err := drivers.Find(rt, name)
	if err != nil {
		driver = Driver{}
	}
	return driver.needs(args, config)
}

// FitPool returns pool with the layout that the devices need and, if its Size is
// zero, with enough buffers for their queues, the runtime's workers and
// config.ExtraBuffers. Unless pool names NUMA nodes, it is Near the devices. It is for a program that wants the default pool with
// one difference, such as a PrivateSize.
func FitPool(rt *eal.Runtime, pool mbuf.PoolConfig, config Config, devices ...string) (mbuf.PoolConfig, error) {
	all := make([]Needs, len(devices))
	for i, device := range devices {
		var err error
		if all[i], err = NeedsOf(rt, device, config); err != nil {
			return pool, err
		}
	}
	if pool.Near == nil {
		pool.Near = nodesOf(rt, devices...)
	}
	return fit(rt, pool, config, all...), nil
}

// nodesOf returns the NUMA nodes of those devices that have one. Unlike [LimitsOf], it
// opens no PCI function. It leaves a bad device for Open to report.
func nodesOf(rt *eal.Runtime, devices ...string) (nodes []int) {
	for _, device := range devices {
		for _, one := range append(membersOf(rt, device), device) {
			node := -1
			if onBus, err := rt.LookupPCI(nameOf(one)); err == nil {
				node = onBus.Node
			} else if !HasMembers(rt, one) {
				if limits, err := LimitsOf(rt, one); err == nil {
					node = limits.Node
				}
			}
			if node >= 0 && !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

func fit(rt *eal.Runtime, pool mbuf.PoolConfig, config Config, devices ...Needs) mbuf.PoolConfig {
	longest := math.MaxUint16/max(cmp.Or(pool.DataRoom, usualDataRoom), 1) + 2 // buffers of one received packet
	size := int64(spareBuffers + rt.Workers()*2*cmp.Or(pool.CacheSize, usualCache) + config.ExtraBuffers)
	for _, needs := range devices {
		size += int64(needs.Queues) * int64(inHand+usualBurst*longest+needs.RingBuffers)
		pool.WithinPage = pool.WithinPage || needs.WithinPage
		pool.ForPeer = pool.ForPeer || needs.ForPeer
	}
	pool.Size = cmp.Or(pool.Size, int(min(size, math.MaxInt32)))
	return pool
}
