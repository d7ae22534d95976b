package vnet

import "github.com/gopmd/gopmd/internal/abi/virtio"

// Large reports whether h asks for segmentation.
func (h *Header) Large() bool { return h[gsoTypeAt] != gsoNone }

// Needs returns the features that must have been negotiated for h to go to the
// guest, and for it to go to the device.
func (h *Header) Needs() (toGuest, toDevice virtio.Features) {
	need := func(guest, device virtio.Features) { toGuest, toDevice = toGuest|guest, toDevice|device }
	if h[flagsAt] != 0 {
		need(virtio.NetGuestChecksum, virtio.NetChecksum)
	}
	if h[gsoTypeAt]&gsoECN != 0 {
		need(virtio.NetGuestECN, virtio.NetHostECN)
	}
	switch h[gsoTypeAt] &^ gsoECN {
	case gsoTCPv4:
		need(virtio.NetGuestTSO4, virtio.NetHostTSO4)
	case gsoTCPv6:
		need(virtio.NetGuestTSO6, virtio.NetHostTSO6)
	case gsoUDPL4:
		need(virtio.NetGuestUSO4|virtio.NetGuestUSO6, virtio.NetHostUSO)
	}
	return toGuest, toDevice
}
