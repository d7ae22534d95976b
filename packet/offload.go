package packet

import "github.com/gopmd/gopmd/mbuf"

// FinishChecksum completes an unfinished checksum and marks it good; any other
// packet needs nothing. It reports false, and changes nothing, if the position
// is out of range or b is read-only. Cut a packet that has a segment size with
// [Segment] first.
func FinishChecksum(b mbuf.Buf) bool {
	start, offset, unfinished := b.UnfinishedChecksum()
	if !unfinished {
		return true
	}
	crc := b.Offloads()&mbuf.OffloadCRC != 0
	if start+offset+2 > b.Len() || crc && start+sctpLen > b.Len() || !b.Writable() {
		return false
	}
	finish(b, start, offset, b.Len())
	return true
}

func finish(b mbuf.Buf, start, offset, end int) {
	if offset == sctpChecksumAt {
		finishSCTP(b, start, end)
	} else {
		storeChecksum(b, start, offset, ^sumRange(b, start, end))
	}
}

func storeChecksum(b mbuf.Buf, start, offset int, checksum uint16) {
	write16At(b, start+offset, checksumForm(offset, checksum))
	b.SetChecksum(mbuf.ChecksumGood)
}

// checksumForm tells UDP by the field's offset, which holds inside tunnels too.
func checksumForm(offset int, checksum uint16) uint16 {
	if offset == udpChecksumAt {
		return present(checksum)
	}
	return checksum
}

// Offloadable reports whether b's unfinished checksum, and with it any
// segmentation, is of the kind that devices and Linux's drivers expect: TCP or
// UDP in the outermost IP packet, with no source route, and behind no tags but
// 802.1Q and 802.1ad.
func Offloadable(b mbuf.Buf) bool {
	frame := b.Bytes()
	if scattered(b) {
		frame = new(headerRoom).gather(b)
	}
	var l layout
	start, offset, unfinished := b.UnfinishedChecksum()
	if !unfinished || !l.parse(frame) || !l.summable() || l.authenticated || l.final != l.destination() ||
		start != l.transport || offset != l.checksumOffset() {
		return false
	}
	for at := etherTypeAt; at < l.network; at += VLANLen {
		if EtherType(get16(frame, at)) == EtherTypeOldQinQ {
			return false
		}
	}
	held, _ := b.VLAN()
	return EtherType(held.TPID) != EtherTypeOldQinQ
}

// RepairChecksum recomputes a TCP or UDP checksum whose state is unknown, marks
// it good and reports true. It hides real corruption, which [MarkUnfinished]
// does not. In SCTP and inside tunnels it only finishes what that would mark.
//
// It leaves all else alone: other states and protocols, fragments, UDP without
// a checksum, and packets that are malformed, cut short or read-only.
func RepairChecksum(b mbuf.Buf) bool {
	if b.Checksum() != mbuf.ChecksumUnknown || !b.Writable() {
		return false
	}
	frame := b.Bytes()
	if scattered(b) {
		frame = new(headerRoom).gather(b)
	}
	var l layout
	if !l.parse(frame) || l.end > b.Len() {
		return false
	}
	var inner layout
	if l.protocol != ProtocolTCP && (l.protocol != ProtocolUDP || inner.parseInside(&l, frame, 0)) {
		if start, offset := l.findUnfinished(frame); start != 0 {
			finish(b, start, offset, l.end)
			return true
		}
	}
	if !l.summable() {
		return false
	}
	if n, ok := l.transportLen(frame); !ok || l.transport+n > l.end {
		return false
	}
	length := l.end - l.transport
	if l.protocol == ProtocolUDP {
		udp := UDP(frame[l.transport:])
		if udp.Checksum() == 0 || !udp.Valid() || udp.TotalLen() > length {
			return false
		}
		length = udp.TotalLen()
	}
	offset := l.checksumOffset()
	// Subtracting the old field avoids a store just before the loads that sum it.
	seed := add(pseudoSum(l.addressSum(frame), l.protocol, length), ^get16(frame, l.transport+offset))
	storeChecksum(b, l.transport, offset, ^add(seed, sumRange(b, l.transport, l.transport+length)))
	return true
}

// InsertVLAN moves the tag that b holds, if any, into its bytes and returns the
// packet. Without headroom it shifts the bytes, and takes a segment from c if
// there is no tailroom either. It reports false if b is read-only or shorter
// than its addresses, or the pool is empty; b is then unchanged and still the
// caller's.
func InsertVLAN(c *mbuf.Cache, b mbuf.Buf) (mbuf.Buf, bool) {
	held, ok := b.VLAN()
	if !ok {
		return b, true
	}
	if b.Len() < etherTypeAt || !b.Writable() {
		return b, false
	}
	var tag [VLANLen]byte
	put16(tag[:], 0, held.TPID)
	put16(tag[:], 2, held.TCI)
	if len(b.Bytes()) >= etherTypeAt && b.Prepend(VLANLen) != nil {
		frame := b.Bytes()
		addresses := [etherTypeAt]byte(frame[VLANLen:])
		*(*[etherTypeAt]byte)(frame) = addresses
		*(*[VLANLen]byte)(frame[etherTypeAt:]) = tag
	} else if !shiftIn(c, b, tag) {
		return b, false
	}
	if lengths, ok := b.Headers(); ok {
		if lengths.OuterL2 != 0 {
			lengths.OuterL2 += VLANLen
		} else {
			lengths.L2 += VLANLen
		}
		b.SetHeaders(lengths)
	}
	b.ClearVLAN()
	return b, true
}

// shiftIn puts carry after the addresses by growing b at its end.
func shiftIn(c *mbuf.Cache, b mbuf.Buf, carry [VLANLen]byte) bool {
	if !c.Write(b, carry[:]) {
		return false
	}
	at := seek(b, etherTypeAt)
	for data := at.take(b.Len()); len(data) > 0; data = at.take(b.Len()) {
		n := min(len(data), VLANLen)
		var next [VLANLen]byte
		copy(next[copy(next[:], carry[n:]):], data[len(data)-n:])
		copy(data[n:], data)
		copy(data, carry[:n])
		carry = next
	}
	if start, offset, ok := b.UnfinishedChecksum(); ok {
		b.SetUnfinishedChecksum(start+VLANLen, offset)
	}
	return true
}
