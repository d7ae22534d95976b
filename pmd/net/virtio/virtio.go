// Package virtio drives virtio 1 network devices: net_virtio on a PCI device
// that is bound to vfio-pci, and net_virtio_user on a vhost-user socket, whose
// back end may be net_vhost, DPDK, Open vSwitch or VPP.
//
// Both use split or packed rings, several queues, mergeable buffers, and checksum
// and segmentation offloads in both directions. On PCI, packets of the port's
// pool are sent and received in place; those of other pools are copied into it.
//
// Whatever the device writes is checked. One that breaks a ring is stopped, with
// the reason in [ethdev.Link].
//
// A vhost-user back end is given rings and buffers of its own, and packets are
// copied to and from those, unless [UserOptions.SharePool] is set.
package virtio

import (
	"math"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
)

const (
	defaultRingSize = 256 // as in DPDK and QEMU
	minRingSize     = 4   // a command takes three
	minCapacity     = 128
)

// Rings says what to ask of a device. It gets what it offers of that. The zero
// value is split rings of 256 descriptors, with every other feature.
type Rings struct {
	// Size is a power of two from 4 to 32768: by default Config.Depth, or 256.
	// A PCI device may allow less.
	Size   int
	Packed bool
	// NoInOrder declines a device's promise to use buffers in order.
	NoInOrder bool
	// NoMergeable keeps each received frame in one buffer, which limits the MTU.
	NoMergeable bool
	// NoOffloads has only finished frames cross the link, in both directions.
	// Otherwise a packet may arrive with an unfinished checksum, or still to be cut.
	NoOffloads bool
}

// unknownSpeed is how DPDK's users write its RTE_ETH_SPEED_NUM_UNKNOWN, the default.
var unknownSpeed = []string{"0xffffffff", "4294967295"}

// readArgs reads the keys that both drivers have.
func readArgs(args *eal.DeviceArgs, r *Rings, mbps *int, config *ethdev.Config) {
	inOrder, mergeable, offloads, vectorized := true, true, true, false
	args.Unmarshal("mac", &config.MAC)
	if speed := args.Strings("speed"); len(speed) != 1 || !slices.Contains(unknownSpeed, strings.ToLower(speed[0])) {
		args.Int("speed", mbps, 0, math.MaxInt32)
	}
	args.Int("queue_size", &r.Size, minRingSize, virtio.MaxRingSize)
	args.Bool("packed_vq", &r.Packed)
	args.Bool("in_order", &inOrder)
	args.Bool("mrg_rxbuf", &mergeable)
	args.Bool("offloads", &offloads)
	args.Bool("vectorized", &vectorized) // picks among DPDK's data paths; there is one here
	r.NoInOrder, r.NoMergeable, r.NoOffloads = !inOrder, !mergeable, !offloads
}
