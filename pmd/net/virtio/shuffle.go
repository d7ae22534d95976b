package virtio

import (
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// A device may keep an old receive buffer for as long as it likes, even while it
// waits for more. So once it has used one out of turn, ids no longer follow
// positions: each is offered again in the order that it came back. Such a ring
// holds the buffers of the ids whose state lacks slotDone.

// popReceived steps over the receive ring's entry that peek returned. The caller
// has taken its buffer.
func (r *ring) popReceived(id uint16) {
	if r.ids == nil && id != r.used&r.mask {
		r.shuffle()
	}
	if r.ids != nil {
		r.ids[r.used&r.mask], r.state[id] = id, slotDone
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
		r.state[(r.Next+uint16(i))&r.mask] = slotDone
	}
}

// gather is splitLengths and packedLengths for a shuffled ring. It also takes each
// entry's buffer into held, and notes its id for the position.
//
//go:noinline
func (r *ring) gather(held []mbuf.Buf, lengths []uint32, slot int, longest uint32) int {
	held, ids, state, bufs := held[:len(lengths)], r.ids[slot:][:len(lengths)], r.state, r.Bufs[:len(r.state)]
	for i := range lengths {
		id, length := r.entry(slot + i)
		if length -= headerLen; uint(id) >= uint(len(state)) || state[id] != 0 || length-packet.EthernetLen > longest-packet.EthernetLen {
			return i
		}
		held[i], lengths[i], ids[i], state[id] = bufs[id], length, uint16(id), slotDone
	}
	return len(lengths)
}

// putBack undoes gather for the entries between two slots.
func (r *ring) putBack(from, to int) {
	for _, id := range r.ids[from:to] {
		r.state[id] = 0
	}
}

// offerShuffled is offer for receive buffers that are not yet in a shuffled ring.
//
//go:noinline
func (r *ring) offerShuffled(fresh []mbuf.Buf) {
	slot := r.Slot(r.Next)
	ids, state, bufs := r.ids[slot:][:len(fresh)], r.state, r.Bufs[:len(r.state)]
	for i, id := range ids {
		bufs[id], state[id] = fresh[i], 0
	}
	if r.isPacked {
		flags, descs := virtio.DescWrite|r.availFlags(r.Next), r.packed.Desc[slot:]
		describePacked(descs, fresh, 0, flags^r.holdBack(), flags, r.virtual)
		for i, id := range ids {
			descs[i].ID = virtio.LE16(id)
		}
	} else {
		descs, listed, virtual := r.split.Desc, r.split.AvailRing[slot:][:len(ids)], r.virtual
		for i, id := range ids {
			d, b := &descs[id], fresh[i]
			d.Addr, d.Len, d.Flags = virtio.LE64(address(b, virtual)-headerLen), virtio.LE32(uint32(b.Len()+headerLen)), virtio.LE16(virtio.DescWrite)
			listed[i] = virtio.LE16(id)
		}
		r.offered += uint16(len(ids))
	}
	r.Next += uint16(len(ids))
}
