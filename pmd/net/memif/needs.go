package memif

import (
	"cmp"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

// needs buffers in rings only as a zero-copy client that shares the pool.
func needs(args *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	zeroCopy, share, log2RingSize := false, false, 0
	args.Bool("zero-copy", &zeroCopy)
	args.Bool("share-pool", &share)
	args.Int("rsize", &log2RingSize, 1, maxLog2RingSize)
	if !zeroCopy || !share {
		return ethdev.Needs{}
	}
	return ethdev.Needs{RingBuffers: 2 * max(1<<log2RingSize, cmp.Or(config.Depth, defaultRingSize)), ForPeer: true}
}

func readLimits(_ *eal.Runtime, _ *eal.DeviceArgs, limits *ethdev.Limits) error {
	limits.MaxQueues, limits.MinDepth, limits.MaxDepth = maxRings, 2, 1<<maxLog2RingSize
	return nil
}
