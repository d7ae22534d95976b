package mlx5net

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/kit"
)

// This file writes send requests.

const (
	segmentsPerBlock = prm.BlockSize / prm.SegmentSize
	// inlineStart is where a request's inline header starts, in the last bytes of
	// its Ethernet segment.
	inlineStart = headerSegments*prm.SegmentSize - 2
	// countLen is the byte count before a packet that is inline in a shared request.
	countLen     = 4
	addressesLen = 12
)

func segmentsFor(bytes int) int { return (bytes + prm.SegmentSize - 1) / prm.SegmentSize }

func (s *sender) ethSegment() *prm.EthSeg { return prm.View[prm.EthSeg](s.ring.Segment(1)) }

// share makes room for at least so many segments in a multi-packet request,
// whose packets all have the same work to be done. It returns how many fit, or 0
// if the ring is full.
func (s *sender) share(segments int, w work) int {
	if s.shared.work != w || s.shared.segments+segments > s.segments {
		s.endShared()
	}
	used := max(s.shared.segments, headerSegments)
	room := min(s.segments, s.ring.Free()*segmentsPerBlock) - used
	if room < segments {
		return 0
	}
	s.shared.segments, s.shared.work = used, w
	return room
}

// endShared posts the multi-packet request, if it has any packets.
func (s *sender) endShared() {
	if s.shared.segments > headerSegments {
		*s.ethSegment() = s.shared.work.segment()
		s.post(prm.WQEEnhancedMPSW, s.shared.segments)
	}
	s.shared.segments = 0
}

// SendPlain takes a burst that fits one request, clear of the rings' ends.
func (s *sender) SendPlain(q *ethdev.Queue, bufs []mbuf.Buf) int {
	if len(bufs) > s.plainBurst {
		return 0
	}
	if !s.ended && (len(bufs) < busyBurst || s.Held() >= s.reapAt) {
		if s.reap(q); s.worthInlining(bufs) {
			return 0
		}
	}
	counter, n := s.ring.Head(), len(bufs)
	at, slot := int(counter)*segmentsPerBlock&(len(s.data)-1), s.Slot(s.Next)
	request, held := s.data[at:], s.Bufs[slot:]
	if n > len(held) || n > s.Room() || headerSegments+n > len(request) ||
		headerSegments+n > s.ring.Free()*segmentsPerBlock || s.ended || !s.device.Up() {
		return 0
	}
	pool, key := s.keys.Last()
	got, bytes := gather(request[headerSegments:], held, bufs, pool, key, uint32(q.MaxFrame()))
	if got < n {
		return 0
	}
	s.count.Taken += kit.TallyOf(n, bytes)
	s.Next += uint16(n)
	request[1] = prm.DataSeg{} // an Ethernet segment that asks for nothing
	s.note(counter)
	s.ring.Submit(prm.WQEEnhancedMPSW, headerSegments+n)
	return bytes
}

// postRun adds leading packets that need no work to a multi-packet request, and
// returns their number.
func (s *sender) postRun(bufs []mbuf.Buf, longest int) int {
	room := s.share(1, work{})
	at := (int(s.ring.Head())*segmentsPerBlock + s.shared.segments) & (len(s.data) - 1)
	slot := s.Slot(s.Next)
	n := min(len(bufs), room, s.Room(), len(s.data)-at, s.Size()-slot)
	pool, key := s.keys.Last()
	n, bytes := gather(s.data[at:], s.Bufs[slot:], bufs[:n], pool, key, uint32(longest))
	s.count.Taken += kit.TallyOf(n, bytes)
	s.shared.segments += n
	s.Next += uint16(n)
	return n
}

// work is which checksums the adapter is to finish, and where a tunnel's headers are.
type work struct {
	offsets                prm.HeaderOffsets
	checksums, headerTypes uint8
}

func (w work) segment() prm.EthSeg {
	return prm.EthSeg{Offsets: w.offsets, Checksums: w.checksums, HeaderTypes: w.headerTypes}
}

// plan is how one packet is to be sent.
type plan struct {
	work
	mss    uint16    // 0 unless the adapter is to cut it
	inline int       // bytes of the packet to copy into the request
	worth  kit.Tally // what it counts as once sent
	// Set by layOut:
	shared   bool
	segments int // that it takes, in a request of its own or a shared one
}

// layOut completes a plan, and registers the pools that it will point into.
func (s *sender) layOut(b mbuf.Buf, p *plan) error {
	tag, tagged := b.VLAN()
	if p.shared = s.multiPacket && p.mss == 0 && !tagged && !b.Chained(); p.shared {
		if b.Len() <= s.inlineUpTo {
			p.inline, p.segments = b.Len(), segmentsFor(countLen+b.Len())
			return nil
		}
		p.segments = 1
		_, err := s.keys.Lookup(b)
		return err
	}
	switch {
	case p.mss != 0: // its headers, exactly
	case b.Len() <= s.inlineMax:
		p.inline = b.Len()
	case tagged && (!s.insertVLAN || tag.TPID != customerTPID):
		p.inline = min(b.Len(), max(s.inlineMin, packet.EthernetLen))
	default:
		p.inline = min(b.Len(), s.inlineMin)
	}
	p.segments = segmentsFor(inlineStart + headerLen(p.inline, tagged))
	for skip := p.inline; !b.IsZero(); b = b.Next() {
		if skip -= len(b.Bytes()); skip < 0 {
			skip = 0
			p.segments++
			if _, err := s.keys.Lookup(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// headerLen returns the length of an inline header with so many of a packet's
// bytes. A frame shorter than the least that an adapter may demand is padded.
func headerLen(inline int, tagged bool) int {
	if inline == 0 {
		return 0
	}
	if tagged {
		inline += packet.VLANLen
	}
	return max(inline, l2Inline)
}

// write posts a packet as laid out, and reports false if there is no room.
func (s *sender) write(b mbuf.Buf, p *plan) bool {
	switch {
	case s.Room() == 0:
		return false
	case p.shared:
		return s.writeShared(b, p)
	}
	if s.endShared(); s.ring.Free() < mlx5.Blocks(p.segments) {
		return false
	}
	at := s.writeHeader(b, p)
	for skip, part := p.inline, b; !part.IsZero(); part = part.Next() {
		if skip -= len(part.Bytes()); skip < 0 {
			s.point(at, part, -skip)
			at, skip = at+1, 0
		}
	}
	s.hold(b, p)
	if p.mss != 0 {
		s.post(prm.WQETSO, at)
	} else {
		s.post(prm.WQESend, at)
	}
	return true
}

func (s *sender) writeShared(b mbuf.Buf, p *plan) bool {
	if s.share(p.segments, p.work) == 0 {
		return false
	}
	if at := s.shared.segments; p.inline > 0 {
		s.ring.Data(at).ByteCount.Set(prm.InlineData | uint32(p.inline))
		s.ring.Copy(at*prm.SegmentSize+countLen, b.Bytes())
	} else {
		s.point(at, b, b.Len())
	}
	if s.shared.segments += p.segments; p.inline > 0 && s.copier.on() {
		s.copier.copied = append(s.copier.copied, b)
		s.count.Taken += p.worth
	} else {
		s.hold(b, p)
	}
	return true
}

// point aims a segment of the request at the last n bytes of one of a packet.
func (s *sender) point(at int, part mbuf.Buf, n int) {
	key, _ := s.keys.Lookup(part) // layOut has registered the pool
	s.ring.Data(at).Set(uint32(n), key, uint64(part.Addr())+uint64(len(part.Bytes())-n))
}

// writeHeader fills in the Ethernet segment and the inline header, and returns
// the next segment. The adapter inserts a tag only where there is no such header.
func (s *sender) writeHeader(b mbuf.Buf, p *plan) int {
	eth := s.ethSegment()
	*eth = p.segment()
	eth.MSS.Set(p.mss)
	tag, tagged := b.VLAN()
	if p.inline == 0 {
		if tagged {
			eth.InlineSize.Set(prm.EthInsertVLAN)
			binary.BigEndian.PutUint16(eth.InlineStart[:], tag.TCI)
		}
		return headerSegments
	}
	header := s.header[:headerLen(p.inline, tagged)]
	if tagged {
		b.CopyTo(header[:addressesLen], 0)
		binary.BigEndian.PutUint32(header[addressesLen:], uint32(tag.TPID)<<16|uint32(tag.TCI))
		b.CopyTo(header[addressesLen+packet.VLANLen:], addressesLen)
	} else {
		clear(header[b.CopyTo(header, 0):])
	}
	eth.InlineSize.Set(uint16(len(header)))
	s.ring.Copy(inlineStart, header)
	return segmentsFor(inlineStart + len(header))
}
