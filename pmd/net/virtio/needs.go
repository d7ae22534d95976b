package virtio

import (
	"cmp"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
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
	n.ForPeer = share
	return n
}

func userLimits(_ *eal.Runtime, args *eal.DeviceArgs, limits *ethdev.Limits) error {
	limits.MaxQueues, limits.MinDepth = maxUserPairs, minRingSize
	args.AllowOctal()
	args.Int("queues", &limits.MaxQueues, 1, maxUserPairs)
	return nil
}

func readLimits(function *vfio.Device, limits *ethdev.Limits) error {
	w, err := findWindows(function)
	if err != nil {
		return err
	}
	limits.MaxQueues, limits.MinDepth = 1, minRingSize
	if w.offered.Has(virtio.NetControlQueue) && w.offered&(virtio.NetMultiQueue|virtio.NetRSS) != 0 {
		limits.MaxQueues = int(w.config.Read16(virtio.NetConfigMaxPairs))
	}
	limits.MaxDepth, err = w.ringSize(virtio.NetRxRing(0), virtio.MaxRingSize)
	return err
}
