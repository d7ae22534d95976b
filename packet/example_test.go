package packet_test

import (
	"fmt"
	"net/netip"

	"github.com/gopmd/gopmd/packet"
)

// Build a UDP frame, then read it as a receiver would.
func Example() {
	from, to := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	const message = "hello"

	frame := make(packet.Ethernet, packet.EthernetLen+packet.IPv4Len+packet.UDPLen+len(message))
	ip := packet.IPv4(frame.Encode(packet.EthernetFields{Source: packet.RandomMAC(), Type: packet.EtherTypeIPv4}))
	udp := packet.UDP(ip.Encode(packet.IPv4Fields{Source: from, Destination: to, Protocol: packet.ProtocolUDP, TTL: 64}))
	copy(udp.Encode(packet.UDPFields{SourcePort: 4000, DestinationPort: 7}), message)
	udp.FillChecksum(from, to)

	kind, network := frame.Network()
	if ip := packet.IPv4(network); kind == packet.EtherTypeIPv4 && ip.Valid() && ip.Protocol() == packet.ProtocolUDP {
		udp := packet.UDP(ip.Payload())
		fmt.Printf("%s:%d %q %v\n", ip.Source(), udp.SourcePort(), udp.Payload(), udp.ChecksumValid(ip.Source(), ip.Destination()))
	}
	// Output: 192.0.2.1:4000 "hello" true
}
