package packet

import (
	"math"
	"net/netip"
)

// TCP has its ports where UDP does.
const (
	sourcePortAt      = 0
	destinationPortAt = 2
	udpChecksumAt     = 6
)

// UDP is a view of a UDP datagram (RFC 768). Its setters leave the checksum
// alone; see [UDP.FillChecksum] and [RewriteSourcePort].
type UDP []byte

// Valid reports whether the header is whole and the length covers it.
func (u UDP) Valid() bool { return len(u) >= UDPLen && u.TotalLen() >= UDPLen }

// SourcePort returns the sender's port.
func (u UDP) SourcePort() uint16 { return get16(u, sourcePortAt) }

// SetSourcePort sets the sender's port.
func (u UDP) SetSourcePort(port uint16) { put16(u, sourcePortAt, port) }

// DestinationPort returns the receiver's port.
func (u UDP) DestinationPort() uint16 { return get16(u, destinationPortAt) }

// SetDestinationPort sets the receiver's port.
func (u UDP) SetDestinationPort(port uint16) { put16(u, destinationPortAt, port) }

// TotalLen returns the length that the header states, which includes itself.
func (u UDP) TotalLen() int { return int(get16(u, 4)) }

// SetTotalLen sets what TotalLen returns.
func (u UDP) SetTotalLen(n uint16) { put16(u, 4, n) }

// Checksum returns the checksum field. Zero means that there is none.
func (u UDP) Checksum() uint16 { return get16(u, udpChecksumAt) }

// SetChecksum sets the checksum field.
func (u UDP) SetChecksum(checksum uint16) { put16(u, udpChecksumAt, checksum) }

// Payload returns what follows the header, up to TotalLen.
func (u UDP) Payload() []byte { return span(u, UDPLen, u.TotalLen()) }

// ChecksumValid reports whether u holds the whole datagram and its checksum is
// right for these addresses, of which the second is [IPv6.FinalDestination]. IPv4
// allows it to be absent.
func (u UDP) ChecksumValid(source, destination netip.Addr) bool {
	if !u.Valid() || u.TotalLen() > len(u) {
		return false
	}
	if u.Checksum() == 0 {
		return source.Is4()
	}
	return transportChecksum(source, destination, ProtocolUDP, u[:u.TotalLen()]) == 0
}

// FillChecksum computes and stores the checksum of the whole datagram u.
func (u UDP) FillChecksum(source, destination netip.Addr) {
	u.SetChecksum(0)
	u.SetChecksum(present(transportChecksum(source, destination, ProtocolUDP, span(u, 0, u.TotalLen()))))
}

// present returns the form of a checksum that UDP does not take for "none".
func present(checksum uint16) uint16 {
	if checksum == 0 {
		return 0xffff
	}
	return checksum
}

// UDPFields is what [UDP.Encode] writes.
type UDPFields struct {
	SourcePort, DestinationPort uint16
}

// Encode writes the header, without a checksum, of a datagram as long as u. It
// returns the payload, or nil if that length is impossible.
func (u UDP) Encode(f UDPFields) []byte {
	if len(u) < UDPLen || len(u) > math.MaxUint16 {
		return nil
	}
	u.SetSourcePort(f.SourcePort)
	u.SetDestinationPort(f.DestinationPort)
	u.SetTotalLen(uint16(len(u)))
	u.SetChecksum(0)
	return u[UDPLen:]
}
