package packet_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func decoded(frame []byte) gopacket.Packet {
	return gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
}

func TestNeighbourMessages(t *testing.T) {
	for _, pair := range [][2]netip.Addr{{ipv4A, ipv4B}, {ipv6A, ipv6B}, {netip.IPv4Unspecified(), ipv4B}, {netip.IPv6Unspecified(), ipv6B}} {
		request := packet.NeighbourMessage{SenderAddr: pair[0], SenderMAC: macA, TargetAddr: pair[1]}
		unicast, reply := request, request.Answer(macB)
		unicast.TargetMAC = macB
		reply.Router, reply.NoOverride = pair[0].Is6(), pair[0].Is6()
		for _, m := range []packet.NeighbourMessage{request, unicast, reply} {
			frame := m.AppendFrame([]byte{1})[1:]
			got, _ := packet.ParseNeighbourMessage(frame)
			equal(t, "the message", got, m)
			if failure := decoded(frame).ErrorLayer(); failure != nil {
				t.Errorf("%+v: %v", m, failure.Error())
			}
			for n := range min(len(frame), packet.EthernetLen+packet.ARPLen) {
				_, ok := packet.ParseNeighbourMessage(frame[:n])
				equal(t, "a frame cut short is read", ok, false)
			}
		}
	}
	equal(t, "bytes for mixed versions", len(packet.NeighbourMessage{SenderAddr: ipv4A, TargetAddr: ipv6A}.AppendFrame(nil)), 0)

	request := packet.NeighbourMessage{SenderAddr: ipv6A, SenderMAC: macA, TargetAddr: ipv6B}.AppendFrame(nil)
	equal(t, "the group's MAC", packet.Ethernet(request).Destination().String(), "33:33:ff:00:00:02")
	for what, spoil := range map[string]func(packet.IPv6, packet.ICMP){
		"a routed message":      func(ip packet.IPv6, _ packet.ICMP) { ip.SetHopLimit(254) },
		"an empty option":       func(_ packet.IPv6, m packet.ICMP) { m[25] = 0 },
		"an overlong option":    func(_ packet.IPv6, m packet.ICMP) { m[25] = 2 },
		"a group as target":     func(_ packet.IPv6, m packet.ICMP) { m[8] = 0xff },
		"a group's MAC":         func(_ packet.IPv6, m packet.ICMP) { m[26] = 1 },
		"a probe with a MAC":    func(ip packet.IPv6, _ packet.ICMP) { ip.SetSource(netip.IPv6Unspecified()) },
		"a group that solicits": func(_ packet.IPv6, m packet.ICMP) { m[0], m[4] = 136, 0x40 },
	} {
		frame := slices.Clone(request)
		ip := packet.IPv6(frame[packet.EthernetLen:])
		spoil(ip, ip.Payload())
		packet.ICMP(ip.Payload()).FillChecksum(ip.Source(), ip.Destination())
		_, ok := packet.ParseNeighbourMessage(frame)
		equal(t, what+" is read", ok, false)
	}
	request[len(request)-1]++
	_, ok := packet.ParseNeighbourMessage(request)
	equal(t, "a bad checksum is read", ok, false)
}

func TestICMPErrors(t *testing.T) {
	v4, v6 := plain(true, 1400), plain(true, 1400)
	v4.source, v4.destination, v6.source, v6.destination = ipv4A, ipv4B, ipv6A, ipv6B
	cause4, _ := v4.frame(t)
	cause6, _ := v6.frame(t)
	for problem, want := range map[packet.ICMPProblem][2]string{
		packet.NetUnreachable:  {"DestinationUnreachable(Net)", "DestinationUnreachable(NoRouteToDst)"},
		packet.HostUnreachable: {"DestinationUnreachable(Host)", "DestinationUnreachable(AddressUnreachable)"},
		packet.PortUnreachable: {"DestinationUnreachable(Port)", "DestinationUnreachable(PortUnreachable)"},
		packet.TimeExceeded:    {"TimeExceeded(TTLExceeded)", "TimeExceeded(HopLimitExceeded)"},
		packet.TooBig:          {"DestinationUnreachable(FragmentationNeeded)", "PacketTooBig"},
		packet.Prohibited:      {"DestinationUnreachable(CommAdminProhibited)", "DestinationUnreachable(AdminProhibited)"},
	} {
		e4, e6 := packet.ICMPError{Problem: problem, Source: ipv4B}, packet.ICMPError{Problem: problem, Source: ipv6B}
		frame4, frame6 := e4.AppendFrame(nil, cause4), e6.AppendFrame(nil, cause6)
		m4, m6 := decoded(frame4).Layer(layers.LayerTypeICMPv4).(*layers.ICMPv4), decoded(frame6).Layer(layers.LayerTypeICMPv6).(*layers.ICMPv6)
		equal(t, "the types and codes", [2]string{m4.TypeCode.String(), m6.TypeCode.String()}, want)
		wantBytes(t, "the IPv4 quote", m4.Payload, cause4[packet.EthernetLen:][:576-28])
		wantBytes(t, "the IPv6 quote", m6.Payload[4:], cause6[packet.EthernetLen:][:1280-48])
		equal(t, "bytes about an error", len(e4.AppendFrame(nil, frame4))+len(e6.AppendFrame(nil, frame6)), 0)
		equal(t, "bytes about the other version", len(e4.AppendFrame(nil, cause6))+len(e6.AppendFrame(nil, cause4)), 0)
	}
	for what, spoil := range map[string]func(packet.Ethernet, packet.IPv4){
		"a link's broadcast": func(e packet.Ethernet, _ packet.IPv4) { e[0] = 0xff },
		"a later fragment":   func(_ packet.Ethernet, ip packet.IPv4) { ip[7] = 1 },
		"too short a length": func(_ packet.Ethernet, ip packet.IPv4) { ip.SetTotalLen(packet.IPv4Len - 2) },
		"a multicast":        func(_ packet.Ethernet, ip packet.IPv4) { ip[16] = 224 },
		"a loopback source":  func(_ packet.Ethernet, ip packet.IPv4) { ip[12] = 127 },
		"a zero source":      func(_ packet.Ethernet, ip packet.IPv4) { ip[12] = 0 },
	} {
		cause := slices.Clone(cause4)
		spoil(cause, cause[packet.EthernetLen:])
		equal(t, "bytes about "+what, len(packet.ICMPError{Problem: packet.TimeExceeded, Source: ipv4B}.AppendFrame(nil, cause)), 0)
	}
}

func TestFragment(t *testing.T) {
	const recordRoute, routerAlert = 7, 148 // only the second is for every fragment
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		payload, mtu := noise(1, rapid.IntRange(0, 9000).Draw(t, "length")), rapid.IntRange(68, 1500).Draw(t, "mtu")
		offset, flags := rapid.IntRange(0, 100).Draw(t, "offset"), rapid.SampledFrom([]layers.IPv4Flag{0, layers.IPv4MoreFragments, layers.IPv4DontFragment}).Draw(t, "flags")
		frame := serialize(t, &layers.Ethernet{SrcMAC: hardware(macA), DstMAC: hardware(macB), EthernetType: layers.EthernetTypeIPv4}, &layers.IPv4{
			Version: 4, SrcIP: ipv4A.AsSlice(), DstIP: ipv4B.AsSlice(), Protocol: 253, Flags: flags, FragOffset: uint16(offset),
			Options: []layers.IPv4Option{{OptionType: recordRoute, OptionLength: 4, OptionData: []byte{4, 0}}, {OptionType: routerAlert, OptionLength: 4, OptionData: []byte{0, 0}}},
		}, gopacket.Payload(payload))
		var joined []byte
		ok := packet.Fragment(c, drawChain(t, c, frame), mtu, func(b mbuf.Buf) {
			defer c.Free(b)
			ip := packet.IPv4(b.Bytes()[packet.EthernetLen:])
			equal(t, "it fits and is sound", len(ip) <= mtu && len(ip) == ip.TotalLen() && ip.ChecksumValid(), true)
			equal(t, "the offset", ip.FragmentOffset(), 8*offset+len(joined))
			equal(t, "the options are right", (ip.Options()[0] == recordRoute) == (len(joined) == 0) && ip.Options()[4] == routerAlert, true)
			joined = append(joined, ip.Payload()...)
			equal(t, "more follow", ip.MoreFragments(), len(joined) < len(payload) || flags == layers.IPv4MoreFragments)
		})
		if equal(t, "it was cut", ok, flags != layers.IPv4DontFragment); ok {
			wantBytes(t, "the payload", joined, payload)
		}
	})
}

func TestFragmentLargeSegment(t *testing.T) {
	c, s := newCache(t, mbuf.PoolConfig{}), plain(true, 50*1000)
	frame, start := s.unfinished(t)
	ip := packet.IPv4(frame[packet.EthernetLen:])
	ip[6] = 0 // may be fragmented
	ip.FillChecksum()
	b := chain(t, c, frame)
	b.SetUnfinishedChecksum(start, s.checksumOffset())
	b.SetSegmentSize(1000)
	equal(t, "the longest frame", packet.LongestFrame(b), start+packet.UDPLen+1000)
	var datagram packet.UDP
	var joined []byte
	equal(t, "it was cut", packet.Fragment(c, b, 576, func(b mbuf.Buf) {
		defer c.Free(b)
		ip := packet.IPv4(b.Bytes()[packet.EthernetLen:])
		if datagram = append(datagram, ip.Payload()...); !ip.MoreFragments() {
			equal(t, "the checksum is right", datagram.ChecksumValid(s.source, s.destination), true)
			joined, datagram = append(joined, datagram.Payload()...), nil
		}
	}), true)
	wantBytes(t, "the payload", joined, s.payload)
}
