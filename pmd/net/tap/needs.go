package tap

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

// needs no buffers in rings, as the driver copies.
func needs(*eal.DeviceArgs, ethdev.Config) ethdev.Needs { return ethdev.Needs{} }
