package virtionet

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/packet"
)

// The offloads work on plain bytes here, so that they share no mistake with
// those that drivers do on buffers.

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
		sum := packet.Checksum(data[start:])
		if sum == 0 {
			sum = 0xffff // UDP's zero means none
		}
		be.PutUint16(data[start+offset:], sum)
		return [][]byte{data}, true
	case gsoType == gsoTCPv4 && m.features.Has(virtio.NetHostTSO4), gsoType == gsoTCPv6 && m.features.Has(virtio.NetHostTSO6):
		frames = cut(data, start, size, gsoType == gsoTCPv4)
	}
	if frames == nil {
		m.refuse("the header %x does not fit its packet of %d bytes, or the features", header, len(data))
	}
	return frames, true
}

// cut segments TCP that starts at tcpAt. It returns nil if the packet is malformed.
func cut(data []byte, tcpAt, size int, v4 bool) (frames [][]byte) {
	const fin, psh = 1, 8
	ipAt, ipLen := packet.EthernetLen, packet.IPv6Len
	for ipAt < tcpAt && slices.Contains([]uint16{0x8100, 0x88a8}, be.Uint16(data[ipAt-2:])) {
		ipAt += packet.VLANLen
	}
	if v4 {
		ipLen = packet.IPv4Len
	}
	if size == 0 || ipAt+ipLen > tcpAt || tcpAt+packet.TCPLen > len(data) {
		return nil
	}
	payloadAt := tcpAt + int(data[tcpAt+12]>>4)*4
	for at := payloadAt; at < len(data) && payloadAt >= tcpAt+packet.TCPLen; at += size {
		frame := slices.Concat(data[:payloadAt], data[at:min(at+size, len(data))])
		ip, tcp := frame[ipAt:], frame[tcpAt:]
		be.PutUint32(tcp[4:], be.Uint32(tcp[4:])+uint32(at-payloadAt))
		if at+size < len(data) {
			tcp[13] &^= fin | psh
		}
		if v4 {
			be.PutUint16(ip[2:], uint16(len(ip)))
			be.PutUint16(ip[4:], be.Uint16(ip[4:])+uint16(len(frames)))
			be.PutUint16(ip[10:], 0)
			be.PutUint16(ip[10:], packet.Checksum(frame[ipAt:tcpAt]))
			packet.TCP(tcp).FillChecksum(netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:])))
		} else {
			be.PutUint16(ip[4:], uint16(len(ip)-ipLen))
			packet.TCP(tcp).FillChecksum(netip.AddrFrom16([16]byte(ip[8:])), netip.AddrFrom16([16]byte(ip[24:])))
		}
		frames = append(frames, frame)
	}
	return frames
}
