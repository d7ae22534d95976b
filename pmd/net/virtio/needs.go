package virtio

import (
	"cmp"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/virtio"
)

func needs(args *eal.DeviceArgs, config ethdev.Config) (n ethdev.Needs) {
	size := cmp.Or(config.Depth, defaultRingSize)
	args.Int("queue_size", &size, minRingSize, virtio.MaxRingSize)
	args.Int("queues", &n.Queues, 1, maxUserPairs)
	n.RingBuffers = 2 * size
	return n
}
