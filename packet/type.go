package packet

import "github.com/gopmd/gopmd/mbuf"

// TypeOf works out a packet's type from its bytes. It skips VLAN tags and IP's options
// and extension headers. A packet whose IP headers are not whole counts as not IP.
func TypeOf(b mbuf.Buf) mbuf.PacketType {
	frame := b.Bytes()
	if scattered(b) {
		frame = new(headerRoom).gather(b)
	}
	var l layout
	if !l.parse(frame) {
		return mbuf.TypeNotIP
	}
	t := mbuf.TypeIPv6
	if l.isIPv4() {
		t = mbuf.TypeIPv4
	}
	switch {
	case l.fragment:
		return t | mbuf.TypeFragment
	case l.protocol == ProtocolTCP:
		return t | mbuf.TypeTCP
	case l.protocol == ProtocolUDP:
		return t | mbuf.TypeUDP
	}
	return t
}
