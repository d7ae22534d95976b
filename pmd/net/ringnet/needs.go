package ringnet

import (
	"cmp"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

func needs(_ *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	return ethdev.Needs{RingBuffers: cmp.Or(config.Depth, defaultDescriptors)}
}
