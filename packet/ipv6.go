package packet

import (
	"encoding/binary"
	"math"
	"net/netip"
)

const (
	ipv6NextHeaderAt  = 6
	ipv6SourceAt      = 8
	ipv6DestinationAt = 24
	flowLabelMask     = 1<<20 - 1
	noNextHeader      = 59
)

// IPv6 is a view of an IPv6 packet (RFC 8200). Its setters leave the transport
// checksum alone; see [RewriteSource].
type IPv6 []byte

// Valid reports whether the version is 6 and the fixed header is whole. The
// payload may continue in another segment, so compare PayloadLen with the
// buffer's length to find a packet that was cut short.
func (p IPv6) Valid() bool { return len(p) >= IPv6Len && p[0]>>4 == 6 }

// TrafficClass returns the DSCP and ECN bits.
func (p IPv6) TrafficClass() uint8 { return uint8(get16(p, 0) >> 4) }

// SetTrafficClass sets what TrafficClass returns.
func (p IPv6) SetTrafficClass(class uint8) { put16(p, 0, get16(p, 0)&0xf00f|uint16(class)<<4) }

// FlowLabel returns the 20-bit flow label.
func (p IPv6) FlowLabel() uint32 { return get32(p, 0) & flowLabelMask }

// PayloadLen returns the length that the header states for what follows it, or
// that of the rest of p if [IPv6.LengthOmitted].
func (p IPv6) PayloadLen() int {
	if len(p) <= ipv6NextHeaderAt {
		return 0
	}
	if n := binary.BigEndian.Uint16(p[4:]); n != 0 || p[ipv6NextHeaderAt] == noNextHeader {
		return int(n)
	}
	return max(len(p)-IPv6Len, 0)
}

// LengthOmitted reports whether the length field is zero although a header
// follows. See [IPv4.LengthOmitted]. Linux may add a jumbo payload option.
func (p IPv6) LengthOmitted() bool {
	return len(p) > ipv6NextHeaderAt && p[4]|p[5] == 0 && p[ipv6NextHeaderAt] != noNextHeader
}

// SetPayloadLen sets what PayloadLen returns.
func (p IPv6) SetPayloadLen(n uint16) { put16(p, 4, n) }

// NextHeader returns what Payload starts with, which may be an extension header.
func (p IPv6) NextHeader() Protocol { return Protocol(get8(p, ipv6NextHeaderAt)) }

// HopLimit returns how many more routers may forward the packet.
func (p IPv6) HopLimit() uint8 { return get8(p, 7) }

// SetHopLimit sets what HopLimit returns.
func (p IPv6) SetHopLimit(limit uint8) { put8(p, 7, limit) }

// Source returns the sender's address.
func (p IPv6) Source() netip.Addr { return getAddr6(p, ipv6SourceAt) }

// SetSource sets the sender's address. It ignores one that is not IPv6.
func (p IPv6) SetSource(a netip.Addr) { putAddr6(p, ipv6SourceAt, a) }

// Destination returns the receiver's address.
func (p IPv6) Destination() netip.Addr { return getAddr6(p, ipv6DestinationAt) }

// SetDestination sets the receiver's address. It ignores one that is not IPv6.
func (p IPv6) SetDestination(a netip.Addr) { putAddr6(p, ipv6DestinationAt, a) }

// FinalDestination returns the address that a transport checksum covers: the
// last of a routing header that has hops left, and otherwise Destination. It is
// the zero Addr if the headers are cut short or that route is of an unknown type.
func (p IPv6) FinalDestination() netip.Addr {
	var l layout
	if !l.parseIPv6(p) || l.final == 0 {
		return netip.Addr{}
	}
	return getAddr6(p, l.final)
}

// Payload returns what follows the fixed header, without Ethernet padding.
func (p IPv6) Payload() []byte { return span(p, IPv6Len, IPv6Len+p.PayloadLen()) }

// Transport returns the protocol and bytes that follow the hop-by-hop, routing,
// fragment, authentication and destination options headers. The bytes are nil if
// those headers are cut short, or if p is a fragment other than the first.
func (p IPv6) Transport() (Protocol, []byte) {
	if next := p.NextHeader(); p.Valid() && (next == ProtocolTCP || next == ProtocolUDP) {
		return next, p.Payload()
	}
	var l layout
	if !l.parseIPv6(p) || l.laterFragment {
		return l.protocol, nil
	}
	return l.protocol, span(p, l.transport, l.end)
}

// IPv6Fields is what [IPv6.Encode] writes.
type IPv6Fields struct {
	Source, Destination    netip.Addr
	NextHeader             Protocol
	HopLimit, TrafficClass uint8
	FlowLabel              uint32
}

// Encode writes the header of a packet as long as p, and returns the payload.
// It returns nil, and writes nothing, if that length is impossible or an address
// is not IPv6.
func (p IPv6) Encode(f IPv6Fields) []byte {
	if len(p) < IPv6Len || len(p) > IPv6Len+math.MaxUint16 || !f.Source.Is6() || !f.Destination.Is6() {
		return nil
	}
	put32(p, 0, 6<<28|uint32(f.TrafficClass)<<20|f.FlowLabel&flowLabelMask)
	p.SetPayloadLen(uint16(len(p) - IPv6Len))
	p[6], p[7] = uint8(f.NextHeader), f.HopLimit
	p.SetSource(f.Source)
	p.SetDestination(f.Destination)
	return p[IPv6Len:]
}
