package mlx5net

import (
	"math"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/kit"
)

// This file shares a packet's work between the adapter and software. The adapter
// finds checksums by parsing the frame, and cuts only TCP.

// maxTSOPacket keeps from the adapter any packet whose IP header cannot say its length.
const maxTSOPacket = packet.EthernetLen + math.MaxUint16

// postOne posts any packet, which it may replace. Once sent, that counts as worth.
func (s *sender) postOne(q *ethdev.Queue, b *mbuf.Buf, worth kit.Tally) kit.Verdict {
	if s.Room() == 0 {
		return kit.MustWait
	}
	p := plan{worth: worth}
	v := s.prepare(q, b, &p)
	if v == kit.MustCut {
		return s.postCut(q, b)
	} else if v == kit.Ready && !s.write(*b, &p) {
		return kit.MustWait
	}
	return v
}

// postCut posts a packet as frames. It counts once, when the last of them has left,
// and its headers count with that one.
func (s *sender) postCut(q *ethdev.Queue, b *mbuf.Buf) kit.Verdict {
	payload := kit.TallyOf(0, b.SegmentSize())
	return s.cutter.Send(q, b, func(frame *mbuf.Buf, last bool) kit.Verdict {
		if last {
			return s.postOne(q, frame, kit.TallyOf(1, frame.Len()))
		}
		return s.postOne(q, frame, payload)
	})
}

// prepare plans a packet, after doing to it what the adapter cannot.
func (s *sender) prepare(q *ethdev.Queue, b *mbuf.Buf, p *plan) kit.Verdict {
	if b.Offloads() != 0 {
		if v := s.planOffloads(q, b, p); v != kit.Ready {
			return v
		}
	}
	for compacted := false; ; compacted = true {
		switch err := s.layOut(*b, p); {
		case err != nil:
			s.device.setup.Log.Debug().Err(err).Msg("cannot register a packet's pool")
			return kit.Drop(ethdev.TxError)
		case p.segments <= s.segments:
			return kit.Ready
		case p.mss != 0:
			return kit.MustCut
		case compacted:
			return kit.Drop(ethdev.TxTooLong)
		case !kit.Compact(q, b, q.Cache()):
			return kit.Drop(ethdev.TxNoBuffer)
		}
	}
}

func (s *sender) planOffloads(q *ethdev.Queue, b *mbuf.Buf, p *plan) kit.Verdict {
	longest, mss := q.MaxFrame(), b.SegmentSize()
	if _, tagged := b.VLAN(); tagged {
		longest -= packet.VLANLen
	}
	protocol, headers := kit.FindTransport(*b, s.header[:maxTSOHeader])
	transport, network := work{checksums: prm.EthL4Checksum}, uint8(prm.EthL3Checksum)
	if protocol == 0 && b.Checksum() == mbuf.ChecksumUnfinished {
		protocol, headers, transport = s.findTunnel(*b)
		network |= prm.EthInnerL3Checksum
	}
	switch {
	case mss != 0:
		payload := b.Len() - headers
		if protocol != packet.ProtocolTCP || payload <= mss || payload > s.tsoPayload || b.Len() > maxTSOPacket || b.WireLen() != b.Len() {
			return kit.MustCut
		}
		if headers+mss > longest {
			return kit.Drop(ethdev.TxTooLong)
		}
		p.work, p.mss, p.inline = transport, uint16(mss), headers
		p.checksums |= network
	case b.Len() > longest:
		return kit.Drop(ethdev.TxTooLong)
	case protocol != 0:
		p.work = transport
	case b.Checksum() == mbuf.ChecksumUnfinished:
		return kit.Finish(q, b)
	}
	return kit.Ready
}
