// Package virtio has what both sides of a virtio device agree on: feature and
// status bits, the two ring layouts, and the network device's configuration and
// control commands. Sources: the virtio 1.2 specification, and virtio_config.h,
// virtio_ring.h and virtio_net.h of Linux.
package virtio

// Features is a set of feature bits.
type Features uint64

// Has reports whether f holds all of want.
func (f Features) Has(want Features) bool { return f&want == want }

// Features of every device (VIRTIO_F_* and VIRTIO_RING_F_*).
const (
	AnyLayout      Features = 1 << 27
	IndirectDesc   Features = 1 << 28
	EventIndex     Features = 1 << 29
	Version1       Features = 1 << 32
	AccessPlatform Features = 1 << 33
	RingPacked     Features = 1 << 34
	InOrder        Features = 1 << 35
	OrderPlatform  Features = 1 << 36
)

// Status is the device status byte (VIRTIO_CONFIG_S_*). Writing 0 resets the device.
type Status uint8

// Bits of a Status.
const (
	StatusAcknowledge Status = 1
	StatusDriver      Status = 2
	StatusDriverOK    Status = 4
	StatusFeaturesOK  Status = 8
	StatusNeedsReset  Status = 0x40
	StatusFailed      Status = 0x80
)
