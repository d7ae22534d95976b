package packet

import "net/netip"

// ICMPType is the kind of an ICMP message. The two IP versions number them differently.
type ICMPType uint8

// The types of ping's messages.
const (
	ICMPEchoReply     ICMPType = 0
	ICMPEchoRequest   ICMPType = 8
	ICMPv6EchoRequest ICMPType = 128
	ICMPv6EchoReply   ICMPType = 129
)

// The types that [ParseNeighbourMessage] reads.
const (
	ICMPv6NeighbourSolicitation  ICMPType = 135
	ICMPv6NeighbourAdvertisement ICMPType = 136
)

const icmpChecksumAt = 2

// ICMP is a view of an ICMP (RFC 792) or ICMPv6 (RFC 4443) message, which share
// a layout. Its setters leave the checksum alone.
type ICMP []byte

// Valid reports whether the header is whole.
func (m ICMP) Valid() bool { return len(m) >= ICMPLen }

// Type returns the kind of message.
func (m ICMP) Type() ICMPType { return ICMPType(get8(m, 0)) }

// SetType sets the kind of message.
func (m ICMP) SetType(t ICMPType) { put8(m, 0, uint8(t)) }

// Code returns the detail of Type.
func (m ICMP) Code() uint8 { return get8(m, 1) }

// Checksum returns the checksum field.
func (m ICMP) Checksum() uint16 { return get16(m, icmpChecksumAt) }

// SetChecksum sets the checksum field.
func (m ICMP) SetChecksum(checksum uint16) { put16(m, icmpChecksumAt, checksum) }

// ID returns the identifier of an echo request or reply.
func (m ICMP) ID() uint16 { return get16(m, 4) }

// Sequence returns the sequence number of an echo request or reply.
func (m ICMP) Sequence() uint16 { return get16(m, 6) }

// Payload returns what follows the first eight bytes.
func (m ICMP) Payload() []byte { return span(m, ICMPLen, len(m)) }

// ChecksumValid reports whether the checksum of the whole message m is right.
// The packet's addresses tell ICMP from ICMPv6, whose checksum covers them.
func (m ICMP) ChecksumValid(source, destination netip.Addr) bool {
	return m.Valid() && m.checksum(source, destination) == 0
}

// FillChecksum stores the checksum that ChecksumValid expects.
func (m ICMP) FillChecksum(source, destination netip.Addr) {
	m.SetChecksum(0)
	m.SetChecksum(m.checksum(source, destination))
}

func (m ICMP) checksum(source, destination netip.Addr) uint16 {
	if source.Is6() {
		return transportChecksum(source, destination, ProtocolICMPv6, m)
	}
	return Checksum(m)
}

// ICMPFields is what [ICMP.Encode] writes.
type ICMPFields struct {
	Type         ICMPType
	Code         uint8
	ID, Sequence uint16
}

// Encode writes the header with a zero checksum and returns the payload, or nil
// if m is too short.
func (m ICMP) Encode(f ICMPFields) []byte {
	if !m.Valid() {
		return nil
	}
	m[0], m[1] = uint8(f.Type), f.Code
	m.SetChecksum(0)
	put16(m, 4, f.ID)
	put16(m, 6, f.Sequence)
	return m[ICMPLen:]
}
