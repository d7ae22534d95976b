package packet

import (
	"encoding/binary"
	"math"
	"net/netip"
)

// Protocol says what follows an IP header.
type Protocol uint8

// The protocols that this package knows. All but GRE, AH and SCTP have views.
const (
	ProtocolICMP   Protocol = 1
	ProtocolIPv4   Protocol = 4
	ProtocolTCP    Protocol = 6
	ProtocolUDP    Protocol = 17
	ProtocolIPv6   Protocol = 41
	ProtocolGRE    Protocol = 47
	ProtocolAH     Protocol = 51 // IPsec's authentication header
	ProtocolICMPv6 Protocol = 58
	ProtocolSCTP   Protocol = 132
)

const (
	ipv4ChecksumAt    = 10
	ipv4SourceAt      = 12
	ipv4DestinationAt = 16

	ipv4DontFragment  = 0x4000
	ipv4MoreFragments = 0x2000
	ipv4OffsetMask    = 0x1fff
)

// IPv4 is a view of an IPv4 packet (RFC 791). Its setters leave the checksums
// alone; see [IPv4.FillChecksum] and [RewriteSource].
type IPv4 []byte

// Valid reports whether the version is 4, the header is whole and the total
// length covers it. The payload may continue in another segment, so compare
// TotalLen with the buffer's length to find a packet that was cut short.
func (p IPv4) Valid() bool {
	if len(p) < IPv4Len {
		return false
	}
	// Subtracting one makes an omitted length the largest.
	n := uint16(p[0]&0xf) * 4
	return p[0]>>4 == 4 && n >= IPv4Len && int(n) <= len(p) && binary.BigEndian.Uint16(p[2:])-1 >= n-1
}

func (p IPv4) whole() bool {
	n := p.HeaderLen()
	return n >= IPv4Len && n <= len(p) && p[0]>>4 == 4
}

// HeaderLen returns the length of the header with its options.
func (p IPv4) HeaderLen() int { return int(get8(p, 0)&0xf) * 4 }

// TOS returns the DSCP and ECN bits.
func (p IPv4) TOS() uint8 { return get8(p, 1) }

// SetTOS sets what TOS returns.
func (p IPv4) SetTOS(tos uint8) { put8(p, 1, tos) }

// TotalLen returns the length that the header states, which includes itself, or
// len(p) if [IPv4.LengthOmitted].
func (p IPv4) TotalLen() int {
	if len(p) < 4 {
		return 0
	}
	if n := binary.BigEndian.Uint16(p[2:]); n != 0 {
		return int(n)
	}
	return len(p)
}

// LengthOmitted reports whether the length field is zero, as Linux leaves it in
// a packet of over 64 KiB (BIG TCP). The packet then ends with its buffer. Only
// a buffer with a segment size may rightly hold one.
func (p IPv4) LengthOmitted() bool { return len(p) >= 4 && p[2]|p[3] == 0 }

// SetTotalLen sets what TotalLen returns.
func (p IPv4) SetTotalLen(n uint16) { put16(p, 2, n) }

// ID returns the number that the fragments of a packet share.
func (p IPv4) ID() uint16 { return get16(p, 4) }

// SetID sets what ID returns.
func (p IPv4) SetID(id uint16) { put16(p, 4, id) }

// DontFragment reports whether routers must not fragment the packet.
func (p IPv4) DontFragment() bool { return get16(p, 6)&ipv4DontFragment != 0 }

// IsFragment reports whether p is a fragment, be it the first, a middle or the last.
func (p IPv4) IsFragment() bool { return get16(p, 6)&(ipv4MoreFragments|ipv4OffsetMask) != 0 }

// MoreFragments reports whether p is a fragment other than the last.
func (p IPv4) MoreFragments() bool { return get16(p, 6)&ipv4MoreFragments != 0 }

// FragmentOffset returns where the payload lies in the original's, in bytes.
func (p IPv4) FragmentOffset() int { return int(get16(p, 6)&ipv4OffsetMask) * 8 }

// TTL returns the time to live.
func (p IPv4) TTL() uint8 { return get8(p, 8) }

// SetTTL sets the time to live.
func (p IPv4) SetTTL(ttl uint8) { put8(p, 8, ttl) }

// DecrementTTL takes a router's hop and updates the header checksum. It reports
// false, and changes nothing, if the packet must not be forwarded.
func (p IPv4) DecrementTTL() bool {
	if len(p) < IPv4Len || p[8] <= 1 {
		return false
	}
	p[8]--
	put16(p, ipv4ChecksumAt, ^add(^get16(p, ipv4ChecksumAt), ^uint16(1<<8)))
	return true
}

// Protocol returns what Payload holds.
func (p IPv4) Protocol() Protocol { return Protocol(get8(p, 9)) }

// Checksum returns the header checksum.
func (p IPv4) Checksum() uint16 { return get16(p, ipv4ChecksumAt) }

// SetChecksum sets the header checksum.
func (p IPv4) SetChecksum(checksum uint16) { put16(p, ipv4ChecksumAt, checksum) }

// ChecksumValid reports whether the header is whole and its checksum right.
func (p IPv4) ChecksumValid() bool { return p.whole() && Checksum(p[:p.HeaderLen()]) == 0 }

// FillChecksum computes and stores the checksum of a whole header.
func (p IPv4) FillChecksum() {
	if p.whole() {
		p.SetChecksum(0)
		p.SetChecksum(Checksum(p[:p.HeaderLen()]))
	}
}

// Source returns the sender's address.
func (p IPv4) Source() netip.Addr { return getAddr4(p, ipv4SourceAt) }

// SetSource sets the sender's address. It ignores one that is not IPv4.
func (p IPv4) SetSource(a netip.Addr) { putAddr4(p, ipv4SourceAt, a) }

// Destination returns the receiver's address.
func (p IPv4) Destination() netip.Addr { return getAddr4(p, ipv4DestinationAt) }

// SetDestination sets the receiver's address. It ignores one that is not IPv4.
func (p IPv4) SetDestination(a netip.Addr) { putAddr4(p, ipv4DestinationAt, a) }

// Options returns the header's bytes after the first 20.
func (p IPv4) Options() []byte { return span(p, IPv4Len, p.HeaderLen()) }

// Payload returns what follows the header, without Ethernet padding.
func (p IPv4) Payload() []byte { return span(p, max(p.HeaderLen(), IPv4Len), p.TotalLen()) }

// Transport returns the protocol and bytes that follow the header and any
// authentication header. The bytes are nil if those headers are cut short, or if
// p is a fragment other than the first.
func (p IPv4) Transport() (Protocol, []byte) {
	var l layout
	if !l.parseIPv4(p) || l.laterFragment {
		return p.Protocol(), nil
	}
	return l.protocol, span(p, l.transport, l.end)
}

// FinalDestination is [IPv6.FinalDestination] for IPv4's source route options.
func (p IPv4) FinalDestination() netip.Addr {
	var l layout
	if !l.parseIPv4(p) {
		return netip.Addr{}
	}
	return getAddr4(p, l.final)
}

// IPv4Fields is what [IPv4.Encode] writes.
type IPv4Fields struct {
	Source, Destination netip.Addr
	Protocol            Protocol
	TTL, TOS            uint8
	ID                  uint16
	DontFragment        bool
}

// Encode writes the header, with its checksum, of a packet as long as p, and
// returns the payload. It returns nil, and writes nothing, if that length is
// impossible or an address is not IPv4.
func (p IPv4) Encode(f IPv4Fields) []byte {
	if len(p) < IPv4Len || len(p) > math.MaxUint16 || !f.Source.Is4() || !f.Destination.Is4() {
		return nil
	}
	p[0], p[1], p[8], p[9] = 4<<4|IPv4Len/4, f.TOS, f.TTL, uint8(f.Protocol)
	p.SetTotalLen(uint16(len(p)))
	p.SetID(f.ID)
	put16(p, 6, bitIf(f.DontFragment, ipv4DontFragment))
	p.SetSource(f.Source)
	p.SetDestination(f.Destination)
	p.FillChecksum()
	return p[IPv4Len:]
}
