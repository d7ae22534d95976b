package packet

import (
	"math"

	"github.com/gopmd/gopmd/mbuf"
)

// maxHeaders limits the length of a packet's Ethernet, IP and transport headers together.
const maxHeaders = 512

// endUnknown is the end of a packet whose header omits its length. It lies beyond
// any buffer, so whatever needs the whole of a stated length refuses the packet.
const endUnknown = math.MaxInt32

// IPv6 extension headers (RFC 8200) and IPv4 options (RFC 791).
const (
	extensionHopByHop    Protocol = 0
	extensionRouting     Protocol = 43
	extensionFragment    Protocol = 44
	extensionDestination Protocol = 60

	routingSource   = 0 // RFC 2460
	routingMobile   = 2 // RFC 6275
	routingSegments = 4 // RFC 8754

	optionEnd         = 0
	optionNop         = 1
	optionLooseRoute  = 131
	optionStrictRoute = 137
)

// layout says where the parts of an IP packet lie in its frame.
type layout struct {
	network   int
	transport int
	end       int // as the IP header states it; unchecked
	source    int // the destination address follows it
	addrLen   int
	// final is the destination of the pseudo-header, which a source route moves
	// out of the IP header. It is zero if the route's form is unknown.
	final         int
	protocol      Protocol
	fragment      bool
	laterFragment bool // which has no transport header
	fragmentable  bool // it has IPv6's fragment header, though it may be whole
	authenticated bool // by an authentication header, which any change would fail
}

func (l *layout) isIPv4() bool     { return l.addrLen == 4 }
func (l *layout) destination() int { return l.source + l.addrLen }

// parse reports whether frame holds whole IP headers.
func (l *layout) parse(frame []byte) bool {
	frame = frame[:min(len(frame), maxHeaders)]
	var t EtherType
	t, l.network = Ethernet(frame).skipTags()
	switch t {
	case EtherTypeIPv4:
		return l.parseIPv4(frame)
	case EtherTypeIPv6:
		return l.parseIPv6(frame)
	}
	return false
}

func (l *layout) parseIPv4(frame []byte) bool {
	ip := IPv4(frame[l.network:])
	if len(ip) < IPv4Len || !ip.whole() {
		return false
	}
	l.transport, l.end = l.network+ip.HeaderLen(), l.network+int(get16(ip, 2))
	if l.end == l.network {
		l.end = endUnknown
	}
	l.source, l.addrLen, l.final = l.network+ipv4SourceAt, 4, l.network+ipv4DestinationAt
	l.protocol, l.fragment, l.laterFragment = ip.Protocol(), ip.IsFragment(), ip.FragmentOffset() != 0
	if ip.HeaderLen() > IPv4Len {
		l.findSourceRoute(frame[:l.transport])
	}
	return l.protocol != ProtocolAH || l.skipExtensions(frame)
}

func (l *layout) findSourceRoute(headers []byte) {
	for at := l.network + IPv4Len; at < len(headers) && headers[at] != optionEnd; {
		kind, n := headers[at], int(get8(headers, at+1))
		switch {
		case kind == optionNop:
			n = 1
		case n < 2 || at+n > len(headers):
			return
		case kind == optionLooseRoute || kind == optionStrictRoute:
			if n >= 7 && int(headers[at+2]) <= n { // hops remain
				l.final = at + n - 4
			}
		}
		at += n
	}
}

func (l *layout) parseIPv6(frame []byte) bool {
	ip := IPv6(frame[l.network:])
	if !ip.Valid() {
		return false
	}
	l.transport, l.end = l.network+IPv6Len, l.network+IPv6Len+int(get16(ip, 4))
	if l.end == l.transport && ip.LengthOmitted() {
		l.end = endUnknown
	}
	l.source, l.addrLen, l.final = l.network+ipv6SourceAt, 16, l.network+ipv6DestinationAt
	l.protocol = ip.NextHeader()
	return l.isTCPOrUDP() || l.skipExtensions(frame)
}

// skipExtensions reports whether the extension headers are whole. IPv4 has only one kind.
func (l *layout) skipExtensions(frame []byte) bool {
	for (l.protocol == ProtocolAH || !l.isIPv4() && isExtension(l.protocol)) && !l.laterFragment {
		header := frame[l.transport:]
		n := 8
		if l.protocol == ProtocolAH {
			n, l.authenticated = n+4*int(get8(header, 1)), true // RFC 4302
		} else if l.protocol != extensionFragment {
			n += 8 * int(get8(header, 1))
		}
		if n > len(header) {
			return false
		}
		switch l.protocol {
		case extensionFragment:
			const offsetMask, more = 0xfff8, 1
			l.fragmentable, l.laterFragment = true, get16(header, 2)&offsetMask != 0
			l.fragment = l.fragment || get16(header, 2)&(offsetMask|more) != 0
		case extensionRouting:
			l.followRoute(header[:n])
		}
		l.protocol = Protocol(header[0])
		l.transport += n
	}
	return true
}

func isExtension(p Protocol) bool {
	return p == extensionHopByHop || p == extensionRouting || p == extensionFragment || p == extensionDestination
}

// followRoute takes the routing header at l.transport.
func (l *layout) followRoute(header []byte) {
	kind, hopsLeft := header[2], header[3]
	switch {
	case hopsLeft == 0:
	case len(header) >= 8+16 && (kind == routingSource || kind == routingMobile):
		l.final = l.transport + len(header) - 16
	case len(header) >= 8+16 && kind == routingSegments:
		l.final = l.transport + 8
	default:
		l.final = 0
	}
}

// transportLen returns the length of the transport header: zero if there is
// none that this package knows, and false if it is malformed or cut short.
func (l *layout) transportLen(frame []byte) (n int, ok bool) {
	switch {
	case l.laterFragment:
	case l.protocol == ProtocolTCP:
		if n = TCP(frame[l.transport:]).HeaderLen(); n < TCPLen {
			return 0, false
		}
	case l.protocol == ProtocolUDP:
		n = UDPLen
	case l.protocol == ProtocolICMP || l.protocol == ProtocolICMPv6:
		n = ICMPLen
	}
	return n, l.transport+n <= min(len(frame), maxHeaders)
}

// checksumOffset returns where in the transport header there is a checksum that
// covers the IP addresses, or zero.
func (l *layout) checksumOffset() int {
	switch {
	case l.laterFragment:
	case l.protocol == ProtocolTCP:
		return tcpChecksumAt
	case l.protocol == ProtocolUDP:
		return udpChecksumAt
	case l.protocol == ProtocolICMPv6 && !l.isIPv4():
		return icmpChecksumAt
	}
	return 0
}

func (l *layout) isTCPOrUDP() bool { return l.protocol == ProtocolTCP || l.protocol == ProtocolUDP }

// summable reports whether this is a whole TCP or UDP packet with a known pseudo-header.
func (l *layout) summable() bool { return l.isTCPOrUDP() && !l.fragment && l.final != 0 }

// addressSum returns the sum of the pseudo-header's addresses.
func (l *layout) addressSum(frame []byte) uint16 {
	if l.isIPv4() {
		return fold(uint64(get32(frame, l.source)) + uint64(get32(frame, l.final)))
	}
	return add(sum(frame[l.source:][:l.addrLen]), sum(frame[l.final:][:l.addrLen]))
}

// ParseHeaders finds the header lengths of an IP packet, records them in b and
// returns them. L2 includes VLAN tags and L3 extension and authentication headers. L4 is zero
// unless a TCP, UDP or ICMP header is there; tunnels are not entered. It reports
// false, and records nothing, if b is not IP or its headers are cut short or
// longer than 512 bytes.
func ParseHeaders(b mbuf.Buf) (mbuf.Headers, bool) {
	frame := b.Bytes()
	if scattered(b) {
		frame = new(headerRoom).gather(b)
	}
	var l layout
	if !l.parse(frame) {
		return mbuf.Headers{}, false
	}
	n, ok := l.transportLen(frame)
	if !ok {
		return mbuf.Headers{}, false
	}
	lengths := mbuf.Headers{L2: uint16(l.network), L3: uint16(l.transport - l.network), L4: uint8(n)}
	b.SetHeaders(lengths)
	return lengths, true
}
