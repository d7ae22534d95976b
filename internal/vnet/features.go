package vnet

import "github.com/gopmd/gopmd/internal/virtio"

// Large reports whether h asks for segmentation.
func (h *Header) Large() bool { return h[gsoTypeAt] != gsoNone }

// Needs returns the features that a guest must have negotiated to be given h.
func (h *Header) Needs() (f virtio.Features) {
	if h[flagsAt] != 0 {
		f = virtio.NetGuestChecksum
	}
	if h[gsoTypeAt]&gsoECN != 0 {
		f |= virtio.NetGuestECN
	}
	switch h[gsoTypeAt] &^ gsoECN {
	case gsoTCPv4:
		f |= virtio.NetGuestTSO4
	case gsoTCPv6:
		f |= virtio.NetGuestTSO6
	case gsoUDPL4:
		f |= virtio.NetGuestUSO4 | virtio.NetGuestUSO6
	}
	return f
}
