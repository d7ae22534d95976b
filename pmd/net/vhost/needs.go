package vhost

import (
	"cmp"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
)

// needs no buffers in rings, as the driver copies.
func needs(args *eal.DeviceArgs, _ ethdev.Config) (n ethdev.Needs) {
	args.AllowOctal()
	args.Int("queues", &n.Queues, 1, vhostuser.MaxRings/2)
	return n
}

func readLimits(_ *eal.Runtime, args *eal.DeviceArgs, limits *ethdev.Limits) error {
	limits.MaxQueues = cmp.Or(needs(args, ethdev.Config{}).Queues, vhostuser.MaxRings/2)
	return nil
}
