package packet

import (
	"net/netip"
	"slices"
)

// Neighbour discovery (RFC 4861, sections 4.3, 4.4 and 4.6.1).
const (
	neighbourHopLimit = 255
	neighbourLen      = ICMPLen + 16 // with the target, without options

	// The flags lie where an echo has its ID.
	flagRouter    = 0x8000
	flagSolicited = 0x4000
	flagOverride  = 0x2000

	optionUnit      = 8
	optionSourceMAC = 1
	optionTargetMAC = 2

	minPayload = 46 // of an Ethernet frame
)

var (
	broadcastMAC   = MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	solicitedNodes = netip.MustParsePrefix("ff02::1:ff00:0/104")
)

// NeighbourMessage is an ARP message (RFC 826) or an IPv6 neighbour solicitation
// or advertisement (RFC 4861), in ARP's terms. Each says that SenderAddr is at
// SenderMAC, and a request also asks where TargetAddr is.
type NeighbourMessage struct {
	Reply bool
	// SenderAddr is unspecified in a probe, with which a host checks that
	// TargetAddr is free. An advertisement to a group has that as its TargetAddr.
	SenderAddr, TargetAddr netip.Addr
	// TargetMAC is the frame's destination, or zero for whoever may be concerned.
	SenderMAC, TargetMAC MAC

	// These are for IPv6 replies.
	Router     bool // the sender forwards packets
	NoOverride bool // a MAC that is already known must stay
}

// ParseNeighbourMessage reads an Ethernet frame, looking past VLAN tags. It
// reports false if that is no such message, or one that a host must ignore.
func ParseNeighbourMessage(frame []byte) (m NeighbourMessage, ok bool) {
	e := Ethernet(frame)
	m.SenderMAC = e.Source()
	if !e.Destination().IsMulticast() {
		m.TargetMAC = e.Destination()
	}
	switch kind, network := e.Network(); kind {
	case EtherTypeARP:
		a := ARP(network)
		m.Reply, m.SenderMAC, m.SenderAddr, m.TargetAddr = a.Operation() == ARPReply, a.SenderMAC(), a.SenderAddr(), a.TargetAddr()
		ok = a.Valid() && (m.Reply || a.Operation() == ARPRequest)
	case EtherTypeIPv6:
		ok = m.parseIPv6(network)
	}
	if !ok || m.SenderMAC.IsMulticast() || m.SenderMAC == (MAC{}) || m.SenderAddr.IsMulticast() {
		return NeighbourMessage{}, false
	}
	return m, true
}

// parseIPv6 makes the checks of RFC 4861, section 7.1.
func (m *NeighbourMessage) parseIPv6(ip IPv6) bool {
	icmp := ICMP(ip.Payload())
	m.Reply = icmp.Type() == ICMPv6NeighbourAdvertisement
	if !ip.Valid() || ip.NextHeader() != ProtocolICMPv6 || ip.HopLimit() != neighbourHopLimit ||
		!m.Reply && icmp.Type() != ICMPv6NeighbourSolicitation || icmp.Code() != 0 ||
		len(icmp) < neighbourLen || len(icmp) != ip.PayloadLen() || !icmp.ChecksumValid(ip.Source(), ip.Destination()) {
		return false
	}
	target, stated := getAddr6(icmp, ICMPLen), false
	for options := icmp[neighbourLen:]; len(options) > 0; {
		n := optionUnit * int(get8(options, 1))
		if n == 0 || n > len(options) {
			return false
		}
		if options[0] == m.option() && n == optionUnit {
			m.SenderMAC, stated = getMAC(options, 2), true
		}
		options = options[n:]
	}
	if m.Reply {
		m.SenderAddr, m.TargetAddr = target, ip.Destination()
		m.Router, m.NoOverride = icmp.ID()&flagRouter != 0, icmp.ID()&flagOverride == 0
		return !m.TargetAddr.IsMulticast() || icmp.ID()&flagSolicited == 0
	}
	m.SenderAddr, m.TargetAddr = ip.Source(), target
	return !target.IsMulticast() && (!m.SenderAddr.IsUnspecified() || !stated && solicitedNodes.Contains(ip.Destination()))
}

func (m *NeighbourMessage) option() uint8 {
	if m.Reply {
		return optionTargetMAC
	}
	return optionSourceMAC
}

// Answer returns the reply to the request m, from the host at own.
func (m NeighbourMessage) Answer(own MAC) NeighbourMessage {
	reply := NeighbourMessage{Reply: true, SenderAddr: m.TargetAddr, SenderMAC: own, TargetAddr: m.SenderAddr, TargetMAC: m.SenderMAC}
	if m.SenderAddr == netip.IPv6Unspecified() {
		reply.TargetAddr, reply.TargetMAC = netip.IPv6LinkLocalAllNodes(), MAC{}
	}
	return reply
}

// AppendFrame appends m to dst as an Ethernet frame of at most 86 bytes. It
// appends nothing unless both addresses are of one IP version.
func (m NeighbourMessage) AppendFrame(dst []byte) []byte {
	switch {
	case m.SenderAddr.Is4() && m.TargetAddr.Is4():
		return m.appendARP(dst)
	case m.SenderAddr.Is6() && m.TargetAddr.Is6():
		return m.appendIPv6(dst)
	}
	return dst
}

func (m *NeighbourMessage) appendARP(dst []byte) []byte {
	f := ARPFields{Operation: ARPRequest, SenderMAC: m.SenderMAC, SenderAddr: m.SenderAddr, TargetAddr: m.TargetAddr}
	if m.Reply {
		f.Operation, f.TargetMAC = ARPReply, m.TargetMAC
	}
	link := EthernetFields{Destination: m.TargetMAC, Source: m.SenderMAC, Type: EtherTypeARP}
	if m.TargetMAC == (MAC{}) {
		link.Destination = broadcastMAC
	}
	dst, network := appendEthernet(dst, link, minPayload)
	clear(network)
	ARP(network).Encode(f)
	return dst
}

func (m *NeighbourMessage) appendIPv6(dst []byte) []byte {
	link := EthernetFields{Destination: m.TargetMAC, Source: m.SenderMAC, Type: EtherTypeIPv6}
	header, target, to := ICMPFields{Type: ICMPv6NeighbourSolicitation}, m.TargetAddr, m.TargetAddr
	if m.Reply {
		header.Type, target = ICMPv6NeighbourAdvertisement, m.SenderAddr
		header.ID = bitIf(m.Router, flagRouter) | bitIf(!to.IsMulticast(), flagSolicited) | bitIf(!m.NoOverride, flagOverride)
	}
	if m.TargetMAC == (MAC{}) || m.SenderAddr.IsUnspecified() { // hosts ignore a probe that is not to the group
		to = m.group()
	}
	if m.TargetMAC == (MAC{}) {
		g := to.As16()
		link.Destination = MAC{0x33, 0x33, g[12], g[13], g[14], g[15]} // RFC 2464
	}
	length := neighbourLen + optionUnit
	if m.SenderAddr.IsUnspecified() {
		length = neighbourLen
	}
	dst, network := appendEthernet(dst, link, IPv6Len+length)
	icmp := ICMP(IPv6(network).Encode(IPv6Fields{Source: m.SenderAddr, Destination: to, NextHeader: ProtocolICMPv6, HopLimit: neighbourHopLimit}))
	putAddr6(icmp.Encode(header), 0, target)
	put16(icmp, neighbourLen, uint16(m.option())<<8|1) // no room for it in a probe
	putMAC(icmp, neighbourLen+2, m.SenderMAC)
	icmp.FillChecksum(m.SenderAddr, to)
	return dst
}

// group returns where an IPv6 probe, or a message without a TargetMAC, goes.
func (m *NeighbourMessage) group() netip.Addr {
	if m.Reply {
		return m.TargetAddr
	}
	group, target := solicitedNodes.Addr().As16(), m.TargetAddr.As16()
	copy(group[13:], target[13:])
	return netip.AddrFrom16(group)
}

// LinkLocal returns the IPv6 link-local address made from m (RFC 4291, appendix A).
func (m MAC) LinkLocal() netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ macLocal, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}

// appendEthernet appends a frame with n bytes of payload, and returns those too.
func appendEthernet(dst []byte, f EthernetFields, n int) (all, payload []byte) {
	all = slices.Grow(dst, EthernetLen+n)[:len(dst)+EthernetLen+n]
	return all, Ethernet(all[len(dst):]).Encode(f)
}
