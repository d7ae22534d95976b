package tap

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

// needs no buffers in rings, as the driver copies.
func needs(*eal.DeviceArgs, ethdev.Config) ethdev.Needs { return ethdev.Needs{} }

func readLimits(_ *eal.Runtime, _ *eal.DeviceArgs, limits *ethdev.Limits) error {
	// Depth becomes the queue length of the interface, and Linux may refuse 32768.
	limits.MaxQueues, limits.MaxDepth = maxQueues, 1<<14
	return nil
}
