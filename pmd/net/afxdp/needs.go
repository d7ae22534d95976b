package afxdp

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

func poolNeeds(args *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	n := ethdev.Needs{RingBuffers: 2 * max(config.Depth, 2048), WithinPage: true}
	args.Int("queue_count", &n.Queues, 1, maxQueue)
	return n
}
