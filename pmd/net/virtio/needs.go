package virtio

import (
	"cmp"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
)

func needs(args *eal.DeviceArgs, config ethdev.Config) (n ethdev.Needs) {
	size := cmp.Or(config.Depth, defaultRingSize)
	args.AllowOctal()
	args.Int("queue_size", &size, minRingSize, virtio.MaxRingSize)
	args.Int("queues", &n.Queues, 1, maxUserPairs)
	n.RingBuffers = 2 * size
	return n
}

// userNeeds no buffers in rings unless the pool is shared.
func userNeeds(args *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	n, share := needs(args, config), false
	if args.Bool("share-pool", &share); !share {
		n.RingBuffers = 0
	}
	return n
}
