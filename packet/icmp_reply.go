package packet

import (
	"math"
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
)

const (
	replyHopLimit = 64

	// The longest errors, as IP packets (RFC 1812, 4.3.2.3; RFC 4443, 2.4).
	maxICMPError   = 576
	maxICMPv6Error = 1280

	internetworkControl = 6 << 5 // the precedence of errors (RFC 1812, 4.3.2.5)
)

// ReplyToEcho turns a ping of either IP version into its reply, sent from source
// and with the Ethernet addresses swapped. A checksum that was wrong stays
// wrong. It reports false, and changes nothing, unless b is a whole and writable
// echo request of source's IP version, with its headers in the first segment.
func ReplyToEcho(b mbuf.Buf, source netip.Addr) bool {
	frame := b.Bytes()
	var l layout
	if !l.parse(frame) || l.fragment || l.authenticated || l.final != l.destination() || l.end > b.Len() || source.BitLen() != 8*l.addrLen {
		return false
	}
	protocol, request, reply := ProtocolICMPv6, ICMPv6EchoRequest, ICMPv6EchoReply
	if l.isIPv4() {
		protocol, request, reply = ProtocolICMP, ICMPEchoRequest, ICMPEchoReply
	}
	m := ICMP(span(frame, l.transport, l.end))
	if l.protocol != protocol || !m.Valid() || m.Type() != request || m.Code() != 0 || !b.Writable() || !FinishChecksum(b) {
		return false
	}
	m.SetType(reply)
	m.SetChecksum(UpdateChecksum(m.Checksum(), []byte{byte(request), 0}, []byte{byte(reply), 0}))
	Ethernet(frame).SwapAddresses()
	if l.isIPv4() {
		m.SetChecksum(present(m.Checksum())) // a reply of nothing but zeros needs 0xffff
		ip := IPv4(frame[l.network:])
		ip.SetDestination(ip.Source())
		ip.SetSource(source)
		ip.SetTTL(replyHopLimit)
		ip.FillChecksum()
		return true
	}
	ip := IPv6(frame[l.network:])
	asked, answering := ip.Destination().As16(), source.As16()
	m.SetChecksum(UpdateChecksum(m.Checksum(), asked[:], answering[:]))
	ip.SetDestination(ip.Source())
	ip.SetSource(source)
	ip.SetHopLimit(replyHopLimit)
	return true
}

// ICMPProblem is why a packet was not delivered, in either IP version.
type ICMPProblem uint8

// The problems that [ICMPError] reports.
const (
	NetUnreachable  ICMPProblem = iota + 1 // there is no route
	HostUnreachable                        // the next hop does not answer
	PortUnreachable                        // nothing listens
	TimeExceeded                           // the TTL or hop limit ran out
	TooBig                                 // in IPv4, "fragmentation needed"
	Prohibited                             // by policy, or for lack of resources
)

// problems has the types and codes of RFC 792 and RFC 4443.
var problems = [...]struct{ v4, v6 ICMPFields }{
	NetUnreachable:  {ICMPFields{Type: 3, Code: 0}, ICMPFields{Type: 1, Code: 0}},
	HostUnreachable: {ICMPFields{Type: 3, Code: 1}, ICMPFields{Type: 1, Code: 3}},
	PortUnreachable: {ICMPFields{Type: 3, Code: 3}, ICMPFields{Type: 1, Code: 4}},
	TimeExceeded:    {ICMPFields{Type: 11}, ICMPFields{Type: 3}},
	TooBig:          {ICMPFields{Type: 3, Code: 4}, ICMPFields{Type: 2}},
	Prohibited:      {ICMPFields{Type: 3, Code: 13}, ICMPFields{Type: 1, Code: 1}},
}

// ICMPError describes an ICMP or ICMPv6 error message.
type ICMPError struct {
	Problem ICMPProblem
	Source  netip.Addr // of whoever reports it
	MTU     int        // of the next link, for TooBig
}

// AppendFrame appends to dst an Ethernet frame of at most 1294 bytes that tells
// the sender of the frame cause about e. It has cause's Ethernet addresses
// swapped, and no VLAN tag. The caller must limit the rate of errors.
//
// It appends nothing if cause is not of Source's IP version, or is an ICMP error,
// a fragment after the first, stated to be shorter than its IP headers, or from
// or to anything but a single host. Only the caller can know the broadcast
// address of a subnet.
func (e ICMPError) AppendFrame(dst, cause []byte) []byte {
	var l layout
	if e.Problem == 0 || int(e.Problem) >= len(problems) || !l.parse(cause) || e.Source.BitLen() != 8*l.addrLen || !l.deservesError(cause) {
		return dst
	}
	link := EthernetFields{Destination: Ethernet(cause).Source(), Source: Ethernet(cause).Destination()}
	to, quote := l.address(cause, l.source), span(cause, l.network, l.end)
	var header ICMPFields
	var network []byte
	var m ICMP
	if l.isIPv4() {
		link.Type, header = EtherTypeIPv4, problems[e.Problem].v4
		dst, network = appendEthernet(dst, link, min(IPv4Len+ICMPLen+len(quote), maxICMPError))
		// With DontFragment, the ID need not be unique (RFC 6864).
		m = IPv4(network).Encode(IPv4Fields{Source: e.Source, Destination: to, Protocol: ProtocolICMP, TTL: replyHopLimit, TOS: internetworkControl, DontFragment: true})
	} else {
		link.Type, header = EtherTypeIPv6, problems[e.Problem].v6
		dst, network = appendEthernet(dst, link, min(IPv6Len+ICMPLen+len(quote), maxICMPv6Error))
		m = IPv6(network).Encode(IPv6Fields{Source: e.Source, Destination: to, NextHeader: ProtocolICMPv6, HopLimit: replyHopLimit})
	}
	if e.Problem == TooBig {
		header.Sequence = uint16(min(e.MTU, math.MaxUint16))
	}
	copy(m.Encode(header), quote)
	m.FillChecksum(e.Source, to)
	return dst
}

func (l *layout) address(frame []byte, at int) netip.Addr {
	if l.isIPv4() {
		return getAddr4(frame, at)
	}
	return getAddr6(frame, at)
}

// deservesError applies RFC 1812, section 4.3.2.7, and RFC 4443, section 2.4.
func (l *layout) deservesError(frame []byte) bool {
	if e := Ethernet(frame); e.Source().IsMulticast() || e.Destination().IsMulticast() || l.laterFragment || l.end < l.transport ||
		!isHost(l.address(frame, l.source)) || !isHost(l.address(frame, l.destination())) {
		return false
	}
	m := ICMP(span(frame, l.transport, l.end))
	switch {
	case l.isIPv4() && l.protocol == ProtocolICMP:
		const queries = 1<<0 | 7<<8 | 0x3f<<13 // echo, router discovery, timestamp, information and mask
		return len(m) > 0 && uint32(queries)>>m.Type()&1 != 0
	case !l.isIPv4() && l.protocol == ProtocolICMPv6:
		const firstInformational, redirect = 128, 137
		return m.Type() >= firstInformational && m.Type() != redirect
	}
	return true
}

func isHost(a netip.Addr) bool {
	if a.Is4() && (a.As4()[0] == 0 || a.As4()[0] >= 240) {
		return false
	}
	return a.IsGlobalUnicast() || a.IsLinkLocalUnicast()
}
