package mlx5net

import (
	"fmt"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// session is a run of compressed completions, which has been copied out of the ring.
// They share the title, but for the hash and length in each one's mini.
type session struct {
	minis []prm.MiniCQE // that are left
	room  []prm.CQE     // for their arrays; nil if the ring is not compressed
	total *uint64       // of the queue's minis, which the control side reads
	title prm.CQE       // its counter is the next mini's
}

func (r *rxRing) pending() bool { return len(r.session.minis) > 0 || r.cq.Peek() != nil }

// peek returns the next completion in its whole form, or nil.
func (r *rxRing) peek() (*prm.CQE, error) {
	s := &r.session
	if len(s.minis) == 0 {
		c := r.cq.Peek()
		if c == nil || c.OpOwn&^ignoredOpOwn&^1 != receivedOpOwn|prm.CQECompressed || s.room == nil {
			return c, nil
		}
		if err := r.expand(c); err != nil {
			return nil, err
		}
	}
	s.title.RSSHash, s.title.ByteCount = s.minis[0].Result, s.minis[0].ByteCount
	return &s.title, nil
}

// skip takes the completion that peek returned, which stood for so many slots or strides.
func (r *rxRing) skip(used int) {
	if len(r.session.minis) == 0 {
		r.cq.Skip(1)
	} else {
		r.session.advance(1, used)
	}
}

func (s *session) advance(minis, used int) {
	s.minis = s.minis[minis:]
	s.title.WQECounter.Set(s.title.WQECounter.Get() + uint16(used))
}

// expand takes a whole session from the ring.
func (r *rxRing) expand(title *prm.CQE) error {
	s, most := &r.session, r.Held()
	if s.title = *title; r.rows != nil {
		most <<= r.rows.logStrides
	}
	count := s.title.ByteCount.Get()
	if count < 2 || count > uint32(most) {
		return fmt.Errorf("the adapter claims to have compressed %d completions, with room for %d frames", count, most)
	}
	s.title.OpOwn &^= prm.CQECompressed
	entries, first := r.cq.Ring()
	n, mask := int(count), uint32(len(entries)-1)
	// The first array follows the title, and the others lie where their first mini's entry would.
	arrays := s.room[:(count+prm.MinisPerEntry-1)/prm.MinisPerEntry]
	arrays[0] = entries[(first+1)&mask]
	for i := 1; i < len(arrays); i++ {
		first += prm.MinisPerEntry
		arrays[i] = entries[first&mask]
	}
	s.minis = prm.Minis(arrays)[:n]
	barrier.StoreRelease64(s.total, *s.total+uint64(n))
	r.cq.SkipUnwritten(n)
	return nil
}

// takeMinis completes ordinary frames of the session, in the slots from at on.
func (r *rxRing) takeMinis(bufs []mbuf.Buf, at int, longest uint32) (n, bytes int) {
	s := &r.session
	if r.Slot(s.title.WQECounter.Get()) != at {
		return 0, 0
	}
	n, bytes = harvestMinis(bufs[:min(len(bufs), len(s.minis))], r.Bufs[at:], s.minis, &s.title, longest)
	if s.title.HeaderTypes&prm.CQEVLANStripped != 0 || s.title.QPN() != 0 {
		for _, b := range bufs[:n] {
			holdTag(b, &s.title)
			mark(b, &s.title)
		}
	}
	s.advance(n, n)
	return n, bytes
}
