package toynic

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

type receiver struct {
	ring
	port uint16
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	for n < len(bufs) {
		b, length, done := r.take()
		if !done {
			break
		}
		if length > uint32(q.MaxFrame()) { // never trust a device's length
			q.Count(ethdev.RxTooLong, 1)
			q.Cache().Free(b)
			continue
		}
		b.SetLen(int(length))
		b.SetPort(r.port)
		bufs[n] = b
		n, bytes = n+1, bytes+int(length)
	}
	if r.room() > 0 && !r.refill(q.Cache()) {
		q.Count(ethdev.RxNoBuffer, 1)
	}
	return n, bytes
}

// refill reports whether the pool had enough buffers.
func (r *receiver) refill(cache *mbuf.Cache) bool {
	for r.room() > 0 {
		b, ok := cache.Alloc()
		if !ok {
			break
		}
		r.post(b.IOVA(), b.Tailroom(), 0, b)
	}
	r.publish()
	return r.room() == 0
}

type sender struct{ ring }

func (s *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	for b, _, done := s.take(); done; b, _, done = s.take() {
		q.Cache().Free(b) // which skips a zero Buf
	}
	for _, b := range bufs {
		segments := 0
		for range b.Segments() {
			segments++
		}
		if segments > len(s.bufs) {
			q.Discard(ethdev.TxTooLong, b) // it could never be sent
		} else if segments <= s.room() {
			s.postPacket(b)
		} else {
			break // the caller keeps the rest
		}
		n++
	}
	if n > 0 {
		s.publish() // one doorbell a burst
	}
	return n
}

// postPacket gives each segment a descriptor. The last one owns the packet.
func (s *sender) postPacket(b mbuf.Buf) {
	segment := b
	for ; segment.Chained(); segment = segment.Next() {
		s.post(segment.IOVA(), len(segment.Bytes()), flagMore, mbuf.Buf{})
	}
	s.post(segment.IOVA(), len(segment.Bytes()), 0, b)
}
