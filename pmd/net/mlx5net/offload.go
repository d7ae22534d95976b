package mlx5net

import (
	"encoding/binary"
	"math"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// This file shares a packet's work between the adapter and software. The adapter
// is not told where a checksum is, but parses the frame, so it can do only TCP
// and UDP straight after IP; and it cuts only TCP.

const (
	ipv4Len, tcpLen, udpLen      = 20, 20, 8
	tcpChecksumAt, udpChecksumAt = 16, 6
	// maxTSOPacket keeps from the adapter any packet whose IP header cannot say its length.
	maxTSOPacket = packet.EthernetLen + math.MaxUint16
)

// verdict is an ethdev.DropReason, or one of these.
type verdict int

const (
	ready verdict = -1 - iota
	mustCut
	noRoom
)

// postOne posts or drops any packet, which it may replace. It reports false if
// the packet must wait.
func (s *sender) postOne(q *ethdev.Queue, b *mbuf.Buf) bool {
	if s.vacant() == 0 {
		return false
	}
	p := plan{worth: tallyOf(1, b.Len())}
	v := s.prepare(q, b, &p)
	if v == mustCut {
		v = s.postCut(q, *b)
	} else if v == ready && !s.write(*b, &p) {
		v = noRoom
	}
	if v >= 0 {
		q.Discard(ethdev.DropReason(v), *b)
	}
	return v != noRoom
}

// prepare plans a packet, after doing to it what the adapter cannot.
func (s *sender) prepare(q *ethdev.Queue, b *mbuf.Buf, p *plan) verdict {
	if b.Offloads() != 0 {
		if v := s.planOffloads(q, b, p); v != ready {
			return v
		}
	}
	for compacted := false; ; compacted = true {
		switch err := s.layOut(*b, p); {
		case err != nil:
			s.device.setup.Log.Debug().Err(err).Msg("cannot register a packet's pool")
			return verdict(ethdev.TxError)
		case p.segments <= s.segments:
			return ready
		case p.mss != 0:
			return mustCut
		case compacted:
			return verdict(ethdev.TxTooLong)
		}
		compact, ok := q.Cache().Copy(*b)
		if !ok {
			return verdict(ethdev.TxNoBuffer)
		}
		q.Cache().Free(*b)
		*b = compact
	}
}

func (s *sender) planOffloads(q *ethdev.Queue, b *mbuf.Buf, p *plan) verdict {
	longest, mss := q.MaxFrame(), b.SegmentSize()
	if _, tagged := b.VLAN(); tagged {
		longest -= packet.VLANLen
	}
	protocol, headers := s.findTransport(*b)
	switch {
	case mss != 0:
		payload := b.Len() - headers
		if protocol != packet.ProtocolTCP || payload <= mss || payload > s.tsoPayload || b.Len() > maxTSOPacket || b.WireLen() != b.Len() {
			return mustCut
		}
		if headers+mss > longest {
			return verdict(ethdev.TxTooLong)
		}
		p.checksums, p.mss, p.inline = prm.EthL3Checksum|prm.EthL4Checksum, uint16(mss), headers
	case b.Len() > longest:
		return verdict(ethdev.TxTooLong)
	case protocol != 0:
		p.checksums = prm.EthL4Checksum
	case b.Checksum() == mbuf.ChecksumUnfinished:
		var ok bool
		if *b, ok = q.Cache().MakeWritable(*b); !ok {
			return verdict(ethdev.TxNoBuffer)
		}
		if !packet.FinishChecksum(*b) {
			return verdict(ethdev.TxMalformed)
		}
	}
	return ready
}

// findTransport returns the protocol and the length of all headers, if b has an
// unfinished checksum just where the adapter would put one. Otherwise it returns zeros.
func (s *sender) findTransport(b mbuf.Buf) (packet.Protocol, int) {
	start, offset, unfinished := b.UnfinishedChecksum()
	if tag, tagged := b.VLAN(); !unfinished || tagged && tag.TPID != customerTPID && tag.TPID != serviceTPID {
		return 0, 0
	}
	frame := b.Bytes()
	if b.Chained() && len(frame) < maxTSOHeader {
		frame = s.header[:b.CopyTo(s.header[:maxTSOHeader], 0)]
	}
	if start < packet.EthernetLen+ipv4Len || start+udpLen > len(frame) {
		return 0, 0
	}
	switch protocol := protocolAfter(frame[:start]); {
	case protocol == packet.ProtocolUDP && offset == udpChecksumAt:
		return protocol, start + udpLen
	case protocol == packet.ProtocolTCP && offset == tcpChecksumAt && start+tcpLen <= len(frame):
		if n := packet.TCP(frame[start:]).HeaderLen(); n >= tcpLen && start+n <= len(frame) {
			return protocol, start + n
		}
	}
	return 0, 0
}

// protocolAfter returns what follows headers, if they are exactly Ethernet with
// at most one tag, and unfragmented IP. Otherwise it returns 0.
func protocolAfter(headers []byte) packet.Protocol {
	rest := headers[addressesLen:]
	if binary.BigEndian.Uint16(rest) == customerTPID {
		rest = rest[packet.VLANLen:]
	}
	switch etherType, ip := packet.EtherType(binary.BigEndian.Uint16(rest)), rest[2:]; {
	case etherType == packet.EtherTypeIPv4 && len(ip) >= ipv4Len:
		if ip := packet.IPv4(ip); ip.HeaderLen() == len(ip) && !ip.IsFragment() {
			return ip.Protocol()
		}
	case etherType == packet.EtherTypeIPv6 && len(ip) == packet.IPv6Len:
		return packet.IPv6(ip).NextHeader()
	}
	return 0
}

// postCut cuts a packet in software and posts all its frames, or none.
func (s *sender) postCut(q *ethdev.Queue, b mbuf.Buf) verdict {
	count := packet.SegmentCount(b)
	switch {
	case count == 0:
		return verdict(ethdev.TxMalformed)
	case count > len(s.frames):
		return verdict(ethdev.TxTooLong)
	case count > s.vacant():
		return noRoom
	}
	frames := s.frames[:packet.Segment(q.Cache(), b, s.frames[:count])]
	v := verdict(ethdev.TxNoBuffer)
	if len(frames) == count {
		v = s.fit(q, frames)
	}
	if v != ready {
		q.Cache().Free(frames...)
		return v
	}
	for i := range frames {
		var p plan
		if i == count-1 { // the packet counts once, when all of it has left
			p.worth = tallyOf(1, b.Len())
		}
		s.prepare(q, &frames[i], &p) // as in fit, which left nothing that can fail
		s.write(frames[i], &p)
	}
	q.Cache().Free(b)
	return ready
}

// fit prepares frames, and finds whether the ring has room for them all.
func (s *sender) fit(q *ethdev.Queue, frames []mbuf.Buf) verdict {
	blocks := 0
	for i := range frames {
		var p plan
		if v := s.prepare(q, &frames[i], &p); v != ready {
			return v
		}
		if p.shared {
			p.segments += headerSegments // at worst it starts a request
		}
		blocks += mlx5.Blocks(p.segments)
	}
	switch s.endShared(); {
	case blocks > s.ring.Size():
		return verdict(ethdev.TxTooLong)
	case blocks > s.ring.Free():
		return noRoom
	}
	return ready
}
