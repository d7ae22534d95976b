package virtio

import (
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/mbuf"
)

// A device may keep an old receive buffer for as long as it likes, even while it
// waits for more. So once it has used one out of turn, ids no longer follow
// positions: each is offered again in the order that it came back. Such a ring
// is served one buffer at a time.

// popReceived steps over the receive ring's entry that peek returned. The caller
// has taken its buffer.
func (r *ring) popReceived(id uint16) {
	if r.ids == nil && id != r.used&r.mask {
		r.shuffle()
	}
	if r.ids != nil {
		r.ids[r.used&r.mask], r.Bufs[id], r.state[id] = id, mbuf.Buf{}, slotDone
	}
	r.used++
	r.Tail = r.used
}

func (r *ring) shuffle() {
	r.ids = make([]uint16, r.Size())
	for i := range r.ids {
		r.ids[i] = uint16(i)
	}
	for i := range r.Room() {
		idle := (r.Next + uint16(i)) & r.mask
		r.Bufs[idle], r.state[idle] = mbuf.Buf{}, slotDone
	}
}

// fillShuffled is fill for a shuffled ring.
func (s *stock) fillShuffled(r *ring, cache *mbuf.Cache) bool {
	for ; r.Room() > 0; r.Next++ {
		id := r.ids[r.Next&r.mask]
		fresh := r.Bufs[id:][:1]
		if cache.AllocPackets(fresh, s.port, 0) == 0 {
			return false
		}
		fresh[0].SetSpan(s.frameAt, s.capacity)
		if r.state[id] = 0; r.isPacked {
			flags := virtio.DescWrite | (r.availFlags(r.Next) ^ r.holdBack())
			describePacked(r.packed.Desc[r.Next&r.mask:], fresh, id, flags, flags, r.virtual)
		} else {
			describeSplit(r.split.Desc[id:], fresh, virtio.DescWrite, r.virtual)
			r.list(id, 1)
		}
	}
	return true
}
