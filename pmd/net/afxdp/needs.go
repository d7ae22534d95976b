package afxdp

import (
	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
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
	return ethdev.Needs{RingBuffers: 2 * max(config.Depth, defaultRing), WithinPage: !copies && mode != "skb"}
}
