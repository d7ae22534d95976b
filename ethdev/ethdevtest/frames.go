package ethdevtest

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/packet"
)

// This file builds the frames of an offloadCase, without the code that cuts and
// finishes packets.

var checksumOffsets = map[packet.Protocol]int{packet.ProtocolTCP: 16, packet.ProtocolUDP: 6, packet.ProtocolSCTP: 8}

// tunnel is what goes around a packet. The zero value is nothing.
type tunnel struct {
	name     string
	ipv6     bool
	protocol packet.Protocol // zero for IP in IP
	port     int
	summed   bool
	ethernet bool // it carries a frame, not an IP packet
	// header returns what precedes a payload of that type.
	header func(packet.EtherType) []byte
}

const etherTypeEthernet packet.EtherType = 0x6558

func vxlan(packet.EtherType) []byte    { return words(0x0800, 0, 0, 0x100) }
func geneve(t packet.EtherType) []byte { return words(0x0200, int(t), 0, 0x100, 0xffff, 0x0101, 7, 7) }
func gre(t packet.EtherType) []byte    { return words(0, int(t)) }

// summedGRE has a checksum and a key.
func summedGRE(t packet.EtherType) []byte { return words(0xa000, int(t), 0, 0, 0, 7) }

func vxlanGPE(t packet.EtherType) []byte {
	return words(0x0c00, map[packet.EtherType]int{packet.EtherTypeIPv4: 1, packet.EtherTypeIPv6: 2}[t], 0, 0x100)
}

var tunnels = []tunnel{
	{name: "VXLAN", protocol: packet.ProtocolUDP, port: 4789, ethernet: true, header: vxlan},
	{name: "VXLAN on Linux's port", protocol: packet.ProtocolUDP, port: 8472, summed: true, ethernet: true, header: vxlan},
	{name: "VXLAN-GPE", protocol: packet.ProtocolUDP, port: 4790, summed: true, header: vxlanGPE},
	{name: "Geneve", ipv6: true, protocol: packet.ProtocolUDP, port: 6081, summed: true, ethernet: true, header: geneve},
	{name: "GRE", protocol: packet.ProtocolGRE, header: gre},
	{name: "gretap", protocol: packet.ProtocolGRE, summed: true, ethernet: true, header: summedGRE},
	{name: "ip6gre", ipv6: true, protocol: packet.ProtocolGRE, summed: true, header: summedGRE},
	{name: "IPIP or SIT"},
	{name: "ip6tnl", ipv6: true},
}

func words(values ...int) (data []byte) {
	for _, v := range values {
		data = binary.BigEndian.AppendUint16(data, uint16(v))
	}
	return data
}

func addresses(ipv6 bool) (source, destination netip.Addr) {
	source = netip.MustParseAddr(map[bool]string{false: "198.18.0.1", true: "2001:2::1"}[ipv6])
	return source, source.Next()
}

// frame builds, finished but without its held tag, the index'th frame of a packet.
// It also returns where the innermost transport header starts.
func (c offloadCase) frame(p path, index int, payload []byte) (frame []byte, start int) {
	var transport []byte
	switch c.protocol {
	case packet.ProtocolTCP:
		sequence := index * c.segmentSize
		transport = append(words(9, 9, sequence>>16, sequence, 0, 1, 5<<12|int(packet.TCPAck), 1000, 0, 0), payload...)
		packet.TCP(transport).FillChecksum(addresses(c.ipv6))
	case packet.ProtocolUDP:
		transport = datagram(c.ipv6, 9, true, payload)
	default:
		transport = append(words(9, 9, 0, 1, 0, 0), payload...)
		binary.LittleEndian.PutUint32(transport[8:], crc32.Checksum(transport, crc32.MakeTable(crc32.Castagnoli)))
	}
	kind, network := c.network(index, transport)
	if c.tunnel.name != "" {
		kind, network = c.tunnel.wrap(p, index, kind, network)
	}
	for i, tag := range slices.Backward(c.tags) {
		kind, network = tag, append(words(10+i, int(kind)), network...)
	}
	frame = ethernet(p, kind, network)
	return frame, len(frame) - len(transport)
}

// seed returns what an unfinished checksum holds, for a transport header and payload of that length.
func (c offloadCase) seed(length int) []byte {
	if c.protocol == packet.ProtocolSCTP {
		return words(0, 0)
	}
	source, destination := addresses(c.ipv6)
	return words(int(packet.PseudoHeaderSum(source, destination, c.protocol, length)))
}

func (c offloadCase) network(index int, transport []byte) (packet.EtherType, []byte) {
	const hopByHop, routing = 0, 43
	next, n := int(c.protocol)<<8, len(transport)+8
	switch _, final := addresses(c.ipv6); {
	case c.jumbo && n > math.MaxUint16+8:
		return ip(true, hopByHop, index, append(words(next, 0xc204, n>>16, n), transport...))
	case c.routed: // one segment is left (RFC 8754)
		kind, network := ip(true, routing, index, slices.Concat(words(next|2, 0x0401, 0, 0), final.AsSlice(), transport))
		packet.IPv6(network).SetDestination(final.Next())
		return kind, network
	}
	return ip(c.ipv6, c.protocol, index, transport)
}

func (u tunnel) wrap(p path, index int, kind packet.EtherType, inner []byte) (packet.EtherType, []byte) {
	if u.ethernet {
		kind, inner = etherTypeEthernet, ethernet(p, kind, inner)
	}
	switch {
	case u.protocol == packet.ProtocolUDP:
		inner = datagram(u.ipv6, u.port, u.summed, append(u.header(kind), inner...))
	case u.protocol == packet.ProtocolGRE:
		if inner = append(u.header(kind), inner...); u.summed {
			binary.BigEndian.PutUint16(inner[4:], packet.Checksum(inner))
		}
	case kind == packet.EtherTypeIPv4:
		u.protocol = packet.ProtocolIPv4
	default:
		u.protocol = packet.ProtocolIPv6
	}
	return ip(u.ipv6, u.protocol, index, inner)
}

func datagram(ipv6 bool, port int, summed bool, payload []byte) []byte {
	udp := append(words(9, port, packet.UDPLen+len(payload), 0), payload...)
	if summed {
		packet.UDP(udp).FillChecksum(addresses(ipv6))
	}
	return udp
}

// ip states a length that does not fit as zero, as Linux does.
func ip(ipv6 bool, protocol packet.Protocol, index int, payload []byte) (packet.EtherType, []byte) {
	const ttl, dontFragment = 64, 0x4000
	stated := func(n int) int {
		if n > math.MaxUint16 {
			return 0
		}
		return n
	}
	source, destination := addresses(ipv6)
	rest := slices.Concat(source.AsSlice(), destination.AsSlice(), payload)
	if ipv6 {
		return packet.EtherTypeIPv6, append(words(0x6000, 0, stated(len(payload)), int(protocol)<<8|ttl), rest...)
	}
	network := append(words(0x4500, stated(packet.IPv4Len+len(payload)), 100+index, dontFragment, ttl<<8|int(protocol), 0), rest...)
	packet.IPv4(network).FillChecksum()
	return packet.EtherTypeIPv4, network
}

func ethernet(p path, kind packet.EtherType, payload []byte) []byte {
	frame := append(make([]byte, packet.EthernetLen, packet.EthernetLen+len(payload)), payload...)
	packet.Ethernet(frame).Encode(p.header(kind))
	return frame
}
