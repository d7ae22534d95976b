package packet

import "github.com/gopmd/gopmd/mbuf"

// MarkUnfinished is for a driver to which Linux hands packets without the state
// of their checksums, as AF_XDP does. It reports whether b's sender left a TCP,
// UDP, SCTP or GRE checksum unfinished, in the packet itself or inside its
// tunnels, and if so marks b so that sending finishes it.
//
// It reads only headers: an unfinished checksum holds the pseudo-header's sum, or
// zero in SCTP and GRE. A right checksum may have that value by chance, and
// finishing it then changes nothing. Any other wrong checksum stays wrong.
//
// It leaves alone a packet that is read-only or whose state is known. One with
// padding, which sending would sum too, is finished at once.
func MarkUnfinished(b mbuf.Buf) bool {
	if b.Checksum() != mbuf.ChecksumUnknown {
		return false
	}
	frame := b.Bytes()
	if scattered(b) {
		frame = new(headerRoom).gather(b)
	}
	var l layout
	if !l.parseOutermost(frame) || l.end > b.Len() {
		return false
	}
	start, offset := l.findUnfinished(frame)
	if start == 0 || !b.Writable() {
		return false
	}
	// TCP's checksum has two forms of zero, and finishing would choose the other.
	if offset == tcpChecksumAt && get16(frame, start+offset) == 0xffff && sumRange(b, start, l.end) == 0xffff {
		return false
	}
	if l.end == b.Len() {
		b.SetUnfinishedChecksum(start, offset)
	} else {
		finish(b, start, offset, l.end)
	}
	return true
}

// findUnfinished returns the position of the unfinished checksum, or zeros. Linux
// leaves at most one, and gives the tunnels around it their final checksums.
func (l *layout) findUnfinished(frame []byte) (start, offset int) {
	if l.fragment || l.authenticated || l.final == 0 {
		return 0, 0
	}
	var inner layout
	if l.protocol != ProtocolTCP && inner.parseInside(l, frame, 0) {
		if start, offset = inner.findUnfinished(frame); start != 0 && l.expectsFinishing(frame, start, offset) {
			return start, offset
		}
	}
	header := span(frame, l.transport, l.end)
	var unfinished bool
	switch l.protocol {
	case ProtocolTCP:
		offset = tcpChecksumAt
		unfinished = len(header) >= TCPLen && get16(header, offset) == pseudoSum(l.addressSum(frame), l.protocol, l.end-l.transport)
	case ProtocolSCTP:
		offset = sctpChecksumAt
		unfinished = len(header) >= sctpLen && get32(header, offset) == 0
	case ProtocolUDP, ProtocolGRE:
		var seed uint16
		offset, seed = l.tunnelChecksum(frame, l.end)
		unfinished = offset != 0 && len(header) >= offset+2 && get16(header, offset) == seed &&
			(l.protocol == ProtocolGRE || UDP(header).TotalLen() == l.end-l.transport)
	}
	if !unfinished {
		return 0, 0
	}
	return l.transport, offset
}

// expectsFinishing reports whether this tunnel's checksum, if it has one, will be
// right once the inner checksum at that position is finished.
func (l *layout) expectsFinishing(frame []byte, start, offset int) bool {
	own, seed := l.tunnelChecksum(frame, l.end)
	return own == 0 || offset != sctpChecksumAt && add(seed, sumOnceFinished(frame, l.transport, start, offset)) == 0xffff
}
