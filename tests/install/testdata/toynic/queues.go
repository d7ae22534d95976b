package toynic

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

type receiver struct {
	ring
	kit.RxSlots
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	for n < len(bufs) && r.Held() > 0 && r.done(r.Slot(r.Tail)) {
		if b := r.Take(q, r.length(r.Slot(r.Tail))); !b.IsZero() {
			bufs[n] = b
			n, bytes = n+1, bytes+b.Len()
		}
	}
	if r.Room() > 0 {
		r.Refill(q)
		r.publish(r.Next)
	}
	return n, bytes
}

// offer is how RxSlots hands the device new buffers.
func (r *receiver) offer(slot int, fresh []mbuf.Buf) {
	for i, b := range fresh {
		r.describe(slot+i, b.IOVA(), b.Tailroom(), 0)
	}
}

type sender struct {
	ring
	kit.Slots
	kit.Staging
	pool *mbuf.Pool
}

func (s *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	for s.Held() > 0 && s.done(s.Slot(s.Tail)) {
		s.Retire(1, q.Cache().Free)
	}
	for ; n < len(bufs); n++ {
		verdict := kit.Fit(q, &bufs[n], s.CacheOf(q, s.pool), s.Size(), s.Room())
		if verdict == kit.Ready {
			s.post(bufs[n])
		} else if !verdict.Settle(q, bufs[n]) {
			break // the caller keeps the rest
		}
	}
	if n > 0 {
		s.publish(s.Next) // one doorbell a burst
	}
	return n
}

// post gives each segment that is not empty a descriptor. The last one keeps the packet.
func (s *sender) post(b mbuf.Buf) {
	for part, left := b, b.Len(); left > 0; part = part.Next() {
		length := len(part.Bytes())
		if left -= length; left == 0 {
			s.describe(s.Push(b), part.IOVA(), length, 0)
		} else if length > 0 {
			s.describe(s.Push(mbuf.Buf{}), part.IOVA(), length, flagMore)
		}
	}
}
