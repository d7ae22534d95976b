package packet

import "net/netip"

// TCPFlags is a set of TCP's control bits.
type TCPFlags uint8

// The control bits of RFC 9293.
const (
	TCPFin TCPFlags = 1 << iota
	TCPSyn
	TCPRst
	TCPPsh
	TCPAck
	TCPUrg
	TCPEce
	TCPCwr
)

const tcpChecksumAt = 16

// TCP is a view of a TCP segment (RFC 9293). Its setters leave the checksum
// alone; see [TCP.FillChecksum] and [RewriteSourcePort].
type TCP []byte

// Valid reports whether the header is whole, with its options.
func (t TCP) Valid() bool { return t.HeaderLen() >= TCPLen && t.HeaderLen() <= len(t) }

// SourcePort returns the sender's port.
func (t TCP) SourcePort() uint16 { return get16(t, sourcePortAt) }

// SetSourcePort sets the sender's port.
func (t TCP) SetSourcePort(port uint16) { put16(t, sourcePortAt, port) }

// DestinationPort returns the receiver's port.
func (t TCP) DestinationPort() uint16 { return get16(t, destinationPortAt) }

// SetDestinationPort sets the receiver's port.
func (t TCP) SetDestinationPort(port uint16) { put16(t, destinationPortAt, port) }

// Sequence returns the sequence number.
func (t TCP) Sequence() uint32 { return get32(t, 4) }

// SetSequence sets the sequence number.
func (t TCP) SetSequence(n uint32) { put32(t, 4, n) }

// Ack returns the acknowledgment number.
func (t TCP) Ack() uint32 { return get32(t, 8) }

// SetAck sets the acknowledgment number.
func (t TCP) SetAck(n uint32) { put32(t, 8, n) }

// HeaderLen returns the length of the header with its options.
func (t TCP) HeaderLen() int { return int(get8(t, 12)>>4) * 4 }

// Flags returns the control bits.
func (t TCP) Flags() TCPFlags { return TCPFlags(get8(t, 13)) }

// SetFlags sets the control bits.
func (t TCP) SetFlags(flags TCPFlags) { put8(t, 13, uint8(flags)) }

// Window returns the receive window, unscaled.
func (t TCP) Window() uint16 { return get16(t, 14) }

// SetWindow sets what Window returns.
func (t TCP) SetWindow(window uint16) { put16(t, 14, window) }

// Checksum returns the checksum field.
func (t TCP) Checksum() uint16 { return get16(t, tcpChecksumAt) }

// SetChecksum sets the checksum field.
func (t TCP) SetChecksum(checksum uint16) { put16(t, tcpChecksumAt, checksum) }

// Options returns the header's bytes after the first 20.
func (t TCP) Options() []byte { return span(t, TCPLen, t.HeaderLen()) }

// Payload returns what follows the header.
func (t TCP) Payload() []byte { return span(t, max(t.HeaderLen(), TCPLen), len(t)) }

// ChecksumValid reports whether the checksum of the whole segment t is right
// for these addresses, of which the second is [IPv6.FinalDestination].
func (t TCP) ChecksumValid(source, destination netip.Addr) bool {
	return t.Valid() && transportChecksum(source, destination, ProtocolTCP, t) == 0
}

// FillChecksum computes and stores the checksum of the whole segment t.
func (t TCP) FillChecksum(source, destination netip.Addr) {
	t.SetChecksum(0)
	t.SetChecksum(transportChecksum(source, destination, ProtocolTCP, t))
}

// TCPFields is what [TCP.Encode] writes.
type TCPFields struct {
	SourcePort, DestinationPort uint16
	Sequence, Ack               uint32
	Flags                       TCPFlags
	Window                      uint16
	Options                     []byte // at most 40 bytes; padded to a multiple of four
}

// Encode writes the header with a zero checksum and returns the payload, or nil
// if t is too short or the options too long.
func (t TCP) Encode(f TCPFields) []byte {
	words := (TCPLen + len(f.Options) + 3) / 4
	if words > 15 || len(t) < words*4 {
		return nil
	}
	t.SetSourcePort(f.SourcePort)
	t.SetDestinationPort(f.DestinationPort)
	t.SetSequence(f.Sequence)
	t.SetAck(f.Ack)
	t[12], t[13] = uint8(words<<4), uint8(f.Flags)
	t.SetWindow(f.Window)
	put32(t, tcpChecksumAt, 0) // and the urgent pointer
	clear(t[TCPLen+copy(t[TCPLen:], f.Options) : words*4])
	return t[words*4:]
}
