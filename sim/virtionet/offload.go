package virtionet

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sim/cable"
)

// Values in struct virtio_net_hdr.
const (
	flagNeedsChecksum, flagDataValid = 1, 2
	gsoTCPv4, gsoTCPv6               = 1, 4
)

var be = binary.BigEndian

// offload returns the frames that a packet becomes, and whether it summed them.
func (m *Model) offload(header, data []byte) (frames [][]byte, summed bool) {
	flags, gsoType := header[0], header[1]
	size, start, offset := int(le.Uint16(header[4:])), int(le.Uint16(header[6:])), int(le.Uint16(header[8:]))
	switch {
	case le.Uint16(header[10:]) != 0 && !m.config.AnyBufferCount:
	case flags == 0 && gsoType == 0:
		return [][]byte{data}, false
	case flags != flagNeedsChecksum || !m.features.Has(virtio.NetChecksum) || start+offset+2 > len(data):
	case gsoType == 0:
		cable.Sum(data[start:], offset)
		return [][]byte{data}, true
	case gsoType == gsoTCPv4 && m.features.Has(virtio.NetHostTSO4), gsoType == gsoTCPv6 && m.features.Has(virtio.NetHostTSO6):
		frames = cable.Cut(data, start, size, gsoType == gsoTCPv4)
	}
	if frames == nil {
		m.refuse("the header %x does not fit its packet of %d bytes, or the features", header, len(data))
	}
	return frames, true
}
