package ethdev

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/device/registry"
)

// Limits bound the [Config] that a device can be opened with.
type Limits struct {
	// MaxQueues is the most queues in each direction.
	MaxQueues int
	// MinDepth and MaxDepth bound the descriptors of a ring.
	MinDepth, MaxDepth int
	// Node is the device's NUMA node, or -1 if it has none.
	Node int

	_ [0]func() // not comparable, so that it can gain a list
}

// LimitsOf returns the limits of a device, given as [Open] takes it, whether or not
// it is open. It may ask the device, but leaves its traffic alone.
func LimitsOf(rt *eal.Runtime, device string) (Limits, error) {
	driver, args, err := drivers.Find(rt, device)
	if err != nil {
		return Limits{}, err
	}
	limits := Limits{MaxQueues: maxQueues, MinDepth: 1, MaxDepth: maxDescriptors, Node: -1}
	if onBus, err := rt.LookupPCI(args.Name()); err == nil { // else it is virtual
		limits.Node = onBus.Node
	}
	if driver.Limits != nil {
		err = driver.Limits(rt, args, &limits)
	}
	limits.MaxQueues, limits.MaxDepth = min(limits.MaxQueues, maxQueues), min(limits.MaxDepth, maxDescriptors)
	return limits, registry.Named(args.Name(), err)
}
