package kit

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Partial gathers a frame from a device that reports each of its buffers apart, and
// perhaps in different bursts. It lives in the receive queue.
type Partial struct{ frame mbuf.Buf }

// Add appends a buffer, which has its length, and owns it.
func (p *Partial) Add(b mbuf.Buf) {
	if p.frame.IsZero() {
		p.frame = b
	} else {
		p.frame.Chain(b)
	}
}

// AddCopy appends a copy of data. It adds nothing, and reports false, if the pool is empty.
func (p *Partial) AddCopy(q *ethdev.Queue, port uint16, data []byte) bool {
	if p.frame.IsZero() {
		b, ok := q.Cache().Alloc()
		if !ok {
			return false
		}
		b.SetPort(port)
		p.frame = b
	}
	return q.Cache().Write(p.frame, data)
}

// Finish returns the frame, after decode has given it what the device said about it.
// If decode reports false, or the frame is shorter than an Ethernet header or longer
// than the MTU allows, Finish counts the loss and returns a zero Buf.
func (p *Partial) Finish(q *ethdev.Queue, decode func(mbuf.Buf) bool) mbuf.Buf {
	b := p.frame
	switch p.frame = (mbuf.Buf{}); {
	case b.Len() < packet.EthernetLen || !decode(b):
		q.CountPackets(ethdev.RxError, b)
	case b.Len() > q.MaxFrame() && b.SegmentSize() == 0:
		q.CountPackets(ethdev.RxTooLong, b)
	default:
		return b
	}
	q.Cache().Free(b)
	return mbuf.Buf{}
}

// Discard frees an unfinished frame, if there is one.
func (p *Partial) Discard() {
	mbuf.Free(p.frame)
	p.frame = mbuf.Buf{}
}
