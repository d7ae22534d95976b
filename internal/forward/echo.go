package forward

import (
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Neighbour discovery (RFC 4861, sections 4.3, 4.4 and 4.6.1).
const (
	neighbourSolicitation  packet.ICMPType = 135
	neighbourAdvertisement packet.ICMPType = 136

	neighbourHopLimit    = 255
	solicitedAndOverride = 0x6000
	targetLen            = 16
	optionLen            = 8
	optionTargetMAC      = 2
)

// answer turns requests into replies, as if the port had every address, and
// frees all else.
func (s *stream) answer(bufs []mbuf.Buf) []mbuf.Buf { return s.changeEach(bufs, 0, s.reply) }

func (s *stream) reply(b mbuf.Buf) (ok bool) {
	if !packet.FinishChecksum(b) {
		return false
	}
	e := packet.Ethernet(b.Bytes())
	kind, network := e.Network()
	length := b.Len() - (len(e) - len(network)) // of the network packet, in all segments
	switch kind {
	case packet.EtherTypeARP:
		ok = replyARP(network, s.own)
	case packet.EtherTypeIPv4:
		ok = replyIPv4(network, length)
	case packet.EtherTypeIPv6:
		ok = replyIPv6(network, length, s.own)
	}
	if !ok {
		return false
	}
	e.SwapAddresses()
	if kind == packet.EtherTypeARP || e.Source().IsMulticast() {
		e.SetSource(s.own)
	}
	return true
}

func replyARP(a packet.ARP, own packet.MAC) bool {
	if !a.Valid() || a.Operation() != packet.ARPRequest {
		return false
	}
	// Answering a probe or an announcement (RFC 5227) would take the sender's own address.
	if a.SenderAddr().IsUnspecified() || a.SenderAddr() == a.TargetAddr() {
		return false
	}
	return a.Encode(packet.ARPFields{
		Operation: packet.ARPReply,
		SenderMAC: own, SenderAddr: a.TargetAddr(),
		TargetMAC: a.SenderMAC(), TargetAddr: a.SenderAddr(),
	})
}

func replyIPv4(ip packet.IPv4, length int) bool {
	if !ip.Valid() || ip.TotalLen() > length || ip.IsFragment() || ip.Protocol() != packet.ProtocolICMP {
		return false
	}
	if !turnEcho(ip.Payload(), packet.ICMPEchoRequest, packet.ICMPEchoReply) {
		return false
	}
	asker, asked := ip.Source(), ip.Destination()
	if asked.IsMulticast() {
		// A group cannot be a source. Like testpmd, use another host of the asker's /30.
		a, host := asker.As4(), byte(1)
		if a[3]&3 == 1 {
			host = 2
		}
		a[3] = a[3]&^3 | host
		asked = netip.AddrFrom4(a)
	}
	ip.SetSource(asked)
	ip.SetDestination(asker)
	ip.FillChecksum()
	return true
}

func replyIPv6(ip packet.IPv6, length int, own packet.MAC) bool {
	// An unspecified source is checking that its own address is free.
	if !ip.Valid() || packet.IPv6Len+ip.PayloadLen() > length || ip.NextHeader() != packet.ProtocolICMPv6 || ip.Source().IsUnspecified() {
		return false
	}
	m := packet.ICMP(ip.Payload())
	if m.Type() == neighbourSolicitation {
		return advertise(ip, m, own)
	}
	if !turnEcho(m, packet.ICMPv6EchoRequest, packet.ICMPv6EchoReply) {
		return false
	}
	asker, asked := ip.Source(), ip.Destination()
	if asked.IsMulticast() {
		// The link-local address of RFC 4291, appendix A.
		group, local := asked.As16(), [16]byte{0xfe, 0x80, 8: own[0] ^ 2, own[1], own[2], 0xff, 0xfe, own[3], own[4], own[5]}
		m.SetChecksum(packet.UpdateChecksum(m.Checksum(), group[:], local[:]))
		asked = netip.AddrFrom16(local)
	}
	ip.SetSource(asked)
	ip.SetDestination(asker)
	return true
}

// turnEcho needs only the message's header, so the rest may be in other segments.
func turnEcho(m packet.ICMP, request, reply packet.ICMPType) bool {
	if !m.Valid() || m.Type() != request || m.Code() != 0 {
		return false
	}
	m.SetType(reply)
	m.SetChecksum(packet.UpdateChecksum(m.Checksum(), []byte{byte(request), 0}, []byte{byte(reply), 0}))
	return true
}

// advertise answers a solicitation that has the sender's address as its one
// option, or no option; the answer is then just as long.
func advertise(ip packet.IPv6, m packet.ICMP, own packet.MAC) bool {
	body := m.Payload()
	if len(m) != ip.PayloadLen() || len(body) != targetLen && len(body) != targetLen+optionLen ||
		m.Code() != 0 || ip.HopLimit() != neighbourHopLimit {
		return false
	}
	asker, target := ip.Source(), netip.AddrFrom16([targetLen]byte(body))
	if option := body[targetLen:]; len(option) > 0 {
		option[0], option[1] = optionTargetMAC, optionLen/8
		copy(option[2:], own[:])
	}
	ip.SetSource(target)
	ip.SetDestination(asker)
	m.Encode(packet.ICMPFields{Type: neighbourAdvertisement, ID: solicitedAndOverride})
	m.FillChecksum(target, asker)
	return true
}
