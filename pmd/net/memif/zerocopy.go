package memif

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

// poolRegion is the index under which a zero-copy client shares its pool.
const poolRegion = 1

// describe returns a descriptor for length bytes at the start of a segment, if
// that is in the shared pool.
func (r *ring) describe(segment mbuf.Buf, length int) (wire.Descriptor, bool) {
	pool := r.regions[poolRegion]
	offset := uint64(segment.Addr() - pool.addr)
	return wire.Descriptor{Region: poolRegion, Length: uint32(length), Offset: uint32(offset)}, offset < pool.size
}

// receiveInPlace hands over the buffers that the server has filled. It takes
// only their lengths from the ring.
func (rx *receiver) receiveInPlace(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) error {
	n, err := r.usable(len(bufs))
	if err != nil || n > int(r.offered-r.next) {
		return errBadIndex
	}
	for r.next != r.limit && rx.burst.Done < len(bufs) {
		if rx.takeRun(q, r, bufs) {
			continue
		}
		for more := true; more; r.next++ {
			if r.next == r.limit {
				return errUnfinishedFrame
			}
			d, lent := r.slot(r.next).Descriptor, &r.lent[r.place(r.next)]
			if d.Length > uint32(rx.dataRoom) {
				return badDescriptor(d)
			}
			if lent.SetLen(int(d.Length)); rx.burst.Held == 0 {
				bufs[rx.burst.Done], rx.burst.Held = *lent, 1
			} else {
				bufs[rx.burst.Done].Chain(*lent)
			}
			*lent, more = mbuf.Buf{}, d.Flags&wire.Next != 0
		}
		rx.accept(q, bufs, uint64(bufs[rx.burst.Done].Len()))
	}
	rx.offerPoolBuffers(q, r)
	return nil
}

// takeRun hands over frames that each fill one slot, and reports whether there was any.
func (rx *receiver) takeRun(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) bool {
	slots := r.run(min(int(r.limit-r.next), len(bufs)-rx.burst.Done))
	bulk.PrefetchWrite(shm.AddrOf(&slots[0]), len(slots)*wire.DescriptorSize) // they are offered again next
	lent := r.lent[r.place(r.next):][:len(slots)]
	n, bytes := sizeLent(lent, slots, uint32(min(rx.dataRoom, q.MaxFrame())))
	rx.burst.Held = copy(bufs[rx.burst.Done:], lent[:n])
	rx.burst.Keep(n, bytes)
	clear(lent[:n])
	r.next += uint16(n)
	return n > 0
}

// sizeLent gives buffers their lengths, up to the first slot that is not simple.
//
//go:noinline
func sizeLent(lent []mbuf.Buf, slots []wire.Slot, longest uint32) (n, bytes int) {
	slots = slots[:len(lent)]
	for i, b := range lent {
		d := slots[i].Descriptor
		if d.Flags&wire.Next != 0 || d.Length > longest {
			return i, bytes
		}
		b.SetLen(int(d.Length))
		bytes += int(d.Length)
	}
	return len(lent), bytes
}

func (rx *receiver) offerPoolBuffers(q *ethdev.Queue, r *ring) {
	before := r.offered
	for r.starved() {
		first := r.place(r.offered)
		empty := r.lent[first:min(first+len(r.slots)-int(r.offered-r.next), len(r.lent))]
		n := q.Cache().AllocPackets(empty, rx.port, 0)
		for i, b := range empty[:n] {
			r.slots[first+i].Descriptor, _ = r.describe(b, rx.dataRoom)
		}
		if r.offered += uint16(n); n < len(empty) {
			q.Count(ethdev.RxNoBuffer, 1)
			break
		}
	}
	if r.offered != before {
		r.publish(r.offered)
	}
}

// starved reports whether a zero-copy client has slots that it has not offered.
func (r *ring) starved() bool { return r.lent != nil && int(r.offered-r.next) < len(r.slots) }

// sendInPlace lends packets to the server, each kept under its last slot.
func (tx *sender) sendInPlace(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) error {
	if _, err := r.usable(len(r.slots)); err != nil {
		return err
	}
	r.takeBack(q.Cache())
	for tx.burst.Taken < len(bufs) {
		if tx.lendRun(r, bufs[tx.burst.Taken:]) {
			continue
		}
		b := bufs[tx.burst.Taken]
		count, shared := r.slotsFor(b)
		if !shared || count > len(r.slots) {
			count = (b.Len() + tx.pool.DataRoom() - 1) / tx.pool.DataRoom()
			shared = false
		}
		if count > len(r.slots) {
			tx.burst.Discard(q, ethdev.TxTooLong, bufs)
			continue
		}
		if count > int(r.limit-r.next) {
			break
		}
		if !shared {
			duplicate, ok := tx.copyIntoPool(q, b)
			if !ok {
				q.Refuse(ethdev.TxNoBuffer)
				break
			}
			q.Cache().Free(b)
			b = duplicate
		}
		r.lent[r.place(r.next+uint16(count-1))] = b
		tx.burst.Lend()
		r.lend(b, count)
	}
	return nil
}

// lendRun lends packets of one segment in the shared pool, and reports whether there was any.
func (tx *sender) lendRun(r *ring, bufs []mbuf.Buf) bool {
	slots := r.run(min(int(r.limit-r.next), len(bufs)))
	if len(slots) == 0 {
		return false
	}
	bulk.PrefetchWrite(shm.AddrOf(&slots[0]), len(slots)*wire.DescriptorSize)
	n := describeRun(slots, bufs, r.regions[poolRegion].addr, r.regions[poolRegion].size)
	if n == 0 {
		return false
	}
	copy(r.lent[r.place(r.next):], bufs[:n])
	r.next += uint16(n)
	tx.burst.Taken += n - 1
	tx.burst.Lend() // and with the last, those before it
	return true
}

// describeRun is a function of its own so that its variables stay in registers.
//
//go:noinline
func describeRun(slots []wire.Slot, bufs []mbuf.Buf, pool uintptr, size uint64) int {
	for i, b := range bufs[:len(slots)] {
		offset := uint64(b.Addr() - pool)
		if offset >= size || b.Chained() || b.Len() == 0 {
			return i
		}
		slots[i].Descriptor = wire.Descriptor{Region: poolRegion, Length: uint32(b.Len()), Offset: uint32(offset)}
	}
	return len(slots)
}

// slotsFor counts a packet's segments that hold data, and reports whether all
// of them are in the shared pool.
func (r *ring) slotsFor(b mbuf.Buf) (count int, shared bool) {
	for ; !b.IsZero(); b = b.Next() {
		if len(b.Bytes()) == 0 {
			continue
		}
		if _, shared := r.describe(b, 0); !shared {
			return 0, false
		}
		count++
	}
	return count, true
}

func (r *ring) lend(b mbuf.Buf, count int) {
	for ; count > 0; b = b.Next() {
		if d, _ := r.describe(b, len(b.Bytes())); d.Length > 0 {
			if count--; count > 0 {
				d.Flags = wire.Next
			}
			r.slot(r.next).Descriptor = d
			r.next++
		}
	}
}

// takeBack frees the packets that the server has read.
func (r *ring) takeBack(cache *mbuf.Cache) {
	// A server that moves its index backwards only delays this.
	outstanding := len(r.slots) - int(r.limit-r.next)
	for n := int(r.next-r.lentFrom) - outstanding; n > 0; {
		first := r.place(r.lentFrom)
		read := r.lent[first:min(first+n, len(r.lent))]
		cache.Free(read...)
		clear(read)
		r.lentFrom += uint16(len(read))
		n -= len(read)
	}
}

func (tx *sender) copyIntoPool(q *ethdev.Queue, b mbuf.Buf) (mbuf.Buf, bool) {
	if q.Cache().Pool() == tx.pool {
		return q.Cache().Copy(b)
	}
	if tx.staging == nil {
		tx.staging = tx.pool.NewCache()
	}
	return tx.staging.Copy(b)
}

func (tx *sender) Release(*ethdev.Queue) {
	if tx.staging != nil {
		tx.staging.Close()
		tx.staging = nil
	}
}
