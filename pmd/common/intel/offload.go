package intel

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// This file shares a packet's work between the adapter and software.

const (
	// maxHeaders holds Ethernet with a tag, and IPv4 and TCP with all options.
	maxHeaders   = 18 + 60 + 60
	customerTPID = uint16(packet.EtherTypeVLAN)
)

// AllOffloads is the Offloads of a port's Info.
const AllOffloads = mbuf.OffloadChecksum | mbuf.OffloadSegmentation | mbuf.OffloadVLAN

// Offloads is what the device is to do to a packet.
type Offloads struct {
	Length     int             // of the packet
	Protocol   packet.Protocol // TCP or UDP to finish that checksum, and otherwise 0
	L2, L3, L4 int             // the headers' lengths, if there is a Protocol
	IPv4       bool
	// MSS is not 0 if the device is to cut the packet, which is TCP. The IP header's length
	// and checksum are then 0, and the pseudo-header's sum leaves out the length.
	MSS    int
	Tagged bool // insert an 802.1Q tag
	TCI    uint16
}

// post posts any packet, which it may replace. Once sent, that counts as worth.
func (t *TxQueue) post(q *ethdev.Queue, b *mbuf.Buf, worth kit.Tally) kit.Verdict {
	var o Offloads
	v := t.plan(q, b, &o)
	if v == kit.Ready {
		v = t.fit(q, b, &o)
	}
	switch v {
	case kit.Ready:
		context, bits := t.format.Describe(o)
		t.write(*b, context, bits)
		t.ledger.Taken += worth
	case kit.MustCut:
		return t.postCut(q, b)
	}
	return v
}

// postCut posts a packet as frames. It counts once, with the last of them.
func (t *TxQueue) postCut(q *ethdev.Queue, b *mbuf.Buf) kit.Verdict {
	payload := kit.TallyOf(0, b.SegmentSize())
	return t.cutter.Send(q, b, func(frame *mbuf.Buf, last bool) kit.Verdict {
		if last {
			return t.post(q, frame, kit.TallyOf(1, frame.Len()))
		}
		return t.post(q, frame, payload)
	})
}

// plan fills in what the device will do, and does the rest.
func (t *TxQueue) plan(q *ethdev.Queue, b *mbuf.Buf, o *Offloads) kit.Verdict {
	if b.Offloads() == 0 {
		return kit.Ready
	}
	tag, tagged := b.VLAN()
	longest, mss := q.MaxFrame(), b.SegmentSize()
	if tagged && (tag.TPID != customerTPID || t.format.CanTag != nil && !t.format.CanTag()) {
		var ok bool
		if *b, ok = q.Cache().MakeWritable(*b); ok {
			*b, ok = packet.InsertVLAN(q.Cache(), *b)
		}
		if !ok {
			return kit.Drop(ethdev.TxNoBuffer)
		}
	} else if tagged {
		o.Tagged, o.TCI, longest = true, tag.TCI, longest-packet.VLANLen
	}
	protocol, headers := kit.FindTransport(*b, t.scratch[:])
	switch {
	case mss != 0 && (protocol != packet.ProtocolTCP || t.format.MaxCutSegments == 0 || mss < t.format.MinMSS ||
		b.Len()-headers <= mss || b.WireLen() != b.Len()):
		return kit.MustCut
	case mss != 0 && headers+mss > longest, mss == 0 && b.Len() > longest:
		return kit.Drop(ethdev.TxTooLong)
	case protocol != 0:
		start, _, _ := b.UnfinishedChecksum()
		head := t.scratch[:b.CopyTo(t.scratch[:packet.EthernetLen+packet.VLANLen+1], 0)]
		if o.L2 = packet.EthernetLen; binary.BigEndian.Uint16(head[o.L2-2:]) == customerTPID {
			o.L2 += packet.VLANLen
		}
		o.IPv4 = packet.EtherType(binary.BigEndian.Uint16(head[o.L2-2:])) == packet.EtherTypeIPv4
		o.Protocol, o.L3, o.L4, o.MSS = protocol, start-o.L2, headers-start, mss
	case b.Checksum() == mbuf.ChecksumUnfinished:
		return kit.Finish(q, b)
	}
	return kit.Ready
}

// fit makes a packet suit the ring. It changes no byte unless the verdict is Ready.
func (t *TxQueue) fit(q *ethdev.Queue, b *mbuf.Buf, o *Offloads) kit.Verdict {
	const context = 1 // descriptor
	own, most := t.CacheOf(q, t.pool), t.format.MaxSegments
	if o.MSS != 0 {
		most = t.format.MaxCutSegments
	}
	if t.room() <= context {
		return kit.MustWait
	}
	headers, short := o.L2+o.L3+o.L4, b.Len() < shortestSent
	if short || o.MSS != 0 && (!b.Writable() || len(b.Bytes()) < headers) {
		if !kit.Compact(q, b, own) {
			return kit.Drop(ethdev.TxNoBuffer)
		}
	}
	if v := kit.Fit(q, b, own, min(most, t.slots.Size()-1-context), t.room()-context); v != kit.Ready {
		return v
	}
	if short {
		clear(b.Append(shortestSent - b.Len()))
	}
	if o.Length = b.Len(); o.MSS == 0 {
		return kit.Ready
	}
	for segment := range b.Segments() {
		if len(segment) > t.format.MaxBuffer {
			return kit.MustCut
		}
	}
	if t.format.CanCut != nil && !t.format.CanCut(*b, *o) {
		return kit.MustCut
	}
	blankLengths(b.Bytes()[o.L2:headers], o)
	return kit.Ready
}

// blankLengths makes the headers from IP on a template for the device, which adds each
// frame's length to them (Linux's ixgbe_tso).
func blankLengths(ip []byte, o *Offloads) {
	const tcpChecksumAt = 16
	addresses := ip[8:o.L3]
	if o.IPv4 {
		addresses = ip[12:20]
		ip[2], ip[3], ip[10], ip[11] = 0, 0, 0, 0
	} else {
		ip[4], ip[5] = 0, 0
	}
	sum := uint32(^packet.Checksum(addresses)) + uint32(packet.ProtocolTCP)
	binary.BigEndian.PutUint16(ip[o.L3+tcpChecksumAt:], uint16(sum+sum>>16))
}
