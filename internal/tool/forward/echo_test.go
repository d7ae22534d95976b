package forward

import (
	"net"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
)

var (
	hostMAC   = net.HardwareAddr{2, 0, 0, 0, 0, 0x11}
	otherMAC  = net.HardwareAddr{2, 0, 0, 0, 0, 0x22}
	ownMAC    = net.HardwareAddr{2, 0xaa, 0, 0, 0, 0}
	groupMAC  = net.HardwareAddr{0x33, 0x33, 0, 0, 0, 1}
	emptyMAC  = make(net.HardwareAddr, 6)
	broadcast = layers.EthernetBroadcast
)

func ethernet(from, to net.HardwareAddr, kind layers.EthernetType) *layers.Ethernet {
	return &layers.Ethernet{SrcMAC: from, DstMAC: to, EthernetType: kind}
}

func ipv4(from, to string, protocol layers.IPProtocol) *layers.IPv4 {
	return &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: net.ParseIP(from), DstIP: net.ParseIP(to)}
}

func arp(t *testing.T, from, to net.HardwareAddr, operation uint16, targetMAC net.HardwareAddr, sender, target string) []byte {
	return serialize(t, ethernet(from, to, layers.EthernetTypeARP), &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: operation,
		SourceHwAddress: from, SourceProtAddress: net.ParseIP(sender).To4(),
		DstHwAddress: targetMAC, DstProtAddress: net.ParseIP(target).To4(),
	})
}

// ping4 is tagged with a VLAN.
func ping4(t *testing.T, from, to net.HardwareAddr, source, destination string, kind uint8, size int) []byte {
	return serialize(t, ethernet(from, to, layers.EthernetTypeDot1Q), &layers.Dot1Q{VLANIdentifier: 7, Type: layers.EthernetTypeIPv4},
		ipv4(source, destination, layers.IPProtocolICMPv4),
		&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(kind, 0), Id: 3, Seq: 4}, gopacket.Payload(pooltest.Noise(size, size)))
}

func icmp6(t *testing.T, from, to net.HardwareAddr, source, destination string, kind uint8, body gopacket.SerializableLayer) []byte {
	hops := uint8(255)
	if kind == layers.ICMPv6TypeEchoReply {
		hops = 64
	}
	return serialize(t, ethernet(from, to, layers.EthernetTypeIPv6),
		&layers.IPv6{Version: 6, HopLimit: hops, NextHeader: layers.IPProtocolICMPv6, SrcIP: net.ParseIP(source), DstIP: net.ParseIP(destination)},
		&layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, 0)}, body)
}

func TestICMPEcho(t *testing.T) {
	const a4, b4, a6, b6 = "192.0.2.1", "192.0.2.9", "2001:db8::1", "2001:db8::9"
	echo, target := gopacket.Payload(pooltest.Noise(1, 3001)), net.ParseIP(b6)
	solicit := &layers.ICMPv6NeighborSolicitation{TargetAddress: target, Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptSourceAddress, Data: hostMAC}}}
	advertise := &layers.ICMPv6NeighborAdvertisement{Flags: 0x60, TargetAddress: target, Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptTargetAddress, Data: ownMAC}}}
	exchanges := [][2][]byte{
		{arp(t, hostMAC, broadcast, layers.ARPRequest, emptyMAC, a4, b4), arp(t, ownMAC, hostMAC, layers.ARPReply, hostMAC, b4, a4)},
		{ping4(t, hostMAC, otherMAC, a4, b4, 8, 56), ping4(t, otherMAC, hostMAC, b4, a4, 0, 56)},
		{ping4(t, hostMAC, otherMAC, a4, b4, 8, 8001), ping4(t, otherMAC, hostMAC, b4, a4, 0, 8001)},
		{ping4(t, hostMAC, groupMAC, a4, "224.0.0.1", 8, 56), ping4(t, ownMAC, hostMAC, "192.0.2.2", a4, 0, 56)},
		{icmp6(t, hostMAC, otherMAC, a6, b6, 128, echo), icmp6(t, otherMAC, hostMAC, b6, a6, 129, echo)},
		{icmp6(t, hostMAC, groupMAC, a6, "ff02::1", 128, echo), icmp6(t, ownMAC, hostMAC, "fe80::aa:ff:fe00:0", a6, 129, echo)},
		{icmp6(t, hostMAC, groupMAC, a6, "ff02::1:ff00:9", 135, solicit), icmp6(t, ownMAC, hostMAC, b6, a6, 136, advertise)},
	}
	ignored := [][]byte{
		pooltest.Noise(1, 60),
		arp(t, hostMAC, otherMAC, layers.ARPReply, otherMAC, a4, b4),
		arp(t, hostMAC, broadcast, layers.ARPRequest, emptyMAC, "0.0.0.0", a4),
		arp(t, hostMAC, broadcast, layers.ARPRequest, emptyMAC, a4, a4),
		ping4(t, hostMAC, otherMAC, a4, b4, 0, 56),
		icmp6(t, hostMAC, groupMAC, "::", "ff02::1:ff00:9", 135, solicit),
	}
	for _, request := range [][]byte{exchanges[0][0][:42], exchanges[1][0], exchanges[6][0]} {
		for n := 14; n < len(request); n++ {
			ignored = append(ignored, request[:n])
		}
	}

	// Replies leave by the port that was asked, whatever the topology.
	r := newRig(t, 2, ethdev.Config{}, Config{Mode: ICMPEcho})
	for _, frame := range ignored {
		r.inject(0, 0, r.packet(frame))
	}
	var want [][]byte
	for _, e := range exchanges {
		r.inject(0, 0, r.packet(e[0]), r.packet(e[0][:20], e[0][20:]))
		want = append(want, e[1], e[1])
	}
	r.start()
	captest.Equal(t, r.collect(0, len(want)), want)
}
