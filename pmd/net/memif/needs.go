package memif

import (
	"cmp"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

// needs buffers in rings only as a zero-copy client.
func needs(args *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	zeroCopy, log2RingSize := false, 0
	args.Bool("zero-copy", &zeroCopy)
	args.Int("rsize", &log2RingSize, 1, maxLog2RingSize)
	if !zeroCopy {
		return ethdev.Needs{}
	}
	return ethdev.Needs{RingBuffers: 2 * max(1<<log2RingSize, cmp.Or(config.Depth, defaultRingSize))}
}
