package packet

import "github.com/gopmd/gopmd/mbuf"

// Tunnel says where the headers of a tunnelled TCP or UDP packet start, for a device
// that finishes its checksum or cuts it.
type Tunnel struct {
	Outer, Inner TunnelLayer
	// HeaderLen is where the inner payload starts.
	HeaderLen int
	// Checksummed says that the tunnel's own UDP or GRE header has a checksum.
	Checksummed bool
}

// TunnelLayer is an IP header and what follows it.
type TunnelLayer struct {
	Network, Transport int
	IPv6               bool
	Protocol           Protocol
}

// FindTunnel describes a packet whose unfinished checksum is inside a tunnel that
// [Segment] knows. It reports false for any other, and for one with IPv4 options, IPv6
// extension headers, or MPLS labels before the outer header.
func FindTunnel(b mbuf.Buf) (Tunnel, bool) {
	start, offset, unfinished := b.UnfinishedChecksum()
	var c cut
	frame := leading(b, new(headerRoom))
	if !unfinished || !c.parse(frame) || start == c.transport || !c.cuttable(frame) || !c.enterTunnel(frame, start) {
		return Tunnel{}, false
	}
	n, ok := c.transportLen(frame)
	if !ok || !c.isTCPOrUDP() || offset != c.checksumOffset() || !c.bare() || !c.outer.bare() {
		return Tunnel{}, false
	}
	checksumAt, _ := c.outer.tunnelChecksum(frame, b.Len())
	return Tunnel{c.outer.layer(), c.layer(), start + n, checksumAt != 0}, true
}

func (l *layout) bare() bool {
	return l.transport-l.network == IPv4Len || !l.isIPv4() && l.transport-l.network == IPv6Len
}

func (l *layout) layer() TunnelLayer {
	return TunnelLayer{l.network, l.transport, !l.isIPv4(), l.protocol}
}
