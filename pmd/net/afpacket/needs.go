package afpacket

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

// needs no buffers in rings, as the driver copies.
func needs(args *eal.DeviceArgs, _ ethdev.Config) (n ethdev.Needs) {
	args.Int("qpairs", &n.Queues, 1, maxQueues)
	return n
}
