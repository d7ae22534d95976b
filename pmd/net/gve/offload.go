package gve

import (
	"math"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// DQO's limits on segmentation (gve_desc_dqo.h), which are kept with GQI too.
const maxHeaders, minMSS = 255, 88

// offloader sorts out which of a packet's offloads the device can do, for either format.
type offloader struct {
	link *kit.LinkState
	// post sends a packet whose offloads suit the device. headers is their length if it
	// is to be segmented, and otherwise 0. With the verdict Ready, post owns the packet.
	post    func(q *ethdev.Queue, b *mbuf.Buf, headers int) kit.Verdict
	cutter  kit.Cutter
	scratch [maxHeaders]byte
}

// down reports whether nothing can be sent, and says so to q.
func (o *offloader) down(q *ethdev.Queue) bool {
	if o.link.Up() {
		return false
	}
	q.Refuse(ethdev.TxLinkDown)
	return true
}

// sendAny sends any packet, and reports whether it was taken.
func (o *offloader) sendAny(q *ethdev.Queue, b *mbuf.Buf) bool {
	verdict := o.sendWhole(q, b)
	if verdict == kit.MustCut {
		verdict = o.cutter.Send(q, b, func(frame *mbuf.Buf, _ bool) kit.Verdict { return o.sendWhole(q, frame) })
	}
	return verdict.Settle(q, *b)
}

func (o *offloader) sendWhole(q *ethdev.Queue, b *mbuf.Buf) kit.Verdict {
	if b.Offloads() == 0 {
		return o.post(q, b, 0)
	}
	protocol, headers := kit.FindTransport(*b, o.scratch[:])
	if mss := b.SegmentSize(); mss != 0 {
		if protocol != packet.ProtocolTCP || headers > maxHeaders || mss < minMSS || b.Len() <= headers+mss || b.Len() > math.MaxUint16 {
			return kit.MustCut
		}
		return o.post(q, b, headers)
	}
	if protocol == 0 {
		if verdict := kit.Finish(q, b); verdict != kit.Ready {
			return verdict
		}
	}
	return o.post(q, b, 0)
}
