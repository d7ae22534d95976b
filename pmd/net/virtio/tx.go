package virtio

import (
	"encoding/binary"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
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

// outcome is what became of a packet: the ethdev.DropReason for which it can
// never be sent, or one of these.
type outcome int

const (
	sent outcome = -1 - iota
	mustWait
)

type sender struct {
	_ cpu.CacheLinePad
	inbox
	moves       [chunk]bulk.Move
	frame       mbuf.Buf    // cut from a large packet; as a local it would be allocated
	staging     *mbuf.Cache // of the port's pool, for copies when the queue's cache is of another
	unreclaimed int         // packets taken since reclaim
	pieces      [maxChain]piece
	_           cpu.CacheLinePad
}

func (tx *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	r := tx.current()
	for ; r != nil && r.session.ended.Load(); r = tx.current() {
		_ = tx.leave() // if the rings cannot be unmapped, closing the runtime says so
	}
	if r == nil || tx.faulted || r.session.noCarrier.Load() {
		q.Refuse(ethdev.TxLinkDown)
		return 0
	}
	if r.room() < len(bufs) {
		tx.reclaim(q, r)
	}
	for n < len(bufs) && r.room() > 0 && !tx.faulted {
		if count := tx.sendRun(q, r, bufs[n:]); count > 0 {
			n += count
			continue
		}
		result := tx.sendOne(q, r, &bufs[n])
		if result == mustWait {
			break
		}
		if result != sent {
			q.Discard(ethdev.DropReason(result), bufs[n])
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
	slot, count := r.run(r.next, min(len(bufs), r.room()))
	r.prefetchDescriptors(count)
	// A receive buffer comes with num_buffers set. It means nothing on the way
	// out, and vhost back ends ignore it, so only real devices get it cleared.
	tailMask := ^uint32(0)
	if r.virtual {
		tailMask >>= 16
	}
	if bufs = bufs[:count]; r.private != nil {
		bufs = tx.copyIn(q, r, r.bufs[slot:], bufs)
	}
	count = clearHeaders(r.bufs[slot:], bufs, r.session.base, r.session.extent, tailMask)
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
func (tx *sender) sendOne(q *ethdev.Queue, r *ring, b *mbuf.Buf) outcome {
	var header [headerLen]byte
	if !(*vnet.Header)(header[:]).Encode(*b) {
		return outcome(ethdev.TxMalformed)
	}
	if _, needs := (*vnet.Header)(header[:]).Needs(); !r.session.features.Has(needs) {
		return tx.sendInSoftware(q, r, b)
	}
	longest := min(r.size(), maxChain)
	pieces, reachable := tx.describe(r, *b, longest)
	kept := *b
	if !reachable {
		room := r.session.pool.DataRoom()
		need := 1 + (b.Len()+room-1)/room
		if need > longest && b.SegmentSize() != 0 {
			return tx.sendInSoftware(q, r, b)
		} else if need > longest {
			return outcome(ethdev.TxTooLong)
		}
		if need > r.room() {
			return mustWait
		}
		var ok bool
		if kept, ok = tx.reachableCache(q, r).Copy(*b); !ok {
			q.Refuse(ethdev.TxNoBuffer)
			return mustWait
		}
		q.Cache().Free(*b)
		pieces, _ = tx.describe(r, kept, longest)
	}
	if len(pieces) > r.room() {
		return mustWait
	}
	if kept.Headroom() >= headerLen && len(kept.Bytes()) > 0 && kept.Writable() {
		*headerBefore(kept.Addr()) = header
		pieces = pieces[1:]
		pieces[0].addr -= headerLen
		pieces[0].length += headerLen
	} else {
		at := int(r.next&r.mask) * headerStride
		copy(r.scratch[at:], header[:])
		pieces[0] = piece{addr: r.scratchAddr + uint64(at), length: headerLen}
	}
	r.offerChain(kept, pieces)
	return sent
}

// describe lists a packet's data after a blank piece for its header. It reports
// false if the device cannot reach it all within longest pieces.
func (tx *sender) describe(r *ring, b mbuf.Buf, longest int) ([]piece, bool) {
	pieces := tx.pieces[:1]
	for ; !b.IsZero(); b = b.Next() {
		length := len(b.Bytes())
		if length == 0 {
			continue
		}
		if b.Addr()-r.session.base >= r.session.extent || len(pieces) == longest {
			return nil, false
		}
		pieces = append(pieces, piece{addr: address(b, r.virtual), length: uint32(length)})
	}
	return pieces, true
}

// sendInSoftware is for an offload that this device lacks although the port
// has it: few devices cut UDP, and a new back end may do less than the last. It
// also cuts a packet that the ring cannot hold whole.
func (tx *sender) sendInSoftware(q *ethdev.Queue, r *ring, b *mbuf.Buf) outcome {
	cache, ok := q.Cache(), false
	if *b, ok = cache.MakeWritable(*b); !ok {
		return outcome(ethdev.TxNoBuffer)
	}
	if b.SegmentSize() == 0 {
		if !packet.FinishChecksum(*b) {
			return outcome(ethdev.TxMalformed)
		}
		return tx.sendOne(q, r, b)
	}
	var result outcome
	if !kit.Cut(cache, b, func(frame mbuf.Buf) bool {
		if result = outcome(ethdev.TxTooLong); frame.Len() <= q.MaxFrame() {
			tx.frame = frame
			result = tx.sendOne(q, r, &tx.frame)
			frame = tx.frame
		}
		if result != sent {
			cache.Free(frame)
		}
		return result == sent
	}) {
		return outcome(ethdev.TxNoBuffer)
	}
	if result == sent {
		cache.Free(*b)
	}
	return result
}

func (tx *sender) reachableCache(q *ethdev.Queue, r *ring) *mbuf.Cache {
	if cache := r.cacheOr(q.Cache()); cache.Pool() == r.session.pool {
		return cache
	}
	if tx.staging == nil {
		tx.staging = r.session.pool.NewCache()
	}
	return tx.staging
}

func (tx *sender) Release(*ethdev.Queue) {
	if tx.staging != nil {
		tx.staging.Close()
		tx.staging = nil
	}
}

// reclaim frees the packets that the device has sent.
func (tx *sender) reclaim(q *ethdev.Queue, r *ring) {
	if r.outstanding() == 0 || tx.faulted {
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
		if slots = n; r.offered-r.used != r.next-r.tail { // some chains have several descriptors
			slots = 0
			for range n {
				slots += 1 + int(r.state[(r.tail+uint16(slots))&r.mask])
			}
		}
		r.used += uint16(n)
		return slots, err
	}
	for n > 0 {
		var id uint16
		if id, _, err = r.peek(); err != nil {
			break
		}
		if r.inOrder { // one entry stands for every chain up to the one that it names
			end := int((id-r.tail)&r.mask) + 1 + int(r.state[id])
			slots = max(slots, end)
			r.used, r.state[id] = r.tail+uint16(slots), slotDone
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
