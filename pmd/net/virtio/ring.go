package virtio

import (
	"fmt"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	headerLen = vnet.MergeableLen
	// slotDone marks a slot that the device may not name: its chain has been
	// used, or it is not the first of one.
	slotDone = 1 << 15
)

// ring is the driver's side of a virtqueue of either layout. One goroutine at a
// time uses it.
//
// Slots are handed out in ring order, and a chain's id is its first slot. That
// is what VIRTIO_F_IN_ORDER asks for, and it leaves a split ring's available
// entries the same on every lap. A device that sends out of order only delays the
// reuse of slots; for one that receives out of order, see shuffle.go.
type ring struct {
	_ cpu.CacheLinePad
	kit.Slots
	published uint16 // the position up to which the device has been shown descriptors
	// offered counts the chains of a split ring. used counts those too, or the
	// descriptors of a packed ring.
	offered, used uint16
	usedLimit     uint16 // split: the device's index, as last read
	mask          uint16
	// unannounced is how many of the newest descriptors the device may yet want a kick for.
	unannounced int

	isPacked, inOrder bool
	platform          bool // VIRTIO_F_ORDER_PLATFORM: the device is not another CPU
	eventIndex        bool // VIRTIO_F_EVENT_IDX, on a split ring
	virtual           bool // the device takes virtual addresses, not IOVAs
	// relisted says that the available ring no longer holds 0, 1, 2 and so on.
	relisted bool

	split  virtio.Split
	packed virtio.Packed
	// state is how many descriptors follow a held slot in its chain, with slotDone.
	state []uint16
	// ids is nil until the ring is shuffled. Then it has the id for each position.
	ids []uint16
	// loose has a shuffled ring's buffers in ring order, during one call.
	loose [chunk]mbuf.Buf
	// private is a cache of the session's own pool, if it has one.
	private *mbuf.Cache

	index   int
	areas   [3]uint64 // descriptors, driver and device, as the device sees them
	scratch []byte    // shared memory for headers or commands
	// scratchAddr is where the device sees scratch.
	scratchAddr uint64
	kick        func()
	session     *session
	_           cpu.CacheLinePad
}

// availFlags are the flags that make a packed descriptor available at a position.
func (r *ring) availFlags(position uint16) uint16 {
	if position&(r.mask+1) == 0 {
		return virtio.DescAvail
	}
	return virtio.DescUsed
}

const wrapFlags = virtio.DescAvail | virtio.DescUsed

// usedFlags are the wrapFlags of a packed descriptor that was used at a position.
func (r *ring) usedFlags(position uint16) uint16 { return r.availFlags(position) ^ virtio.DescUsed }

// holdBack is what to flip in the next packed descriptor's flags. The first of
// a batch stays unavailable until publish, and so hides the rest.
func (r *ring) holdBack() uint16 {
	if r.Next == r.published {
		return virtio.DescAvail
	}
	return 0
}

func address(b mbuf.Buf, virtual bool) uint64 {
	if virtual {
		return uint64(b.Addr())
	}
	return b.IOVA()
}

// offer gives each buffer, with the header in front of it, one descriptor. They
// must be in r.Bufs already, from r.Next on and short of the ring's end.
func (r *ring) offer(n int, flags uint16) {
	slot := int(r.Next & r.mask)
	bufs := r.Bufs[slot:][:n]
	if r.isPacked {
		flags |= r.availFlags(r.Next)
		describePacked(r.packed.Desc[slot:], bufs, uint16(slot), flags^r.holdBack(), flags, r.virtual)
	} else {
		describeSplit(r.split.Desc[slot:], bufs, flags, r.virtual)
		r.list(uint16(slot), n)
	}
	r.Next += uint16(n)
}

//go:noinline
func describeSplit(descs []virtio.SplitDesc, bufs []mbuf.Buf, flags uint16, virtual bool) {
	descs = descs[:len(bufs)]
	for i, b := range bufs {
		d := &descs[i]
		d.Addr, d.Len, d.Flags = virtio.LE64(address(b, virtual)-headerLen), virtio.LE32(uint32(b.Len()+headerLen)), virtio.LE16(flags)
	}
}

//go:noinline
func describePacked(descs []virtio.PackedDesc, bufs []mbuf.Buf, id, flags, laterFlags uint16, virtual bool) {
	descs = descs[:len(bufs)]
	for i, b := range bufs {
		d := &descs[i]
		d.Addr, d.Len = virtio.LE64(address(b, virtual)-headerLen), virtio.LE32(uint32(b.Len()+headerLen))
		d.ID, d.Flags = virtio.LE16(id), virtio.LE16(flags)
		id, flags = id+1, laterFlags
	}
}

// list enters n consecutive ids in a split ring's available ring. It stores only
// what differs, so the device keeps its copy of those cache lines.
func (r *ring) list(id uint16, n int) {
	if r.relisted = r.relisted || id != r.offered&r.mask; !r.relisted {
		r.offered += uint16(n)
		return
	}
	for n > 0 {
		slot, count := r.Run(r.offered, n)
		entries := r.split.AvailRing[slot:][:count]
		for i := range entries {
			if entries[i] != virtio.LE16(id) {
				entries[i] = virtio.LE16(id)
			}
			id++
		}
		r.offered, n = r.offered+uint16(count), n-count
	}
}

// piece is one descriptor of a chain.
type piece struct {
	addr   uint64
	length uint32
	flags  uint16
}

// offerChain gives the device one chain, and keeps b until that is used.
func (r *ring) offerChain(b mbuf.Buf, pieces []piece) {
	id := r.Next & r.mask
	for i, p := range pieces {
		if i < len(pieces)-1 {
			p.flags |= virtio.DescNext
		}
		slot, addr, length := r.Next&r.mask, virtio.LE64(p.addr), virtio.LE32(p.length)
		if r.isPacked {
			flags := p.flags | (r.availFlags(r.Next) ^ r.holdBack())
			r.packed.Desc[slot] = virtio.PackedDesc{Addr: addr, Len: length, ID: virtio.LE16(id), Flags: virtio.LE16(flags)}
		} else {
			r.split.Desc[slot] = virtio.SplitDesc{Addr: addr, Len: length, Flags: virtio.LE16(p.flags), Next: virtio.LE16((slot + 1) & r.mask)}
		}
		r.state[r.Push(mbuf.Buf{})] = slotDone
	}
	r.Bufs[id], r.state[id] = b, uint16(len(pieces)-1)
	if !r.isPacked {
		r.list(id, 1)
	}
}

// prefetchDescriptors asks for the cache lines of the next n slots, to write them.
func (r *ring) prefetchDescriptors(n int) {
	slot, count := r.Run(r.Next, n)
	if r.isPacked {
		bulk.PrefetchWrite(shm.AddrOf(&r.packed.Desc[slot]), count*virtio.DescLen)
	} else {
		bulk.PrefetchWrite(shm.AddrOf(&r.split.Desc[slot]), count*virtio.DescLen)
	}
}

// publish shows the device what has been offered, with one store. It reports
// whether there was anything.
func (r *ring) publish() bool {
	if r.published == r.Next {
		return false
	}
	if r.isPacked {
		first := &r.packed.Desc[r.published&r.mask].Flags
		kit.Publish16(first, *first^virtio.LE16(virtio.DescAvail), r.platform)
	} else {
		kit.Publish16(r.split.AvailIndex, virtio.LE16(r.offered), r.platform)
	}
	r.unannounced = min(r.unannounced+int(r.Next-r.published), r.Size())
	r.published = r.Next
	return true
}

// finished returns how many used entries wait, of a packed ring at most limit
// and none past its end. Their contents may be read afterwards. A split ring's
// index is read only if the last reading has fewer than limit left.
func (r *ring) finished(limit int) (n int, err error) {
	if r.isPacked {
		slot, count := r.Run(r.used, min(limit, int(r.published-r.used)))
		descs, want := r.packed.Desc[slot:][:count], virtio.LE16(r.usedFlags(r.used))
		for n < len(descs) && barrier.LoadAcquire16(&descs[n].Flags)&virtio.LE16(wrapFlags) == want {
			n++
		}
	} else if n = int(r.usedLimit - r.used); n < limit {
		if n = int(virtio.LE16(barrier.LoadAcquire16(r.split.UsedIndex)) - r.used); n > int(r.offered-r.used) {
			return 0, fmt.Errorf("the device claims to have used %d buffers of ring %d, but held %d", n, r.index, r.offered-r.used)
		}
		r.usedLimit = r.used + uint16(n)
	}
	if r.platform && n > 0 {
		barrier.FromDevice()
	}
	return n, nil
}

// entry returns the used entry at a slot, unchecked.
func (r *ring) entry(slot int) (id, length uint32) {
	if r.isPacked {
		d := &r.packed.Desc[slot]
		return uint32(virtio.LE16(d.ID)), virtio.LE32(d.Len)
	}
	e := &r.split.UsedRing[slot]
	return virtio.LE32(e.ID), virtio.LE32(e.Len)
}

// peek returns the next used entry, which must be finished, once its id is known
// to be that of a chain which the device holds.
func (r *ring) peek() (id uint16, length uint32, err error) {
	named, length := r.entry(r.Slot(r.used))
	id = uint16(named)
	inRange := r.ids != nil || (id-r.Tail)&r.mask < r.published-r.Tail
	if named > uint32(r.mask) || !inRange || r.state[id]&slotDone != 0 {
		return 0, 0, fmt.Errorf("the device used buffer %d of ring %d, which it does not hold", named, r.index)
	}
	return id, length, nil
}

// doneSlots counts the slots, from the tail on, that the device is done with.
func (r *ring) doneSlots() (n int) {
	for state, tail, held := r.state, int(r.Tail), r.Held(); n < held && state[(tail+n)&(len(state)-1)]&slotDone != 0; {
		n++
	}
	return n
}

// retire makes n slots at the tail free, and gives their packets to free.
func (r *ring) retire(n int, free func(...mbuf.Buf)) {
	for n > 0 {
		slot, count := r.Run(r.Tail, n)
		free(r.Bufs[slot:][:count]...)
		clear(r.state[slot:][:count])
		r.Tail, n = r.Tail+uint16(count), n-count
	}
}

// release frees what the ring holds. Its session must have ended.
func (r *ring) release() error {
	if r.ids != nil {
		for id, b := range r.Bufs {
			if r.state[id]&slotDone == 0 {
				mbuf.Free(b)
			}
		}
	} else {
		r.retire(r.Held(), mbuf.Free)
	}
	if r.private != nil {
		r.private.Close()
	}
	return r.session.release()
}
