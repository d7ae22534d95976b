package vhost

import (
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
