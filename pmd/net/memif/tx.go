package memif

import (
	"errors"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

// These end a frame's copy without ending the connection.
var (
	errRingFull  = errors.New("no slot is free")
	errNeverFits = errors.New("the frame is larger than the ring")
)

type sender struct {
	inbox
	pool    *mbuf.Pool
	staging *mbuf.Cache // of pool, for a zero-copy client's copies of other pools' packets

	burst kit.Outgoing
	moves [chunk]bulk.Move
}

func (tx *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	r := tx.current()
	for ; r != nil && r.session.ended.Load(); r = tx.current() {
		tx.retire()
	}
	if r == nil {
		q.Refuse(ethdev.TxLinkDown)
		return 0
	}
	if len(bufs) == 0 && r.lent == nil {
		return 0
	}
	if !r.session.loan.enter() {
		q.Refuse(ethdev.TxLinkDown)
		return 0
	}
	tx.burst.Begin()
	err := shm.ErrFault
	shm.Guard(func() { err = tx.send(q, r, bufs) })
	r.session.loan.leave()
	q.Cache().Free(tx.burst.Copied(bufs)...)
	if err != nil {
		q.Refuse(ethdev.TxLinkDown)
		tx.fail(err)
	}
	return tx.burst.Taken
}

func (tx *sender) send(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) (err error) {
	start := r.next
	if r.lent != nil {
		err = tx.sendInPlace(q, r, bufs)
	} else {
		err = tx.sendCopies(q, r, bufs)
	}
	if r.next != start {
		r.publish(r.next)
		// No fence parts this load from that store; a sleeping receiver looks again instead.
		if barrier.LoadAcquire16(&r.header.Flags)&wire.MaskInterrupt == 0 {
			r.signal()
		}
		if r.lent == nil {
			r.warm(int(r.next - start))
		}
	}
	return err
}

func (tx *sender) sendCopies(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) error {
	if _, err := r.usable(len(bufs)); err != nil {
		return err
	}
	for tx.burst.Taken < len(bufs) && r.next != r.limit {
		skip := 0
		if r.session.ip {
			if skip = packet.EthernetLen; !carriesIP(bufs[tx.burst.Taken]) {
				tx.burst.Discard(q, ethdev.TxMalformed, bufs)
				continue
			}
		} else if tx.copyRun(r, bufs[tx.burst.Taken:]) {
			continue
		}
		switch err := r.copyFrame(bufs[tx.burst.Taken], skip); {
		case err == nil:
			tx.burst.Taken++
		case errors.Is(err, errRingFull):
			return nil
		case errors.Is(err, errNeverFits):
			tx.burst.Discard(q, ethdev.TxTooLong, bufs)
		default:
			return err
		}
	}
	return nil
}

// warm asks for the cache lines that the next burst will write if it has n
// packets too, and for the descriptors of the one after.
func (r *ring) warm(n int) {
	free := int(r.limit - r.next)
	slots := r.run(min(free, n, chunk))
	if len(slots) == 0 {
		return
	}
	if r.bufferSize != 0 {
		bulk.PrefetchWrite(r.regions[0].addr+uintptr(r.cursorAt(r.next, r.cursor)), len(slots)*cacheLine)
	} else {
		var addrs [chunk]uintptr
		for i := range slots {
			addr, inside := locate(r.regions, slots[i].Descriptor)
			if !inside {
				return
			}
			addrs[i] = addr
		}
		bulk.PrefetchWriteEach(addrs[:len(slots)])
	}
	if free >= 2*len(slots) {
		bulk.PrefetchWrite(shm.AddrOf(r.slot(r.next+uint16(len(slots)))), len(slots)*wire.DescriptorSize)
	}
}

// copyRun sends packets of one segment that each fit one slot, and reports
// whether there was any.
func (tx *sender) copyRun(r *ring, bufs []mbuf.Buf) bool {
	slots := r.run(min(int(r.limit-r.next), len(bufs), chunk))
	bulk.PrefetchWrite(shm.AddrOf(&slots[0]), len(slots)*wire.DescriptorSize)
	var n int
	if r.bufferSize == 0 {
		n = planServerSend(tx.moves[:], bufs[:len(slots)], slots, r.regions)
	} else {
		n, r.cursor = planClientSend(tx.moves[:], bufs[:len(slots)], slots, r.regions[0].addr, r.cursorAt(r.next, r.cursor), int(r.bufferSize))
	}
	bulk.CopyOut(tx.moves[:n])
	r.next += uint16(n)
	tx.burst.Taken += n
	return n > 0
}

// planServerSend lists copies into the buffers that the client offered.
func planServerSend(moves []bulk.Move, bufs []mbuf.Buf, slots []wire.Slot, regions []region) int {
	moves, slots = moves[:len(bufs)], slots[:len(bufs)]
	for i, b := range bufs {
		d, length := slots[i].Descriptor, uint32(b.Len())
		dst, inside := locate(regions, d)
		if !inside || length > d.Length || b.Chained() {
			return i
		}
		moves[i] = bulk.Move{Dst: dst, Src: b.Addr(), Len: uintptr(length)}
		slots[i].Flags, slots[i].Length = 0, length
	}
	return len(bufs)
}

// planClientSend lists copies into the client's own area, from cursor on, and
// returns where that leaves the cursor.
func planClientSend(moves []bulk.Move, bufs []mbuf.Buf, slots []wire.Slot, base uintptr, cursor uint32, longest int) (int, uint32) {
	moves, slots = moves[:len(bufs)], slots[:len(bufs)]
	for i, b := range bufs {
		length := b.Len()
		if length > longest || b.Chained() {
			return i, cursor
		}
		moves[i] = bulk.Move{Dst: base + uintptr(cursor), Src: b.Addr(), Len: uintptr(length)}
		slots[i].Descriptor = wire.Descriptor{Length: uint32(length), Offset: cursor}
		cursor += wholeLines(uint32(length))
	}
	return len(bufs), cursor
}

// cursorAt returns where a copying client puts the data of a slot, given where
// that of the one before ended. Each lap starts afresh in the other area; see plan.
func (r *ring) cursorAt(index uint16, cursor uint32) uint32 {
	if r.place(index) != 0 {
		return cursor
	}
	return r.buffers + uint32(int(index)&len(r.slots))*r.stride
}

// copyFrame sends any one packet, but for its first skip bytes. It writes no
// descriptor until it knows that the packet fits, as that would spoil the client's offer.
func (r *ring) copyFrame(b mbuf.Buf, skip int) error {
	free, err := r.usable(len(r.slots))
	if err != nil {
		return err
	}
	count := 0
	for room := uint64(skip); room < uint64(b.Len()); count++ {
		if count == len(r.slots) {
			return errNeverFits
		}
		if count == free {
			return errRingFull
		}
		if r.bufferSize != 0 {
			room += uint64(r.bufferSize)
		} else {
			room += uint64(r.slot(r.next + uint16(count)).Length)
		}
	}
	index := r.next
	for sent := skip; sent < b.Len(); index++ {
		d := r.slot(index).Descriptor
		if r.bufferSize != 0 {
			d = wire.Descriptor{Length: r.bufferSize, Offset: r.cursorAt(index, r.cursor)}
		}
		dst, inside := locate(r.regions, d)
		if !inside || int(index-r.next) == count { // the latter: the offer has shrunk since
			return badDescriptor(d)
		}
		n := b.CopyTo(shm.Bytes(dst, int(min(d.Length, uint32(b.Len())))), sent)
		d.Flags, d.Length, r.cursor = 0, uint32(n), d.Offset+wholeLines(uint32(n))
		if sent += n; sent < b.Len() {
			d.Flags = wire.Next
		}
		r.slot(index).Descriptor = d
	}
	r.next = index
	return nil
}
