package afxdp

import (
	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/internal/netif"
)

// poolNeeds leaves out the interface's further queues, which have stages.
func poolNeeds(args *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	var name, mode string
	var copies bool
	args.Text("iface", &name)
	args.Choice("mode", &mode, "drv", "skb")
	args.Bool("force_copy", &copies)
	if link, err := netlink.LinkByName(name); err == nil && link.Type() == "veth" {
		copies = true
	}
	return ethdev.Needs{RingBuffers: 2 * max(config.Depth, defaultRing), WithinPage: !copies && !config.Isolated && mode != "skb"}
}

func readLimits(rt *eal.Runtime, args *eal.DeviceArgs, limits *ethdev.Limits) error {
	name, first := "", 0
	args.Text("iface", &name)
	args.Int("start_queue", &first, 0, maxQueue)
	args.Int("queue_count", &limits.MaxQueues, 1, maxQueue)
	link, err := netif.Open(name)
	if err != nil {
		return err
	}
	defer link.Close()
	if err := link.FollowQueues(); err != nil {
		return err
	}
	state := link.State()
	limits.MaxQueues = max(min(limits.MaxQueues, state.RxQueues-first, state.TxQueues-first), 0)
	limits.MinDepth, limits.Node = minRing, netif.Node(rt, link.Name)
	return nil
}
