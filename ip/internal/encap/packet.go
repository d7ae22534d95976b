package encap

import (
	"net/netip"

	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// IP is what a tunnel needs to know of an IP header.
type IP struct {
	Source, Destination netip.Addr
	TOS                 uint8
	Protocol            packet.Protocol
	// Transport is where that protocol's header starts in the frame.
	Transport int

	hops         uint8
	dontFragment bool
	length       int // or 0 if the header omits it
	header       []byte
}

// ParseIP looks behind VLAN tags. It reports false unless an IP header is there.
func ParseIP(frame packet.Ethernet) (ip IP, ok bool) {
	kind, network := frame.Network()
	var transport, payload []byte
	switch v4, v6 := packet.IPv4(network), packet.IPv6(network); {
	case kind == packet.EtherTypeIPv4 && v4.Valid():
		ip = IP{Source: v4.Source(), Destination: v4.Destination(), TOS: v4.TOS(), hops: v4.TTL(), dontFragment: v4.DontFragment(), header: v4[:v4.HeaderLen()]}
		if ip.Protocol, transport = v4.Transport(); !v4.LengthOmitted() {
			ip.length = v4.TotalLen()
		}
		payload = v4.Payload()
	case kind == packet.EtherTypeIPv6 && v6.Valid():
		ip = IP{Source: v6.Source(), Destination: v6.Destination(), TOS: v6.TrafficClass(), hops: v6.HopLimit(), dontFragment: true, header: v6[:packet.IPv6Len]}
		if ip.Protocol, transport = v6.Transport(); !v6.LengthOmitted() {
			ip.length = packet.IPv6Len + v6.PayloadLen()
		}
		payload = v6.Payload()
	default:
		return ip, false
	}
	ip.Transport = len(frame) - len(network) + len(ip.header) + len(payload) - len(transport)
	return ip, true
}

// wholeIP reports whether b is an untagged and sound IP packet, and removes its padding.
func wholeIP(w *host.Worker, b mbuf.Buf, ip *IP) bool {
	_, held := b.VLAN()
	switch {
	case held || packet.Ethernet(b.Bytes()).Type().IsVLAN() || ip.Source.Is4() && !packet.IPv4(ip.header).ChecksumValid():
		return false
	case ip.length == 0:
		return b.SegmentSize() != 0
	case packet.EthernetLen+ip.length < b.Len():
		w.Cache().Truncate(b, packet.EthernetLen+ip.length)
	}
	return packet.EthernetLen+ip.length == b.Len()
}

// Gather returns b writable, and with all its headers in the first segment. It reports false for a
// zero handle, and if the pool is empty, when it drops b.
func (s *Set) Gather(w *host.Worker, b mbuf.Buf) (mbuf.Buf, bool) {
	const longestHeaders = 512
	if b.IsZero() || b.Writable() && (!b.Chained() || len(b.Bytes()) >= longestHeaders) {
		return b, !b.IsZero()
	}
	whole, ok := w.Cache().Copy(b)
	if ok {
		w.Cache().Free(b)
	} else {
		w.Drop(b, s.NoBuffer)
	}
	return whole, ok
}

// Cut consumes a writable packet that has a segment size, and gives each of its frames to use.
func (s *Set) Cut(w *host.Worker, b mbuf.Buf, use func(mbuf.Buf)) {
	var frames [64]mbuf.Buf
	for left := packet.SegmentCount(b); left > 0; {
		n := packet.Segment(w.Cache(), b, frames[:])
		if n == 0 {
			w.Drop(b, s.NoBuffer)
			return
		}
		for _, frame := range frames[:n] {
			use(frame)
		}
		if left -= n; left == 0 {
			w.Cache().Free(b)
			return
		}
		var ok bool
		if b, ok = packet.SkipSegments(w.Cache(), b, n); !ok {
			break
		}
	}
	w.Drop(b, s.badOffload)
}
