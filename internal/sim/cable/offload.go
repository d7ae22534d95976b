package cable

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/packet"
)

var be = binary.BigEndian

// Headers is what an adapter's parser finds in a frame.
type Headers struct {
	IP, Transport int // offsets, or 0 if there is no such header
	V4, Fragment  bool
	Protocol      packet.Protocol
	// BadIP and BadTransport say that a checksum is wrong. Only TCP's and UDP's are checked.
	BadIP, BadTransport bool
}

// Parse looks past VLAN tags and IPv4 options, but not past IPv6 extension headers.
// It finds a Transport only in whole TCP and UDP packets.
func Parse(frame []byte) (h Headers) {
	if !packet.Ethernet(frame).Valid() {
		return h
	}
	var from, to netip.Addr
	var rest []byte
	var at int
	kind, network := packet.Ethernet(frame).Network()
	switch v4, v6 := packet.IPv4(network), packet.IPv6(network); {
	case kind == packet.EtherTypeIPv4 && v4.Valid():
		h = Headers{V4: true, Fragment: v4.IsFragment(), Protocol: v4.Protocol(), BadIP: !v4.ChecksumValid()}
		from, to, rest, at = v4.Source(), v4.Destination(), v4.Payload(), v4.HeaderLen()
	case kind == packet.EtherTypeIPv6 && v6.Valid():
		const fragmentHeader = 44
		h = Headers{Fragment: v6.NextHeader() == fragmentHeader, Protocol: v6.NextHeader()}
		from, to, rest, at = v6.Source(), v6.Destination(), v6.Payload(), packet.IPv6Len
	default:
		return h
	}
	switch h.IP = len(frame) - len(network); {
	case h.Fragment:
	case h.Protocol == packet.ProtocolTCP && packet.TCP(rest).Valid():
		h.Transport, h.BadTransport = h.IP+at, !packet.TCP(rest).ChecksumValid(from, to)
	case h.Protocol == packet.ProtocolUDP && packet.UDP(rest).Valid():
		h.Transport, h.BadTransport = h.IP+at, !packet.UDP(rest).ChecksumValid(from, to)
	}
	return h
}

// Sum finishes a checksum whose field, at an offset in data, holds the sum of a pseudo-header.
func Sum(data []byte, offset int) {
	sum := packet.Checksum(data)
	if sum == 0 {
		sum = 0xffff // UDP's zero means none
	}
	be.PutUint16(data[offset:], sum)
}

// Cut segments TCP that starts at tcpAt. It returns nil if the packet is malformed.
func Cut(data []byte, tcpAt, size int, v4 bool) (frames [][]byte) {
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
