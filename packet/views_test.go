package packet_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

func addrOf(raw []byte) netip.Addr {
	a, _ := netip.AddrFromSlice(raw)
	return a
}

func TestGettersAgreeWithGopacket(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		s := drawSpec(t)
		s.tags = min(s.tags, 2) // gopacket does not know the third
		s.nextHop = netip.Addr{}
		frame, start := s.frame(t)
		frame = append(frame, 0xee, 0xee) // padding
		theirs := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)

		eth, link := packet.Ethernet(frame), theirs.LinkLayer().(*layers.Ethernet)
		equal(t, "Ethernet", [3]any{eth.Source(), eth.Destination(), uint16(eth.Type())},
			[3]any{packet.MAC(link.SrcMAC), packet.MAC(link.DstMAC), uint16(link.EthernetType)})
		if tag, ok := theirs.Layer(layers.LayerTypeDot1Q).(*layers.Dot1Q); ok {
			v := packet.VLAN(eth.Payload())
			equal(t, "VLAN", [3]any{v.ID(), v.Priority(), uint16(v.Type())}, [3]any{tag.VLANIdentifier, tag.Priority, uint16(tag.Type)})
			wantBytes(t, "VLAN payload", v.Payload(), tag.Payload)
		}

		kind, network := eth.Network()
		var protocol packet.Protocol
		var transport []byte
		if kind == packet.EtherTypeIPv4 {
			ip := packet.IPv4(network)
			compareIPv4(t, ip, theirs.NetworkLayer().(*layers.IPv4))
			equal(t, "IPv4 checksum", ip.ChecksumValid(), true)
			protocol, transport = ip.Protocol(), ip.Payload()
		} else {
			compareIPv6(t, network, theirs.NetworkLayer().(*layers.IPv6))
			protocol, transport = packet.IPv6(network).Transport()
		}
		equal(t, "protocol", uint8(protocol), uint8(s.protocol()))
		wantBytes(t, "transport", transport, frame[start:len(frame)-2])

		valid := packet.TCP(transport).ChecksumValid
		switch want := theirs.TransportLayer().(type) {
		case *layers.UDP:
			u := packet.UDP(transport)
			equal(t, "UDP", [4]uint16{u.SourcePort(), u.DestinationPort(), uint16(u.TotalLen()), u.Checksum()},
				[4]uint16{uint16(want.SrcPort), uint16(want.DstPort), want.Length, want.Checksum})
			wantBytes(t, "UDP payload", u.Payload(), want.Payload)
			valid = u.ChecksumValid
		case *layers.TCP:
			c := packet.TCP(transport)
			equal(t, "TCP", [7]any{c.SourcePort(), c.DestinationPort(), c.Sequence(), c.Ack(), c.Window(), c.Checksum(), c.Flags()},
				[7]any{uint16(want.SrcPort), uint16(want.DstPort), want.Seq, want.Ack, want.Window, want.Checksum, s.flags})
			wantBytes(t, "TCP options", c.Options(), want.Contents[20:])
			wantBytes(t, "TCP payload", c.Payload(), want.Payload)
		default:
			t.Fatalf("gopacket found no transport: %v", theirs)
		}
		equal(t, "checksum", valid(s.source, s.destination), true)
		transport[0] ^= 1
		equal(t, "checksum after damage", valid(s.source, s.destination), false)
	})
}

func compareIPv4(t fataler, p packet.IPv4, want *layers.IPv4) {
	equal(t, "IPv4",
		[...]any{p.Valid(), p.HeaderLen(), p.TOS(), p.TotalLen(), p.ID(), p.TTL(), uint8(p.Protocol()), p.Checksum(), p.Source(), p.Destination()},
		[...]any{true, 4 * int(want.IHL), want.TOS, int(want.Length), want.Id, want.TTL, uint8(want.Protocol), want.Checksum, addrOf(want.SrcIP), addrOf(want.DstIP)})
	more := want.Flags&layers.IPv4MoreFragments != 0
	equal(t, "IPv4 fragment", [4]any{p.DontFragment(), p.MoreFragments(), p.FragmentOffset(), p.IsFragment()},
		[4]any{want.Flags&layers.IPv4DontFragment != 0, more, 8 * int(want.FragOffset), more || want.FragOffset != 0})
	wantBytes(t, "IPv4 options", p.Options(), want.Contents[20:])
}

func compareIPv6(t fataler, p packet.IPv6, want *layers.IPv6) {
	equal(t, "IPv6",
		[...]any{p.Valid(), p.TrafficClass(), p.FlowLabel(), p.PayloadLen(), uint8(p.NextHeader()), p.HopLimit(), p.Source(), p.Destination()},
		[...]any{true, want.TrafficClass, want.FlowLabel, int(want.Length), uint8(want.NextHeader), want.HopLimit, addrOf(want.SrcIP), addrOf(want.DstIP)})
	wantBytes(t, "IPv6 payload", p.Payload(), want.Payload)
}

func TestIPHeadersAgreeWithGopacket(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		class, ttl, label := rapid.Byte().Draw(t, "class"), rapid.Byte().Draw(t, "ttl"), rapid.Uint32Max(1<<20-1).Draw(t, "label")
		payload := gopacket.Payload(noise(1, 9))
		v4 := &layers.IPv4{Version: 4, TOS: class, TTL: ttl, Id: 9, Flags: layers.IPv4DontFragment, Protocol: 17, SrcIP: ipv4A.AsSlice(), DstIP: ipv4B.AsSlice()}
		p := packet.IPv4(noise(2, 29))
		copy(p.Encode(packet.IPv4Fields{Source: ipv4A, Destination: ipv4B, Protocol: 17, TTL: ttl, TOS: class, ID: 9, DontFragment: true}), payload)
		wantBytes(t, "IPv4", p, serialize(t, v4, payload))
		equal(t, "DecrementTTL", p.DecrementTTL(), ttl > 1)
		if ttl > 1 {
			v4.TTL--
		}
		wantBytes(t, "IPv4 after a hop", p, serialize(t, v4, payload))
		p.SetTOS(^class)
		p.SetTTL(^ttl)
		p.FillChecksum()
		v4.TOS, v4.TTL = ^class, ^ttl
		wantBytes(t, "IPv4 after setters", p, serialize(t, v4, payload))
		v4.Flags, v4.FragOffset = layers.IPv4Flag(class&3), uint16(label%8192)
		p = serialize(t, v4, payload)
		v4.Contents = p[:20]
		compareIPv4(t, p, v4)

		v6 := &layers.IPv6{Version: 6, TrafficClass: class, FlowLabel: label, HopLimit: ttl, NextHeader: 17, SrcIP: ipv6A.AsSlice(), DstIP: ipv6B.AsSlice()}
		q := packet.IPv6(noise(2, 49))
		copy(q.Encode(packet.IPv6Fields{Source: ipv6A, Destination: ipv6B, NextHeader: 17, HopLimit: ttl, TrafficClass: class, FlowLabel: label}), payload)
		wantBytes(t, "IPv6", q, serialize(t, v6, payload))
		q.SetTrafficClass(^class)
		q.SetHopLimit(^ttl)
		v6.TrafficClass, v6.HopLimit, v6.Payload = ^class, ^ttl, payload
		wantBytes(t, "IPv6 after setters", q, serialize(t, v6, payload))
		compareIPv6(t, q, v6)
	})
}

func TestTransportEncodersAgreeWithGopacket(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		s := drawSpec(t)
		want := s.transport(t)
		got := noise(5, len(want))
		if s.udp {
			copy(packet.UDP(got).Encode(packet.UDPFields{SourcePort: s.from, DestinationPort: s.to}), s.payload)
			equal(t, "an absent checksum is valid", packet.UDP(got).ChecksumValid(s.source, s.destination), s.source.Is4())
			packet.UDP(got).FillChecksum(s.source, s.destination)
		} else {
			f := packet.TCPFields{SourcePort: s.from, DestinationPort: s.to, Sequence: s.sequence, Ack: 77, Flags: s.flags, Window: 512}
			if s.options {
				f.Options = append([]byte{8, 10}, noise(2, 8)...)
			}
			copy(packet.TCP(got).Encode(f), s.payload)
			packet.TCP(got).FillChecksum(s.source, s.destination)
		}
		wantBytes(t, "transport", got, want)
		frame, start := s.unfinished(t)
		seed := packet.PseudoHeaderSum(s.source, s.destination, packet.Protocol(s.protocol()), len(want))
		wantBytes(t, "seed", []byte{byte(seed >> 8), byte(seed)}, frame[start+s.checksumOffset():][:2])
	})
}

// echoFrame returns gopacket's echo request.
func echoFrame(t fataler, source, destination netip.Addr) []byte {
	eth := &layers.Ethernet{SrcMAC: hardware(macA), DstMAC: hardware(macB), EthernetType: layers.EthernetTypeIPv4}
	payload := gopacket.Payload(noise(6, 31))
	if source.Is4() {
		return serialize(t, eth, &layers.IPv4{Version: 4, TTL: 64, Protocol: 1, SrcIP: source.AsSlice(), DstIP: destination.AsSlice()},
			&layers.ICMPv4{TypeCode: 8 << 8, Id: 5, Seq: 6}, payload)
	}
	eth.EthernetType = layers.EthernetTypeIPv6
	ip := &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: 58, SrcIP: source.AsSlice(), DstIP: destination.AsSlice()}
	icmp := &layers.ICMPv6{TypeCode: 128 << 8}
	if err := icmp.SetNetworkLayerForChecksum(ip); err != nil {
		t.Fatalf("gopacket: %v", err)
	}
	return serialize(t, eth, ip, icmp, &layers.ICMPv6Echo{Identifier: 5, SeqNumber: 6}, payload)
}

func TestICMP(t *testing.T) {
	for kind, a := range map[packet.ICMPType][2]netip.Addr{packet.ICMPEchoRequest: {ipv4A, ipv4B}, packet.ICMPv6EchoRequest: {ipv6A, ipv6B}} {
		frame := echoFrame(t, a[0], a[1])
		m := packet.ICMP(frame[len(frame)-39:])
		equal(t, "fields", [5]any{m.Type(), m.Code(), m.ID(), m.Sequence(), m.ChecksumValid(a[0], a[1])}, [5]any{kind, uint8(0), uint16(5), uint16(6), true})
		ours := packet.ICMP(noise(1, 39))
		copy(ours.Encode(packet.ICMPFields{Type: kind, ID: 5, Sequence: 6}), m.Payload())
		ours.FillChecksum(a[0], a[1])
		wantBytes(t, "message", ours, m)
		m.SetType(packet.ICMPEchoReply)
		equal(t, "stale checksum", m.ChecksumValid(a[0], a[1]), false)
	}
}

func TestARP(t *testing.T) {
	want := serialize(t, &layers.Ethernet{SrcMAC: hardware(macA), DstMAC: hardware(macB), EthernetType: layers.EthernetTypeDot1Q},
		&layers.Dot1Q{Priority: 1, VLANIdentifier: 9, Type: layers.EthernetTypeARP},
		&layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPReply,
			SourceHwAddress: macA[:], SourceProtAddress: ipv4A.AsSlice(), DstHwAddress: macB[:], DstProtAddress: ipv4B.AsSlice(),
		})
	frame := make(packet.Ethernet, 60)
	tag := packet.VLAN(frame.Encode(packet.EthernetFields{Source: macA, Destination: macB, Type: packet.EtherTypeVLAN}))
	tag.SetTCI(1<<13 | 9)
	tag.SetType(packet.EtherTypeARP)
	a, f := packet.ARP(tag.Payload()), packet.ARPFields{Operation: packet.ARPReply, SenderMAC: macA, SenderAddr: ipv4A, TargetMAC: macB, TargetAddr: ipv4B}
	equal(t, "blank is valid", a.Valid(), false)
	equal(t, "encoded", a.Encode(f) && a.Valid(), true)
	wantBytes(t, "frame", frame, want)
	equal(t, "fields", packet.ARPFields{a.Operation(), a.SenderMAC(), a.TargetMAC(), a.SenderAddr(), a.TargetAddr()}, f)
	f.TargetAddr = ipv6A
	equal(t, "encoded an IPv6 address", a.Encode(f), false)
}

func TestSwapAddresses(t *testing.T) {
	for n := range 20 {
		frame, want := noise(7, n), noise(7, n)
		if n >= 12 {
			want = slices.Concat(want[6:12], want[:6], want[12:])
		}
		packet.Ethernet(frame).SwapAddresses()
		wantBytes(t, "frame", frame, want)
	}
}

func TestMACText(t *testing.T) {
	var m packet.MAC
	for _, text := range []string{"02:01:02:03:04:0b", " 02-01-02-03-04-0B\r\n", "0201.0203.040b"} {
		equal(t, "error", m.UnmarshalText([]byte(text)), nil)
		equal(t, text, m, macB)
	}
	for _, text := range []string{"", "02:01:02:03:04", "02:01:02:03:04:05:06:07", "eth0"} {
		equal(t, text+" is refused", m.UnmarshalText([]byte(text)) != nil, true)
	}
	text, _ := m.MarshalText()
	equal(t, "text", string(text), "02:01:02:03:04:0b")
	for range 32 {
		r := packet.RandomMAC()
		equal(t, "local, unicast and new", r[0]&2 != 0 && !r.IsMulticast() && r != m, true)
		m = r
	}
}
