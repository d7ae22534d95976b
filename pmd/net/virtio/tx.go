package virtio

import (
	"encoding/binary"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	// maxChain is the most descriptors that DPDK's back end follows.
	maxChain = 256
	// reclaimBatch is how many packets are sent between looks at what the device
	// has finished, each of which takes a cache line from it.
	reclaimBatch = 32
)

type sender struct {
	_ cpu.CacheLinePad
	inbox
	kit.Staging
	link        *kit.LinkState
	moves       [chunk]bulk.Move
	cutter      kit.Cutter
	unreclaimed int // packets taken since reclaim
	pieces      [maxChain]piece
	_           cpu.CacheLinePad
}

func (tx *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	r := tx.current()
	for ; r != nil && r.session.ended.Load(); r = tx.current() {
		_ = tx.leave() // if the rings cannot be unmapped, closing the runtime says so
	}
	if r == nil || tx.faulted || !tx.link.Up() {
		q.Refuse(ethdev.TxLinkDown)
		return 0
	}
	if r.Room() < len(bufs) {
		tx.reclaim(q, r)
	}
	for n < len(bufs) && r.Room() > 0 && !tx.faulted {
		if bufs[n].Offloads() == 0 {
			if count := tx.sendRun(q, r, bufs[n:]); count > 0 {
				n += count
				continue
			}
		}
		if v := tx.sendOne(q, r, &bufs[n]); !v.Settle(q, bufs[n]) {
			break
		}
		n++
	}
	if r.publish() {
		r.notify()
	}
	if tx.unreclaimed += n; tx.unreclaimed >= reclaimBatch || n < len(bufs) || n == 0 {
		tx.reclaim(q, r)
	}
	if tx.faulted {
		q.Refuse(ethdev.TxLinkDown)
	}
	return n
}

// sendRun offers packets that can have one descriptor and an empty header.
func (tx *sender) sendRun(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) int {
	slot, count := r.Run(r.Next, min(len(bufs), r.Room()))
	r.prefetchDescriptors(count)
	// A receive buffer comes with num_buffers set. It means nothing on the way
	// out, and vhost back ends ignore it, so only real devices get it cleared.
	tailMask := ^uint32(0)
	if r.virtual {
		tailMask >>= 16
	}
	if bufs = bufs[:count]; r.private != nil {
		bufs = tx.copyIn(q, r, r.Bufs[slot:], bufs)
	}
	count = clearHeaders(r.Bufs[slot:], bufs, r.session.base, r.session.extent, tailMask)
	r.offer(count, 0)
	return count
}

// clearHeaders copies packets to held, with an empty header in the headroom of
// each, up to the first that is not plain. A header that is empty already is
// not written, so its cache line stays with the device too.
//
//go:noinline
func clearHeaders(held, bufs []mbuf.Buf, base, extent uintptr, tailMask uint32) int {
	held = held[:len(bufs)]
	for i, b := range bufs {
		if b.Addr()-base >= extent || b.Headroom() < headerLen || b.Offloads() != 0 || b.Chained() || !b.Writable() {
			return i
		}
		if h := headerBefore(b.Addr()); binary.LittleEndian.Uint64(h[:])|uint64(binary.LittleEndian.Uint32(h[8:])&tailMask) != 0 {
			*h = [headerLen]byte{}
		}
		held[i] = b
	}
	return len(bufs)
}

// sendOne offers any one packet. It may replace *b with a copy, or with what is
// left to send.
func (tx *sender) sendOne(q *ethdev.Queue, r *ring, b *mbuf.Buf) kit.Verdict {
	var header [headerLen]byte
	if !(*vnet.Header)(header[:]).Encode(*b) {
		return kit.Drop(ethdev.TxMalformed)
	}
	// The device may lack an offload that the port has: few cut UDP, and a new back
	// end may do less than the last.
	v, reached := kit.MustCut, r.private
	if _, needs := (*vnet.Header)(header[:]).Needs(); r.session.features.Has(needs) {
		if reached == nil {
			reached = tx.CacheOf(q, r.session.pool)
		}
		v = kit.Fit(q, b, reached, min(r.Size(), maxChain)-1, r.Room()-1) // the header may take a descriptor
	} else if b.SegmentSize() == 0 {
		if v = kit.Finish(q, b); v == kit.Ready {
			return tx.sendOne(q, r, b)
		}
	}
	switch v {
	case kit.Ready:
		tx.offer(r, *b, &header)
	case kit.MustCut:
		return tx.cutter.Send(q, b, func(frame *mbuf.Buf, _ bool) kit.Verdict { return tx.sendOne(q, r, frame) })
	}
	return v
}

// offer gives the device a packet that fits, with its header in the headroom if it can.
func (tx *sender) offer(r *ring, b mbuf.Buf, header *[headerLen]byte) {
	pieces := tx.pieces[:1]
	for part := b; !part.IsZero(); part = part.Next() {
		if length := len(part.Bytes()); length > 0 {
			pieces = append(pieces, piece{addr: address(part, r.virtual), length: uint32(length)})
		}
	}
	if b.Headroom() >= headerLen && len(b.Bytes()) > 0 && b.Writable() {
		*headerBefore(b.Addr()) = *header
		pieces = pieces[1:]
		pieces[0].addr -= headerLen
		pieces[0].length += headerLen
	} else {
		at := r.Slot(r.Next) * headerStride
		copy(r.scratch[at:], header[:])
		pieces[0] = piece{addr: r.scratchAddr + uint64(at), length: headerLen}
	}
	r.offerChain(b, pieces)
}

// reclaim frees the packets that the device has sent.
func (tx *sender) reclaim(q *ethdev.Queue, r *ring) {
	if r.Held() == 0 || tx.faulted {
		return
	}
	tx.unreclaimed = 0
	slots, err := r.completed()
	if r.retire(slots, r.cacheOr(q.Cache()).Free); err != nil {
		tx.fault(err)
	}
}

// completed consumes a transmit ring's used entries, and returns how many slots
// at its tail they set free.
func (r *ring) completed() (slots int, err error) {
	n, err := r.finished(1)
	if r.inOrder && !r.isPacked { // the index says it all, and the entries stay in the device's cache
		if slots = n; r.offered-r.used != r.Next-r.Tail { // some chains have several descriptors
			slots = 0
			for range n {
				slots += 1 + int(r.state[(r.Tail+uint16(slots))&r.mask])
			}
		}
		r.used += uint16(n)
		return slots, err
	}
	if !r.inOrder && !r.isPacked {
		slot, count := r.Run(r.used, n)
		count = markDone(r.state, r.split.UsedRing[slot:][:count], r.Tail, r.published-r.Tail)
		r.used, n = r.used+uint16(count), n-count
	}
	for n > 0 {
		var id uint16
		if id, _, err = r.peek(); err != nil {
			break
		}
		if r.inOrder { // one entry stands for every chain up to the one that it names
			end := int((id-r.Tail)&r.mask) + 1 + int(r.state[id])
			slots = max(slots, end)
			r.used, r.state[id] = r.Tail+uint16(slots), slotDone
		} else {
			if r.used++; r.isPacked {
				r.used += r.state[id]
			}
			r.state[id] |= slotDone
		}
		if n--; r.isPacked {
			n, err = r.finished(1)
		}
	}
	if !r.inOrder {
		slots = r.doneSlots()
	}
	return slots, err
}

// markDone marks the chains that a split ring's entries name, for as long as the
// device holds them, within so many slots from the tail. It returns their number.
//
//go:noinline
func markDone(state []uint16, used []virtio.UsedElem, tail, held uint16) int {
	for i := range used {
		id := uint(virtio.LE32(used[i].ID))
		if id >= uint(len(state)) || (uint16(id)-tail)&uint16(len(state)-1) >= held || state[id]&slotDone != 0 {
			return i
		}
		state[id] |= slotDone
	}
	return len(used)
}
