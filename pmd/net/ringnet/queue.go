package ringnet

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/ring"
)

// receiver has one ring, unless a restart has left more rings than queues. It then
// takes every stride'th in turn.
type receiver struct {
	wire                *wire
	first, next, stride int
	port                uint16
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	port, limit, rings := r.port, q.MaxFrame(), r.wire.rings()
	if r.next += r.stride; r.next >= len(rings) {
		r.next = r.first
	}
	for _, b := range bufs[:rings[r.next].DequeueBurst(bufs)] {
		length := b.Len()
		if length > limit && b.SegmentSize() == 0 {
			q.CountPackets(ethdev.RxTooLong, b)
			q.Cache().Free(b)
			continue
		}
		b.SetPort(port)
		bufs[n] = b
		n, bytes = n+1, bytes+length
	}
	return n, bytes
}

type sender struct {
	wire *wire
	ring *ring.Ring[mbuf.Buf]
}

func (s *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	if s.wire.unplugged.Load() {
		q.Refuse(ethdev.TxLinkDown)
		return 0
	}
	return s.ring.EnqueueBurst(bufs)
}

// spreader is the sender to a port with RSS. Send must take a prefix, so packets
// are enqueued in order, a run for the same ring at a time, and one full ring
// holds back those behind it.
type spreader struct{ wire *wire }

func (s *spreader) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	if s.wire.unplugged.Load() {
		q.Refuse(ethdev.TxLinkDown)
		return 0
	}
	rss := s.wire.steering.Load()
	rings := s.wire.rings()      // second, so that it has all that the table names
	start, queue := 0, uint16(0) // of the run
	for i, b := range bufs {
		next := uint16(0)
		if hash, ok := rss.hasher.Frame(b.Bytes()); ok {
			b.SetRSSHash(hash)
			next = rss.Table[hash%uint32(len(rss.Table))]
		}
		if next != queue && start < i {
			if start += rings[queue].EnqueueBurst(bufs[start:i]); start < i {
				return start
			}
		}
		queue = next
	}
	return start + rings[queue].EnqueueBurst(bufs[start:])
}

// absent is the queue of a direction that has no rings.
type absent struct{}

func (absent) Receive(*ethdev.Queue, []mbuf.Buf) (n, bytes int) { return 0, 0 }

func (absent) Send(q *ethdev.Queue, _ []mbuf.Buf) int {
	q.Refuse(ethdev.TxLinkDown)
	return 0
}
