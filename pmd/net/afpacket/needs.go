package afpacket

import (
	"math/bits"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/internal/netif"
)

// needs no buffers in rings, as the driver copies.
func needs(args *eal.DeviceArgs, _ ethdev.Config) (n ethdev.Needs) {
	args.Int("qpairs", &n.Queues, 1, maxQueues)
	return n
}

func readLimits(rt *eal.Runtime, args *eal.DeviceArgs, limits *ethdev.Limits) error {
	var o Options
	limits.MaxQueues = maxQueues
	args.Text("iface", &o.Interface)
	args.Int("qpairs", &limits.MaxQueues, 1, maxQueues)
	args.Int("framesz", &o.FrameSize, minFrameSize, maxFrameSize)
	args.Int("blocksz", &o.BlockSize, 1, maxRingBytes)
	if err := o.complete(ethdev.Config{Depth: 1}); err != nil {
		return err
	}
	link, err := netif.Open(o.Interface)
	if err != nil {
		return err
	}
	defer link.Close()
	limits.MaxDepth = 1 << (bits.Len(uint(o.mostFrames())) - 1)
	limits.Node = netif.Node(rt, link.Name)
	return nil
}

// mostFrames is how many slots the largest ring has.
func (o *Options) mostFrames() int { return maxRingBytes / o.BlockSize * (o.BlockSize / o.FrameSize) }
