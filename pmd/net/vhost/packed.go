package vhost

import (
	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
)

// Where the second word of a packed descriptor has its fields, after the length.
const packedIDShift, packedFlagsShift = 32, 48

// lapFlags say whose a packed descriptor is, and on which lap.
const lapFlags = virtio.DescAvail | virtio.DescUsed

func (r *ring) at(position uint16) *descriptor { return &r.descs[position&^virtio.PackedWrap] }

// acquire pairs with the guest's store of the flags: the chain is written.
func (d *descriptor) acquire() uint64 { return virtio.LE64(barrier.LoadAcquire64(&d.rest)) }

// release returns a packed descriptor to the guest, in one store.
func (d *descriptor) release(flags uint16, id, written uint32) {
	barrier.StoreRelease64(&d.rest, virtio.LE64(uint64(flags)<<packedFlagsShift|uint64(id)<<packedIDShift|uint64(written)))
}

// availFlags returns the lapFlags of a descriptor that is offered at a position.
func availFlags(position uint16) uint16 {
	if position&virtio.PackedWrap != 0 {
		return virtio.DescAvail
	}
	return virtio.DescUsed
}

// usedFlags returns the flags of a descriptor that is returned at a position.
func (r *ring) usedFlags(position uint16) uint16 {
	if position&virtio.PackedWrap != 0 {
		return lapFlags | r.direction()
	}
	return r.direction()
}

func (r *ring) packedAvailable(position uint16) bool {
	return uint16(r.at(position).acquire()>>packedFlagsShift)&lapFlags == availFlags(position)
}

func (r *ring) gatherPacked(buffers []buffer) int {
	descs := r.descs[r.next&^virtio.PackedWrap:]
	descs = descs[:min(len(buffers), len(descs))]
	if r.writes {
		bulk.PrefetchWrite(shm.AddrOf(&descs[0]), len(descs)*virtio.DescLen)
	} else {
		bulk.Prefetch(shm.AddrOf(&descs[0]), len(descs)*virtio.DescLen)
	}
	return readPacked(buffers, descs, &r.recent, availFlags(r.next)|r.direction())
}

// readPacked is a function of its own so that its variables stay in registers.
//
//go:noinline
func readPacked(buffers []buffer, descs []descriptor, w *window, flags uint16) int {
	buffers = buffers[:len(descs)]
	for i := range descs {
		rest := descs[i].acquire()
		addr, inside := w.locate(virtio.LE64(descs[i].addr), uint32(rest))
		if !inside || uint16(rest>>packedFlagsShift)&(lapFlags|layoutFlags) != flags {
			return i
		}
		buffers[i] = buffer{addr, uint32(rest), uint32(uint16(rest >> packedIDShift))}
	}
	return len(descs)
}

func (r *ring) completePacked(buffers []buffer) {
	if last := len(buffers) - 1; !r.writes && r.features.Has(virtio.InOrder) {
		r.releaseRun(r.next, r.next+uint16(last), buffers[last].id, 0) // section 2.8.8
		return
	}
	descs, flags := r.descs[r.next&^virtio.PackedWrap:][:len(buffers)], r.usedFlags(r.next)
	for i := range buffers {
		descs[i].release(flags, buffers[i].id, buffers[i].len)
	}
}

// releaseRun returns descriptors that one used descriptor stands for. The guest
// reads only the first; the last is marked for recoverPosition.
func (r *ring) releaseRun(first, last uint16, id, written uint32) {
	if last != first {
		r.at(last).release(r.usedFlags(last), id, written)
	}
	r.at(first).release(r.usedFlags(first), id, written)
}

func (r *ring) packedWantsCall(moved int) bool {
	flags := load16(&r.packed.Driver.Flags)
	if flags != virtio.EventAtDesc || !r.features.Has(virtio.EventIndex) || moved >= len(r.descs) {
		return flags != virtio.EventDisable
	}
	event := load16(&r.packed.Driver.OffsetWrap)
	offset, now := event&^virtio.PackedWrap, r.next&^virtio.PackedWrap
	if (event^r.next)&virtio.PackedWrap != 0 {
		offset -= uint16(len(r.descs))
	}
	return virtio.NeedEvent(offset, now, now-uint16(moved))
}

// recoverPosition reads off a packed ring where its device stopped. The guest
// may be refilling it, so it looks until it sees the same twice.
func (r *ring) recoverPosition() uint16 {
	const looks = 8
	position := r.scanPosition()
	for range looks {
		before := position
		if position = r.scanPosition(); position == before {
			break
		}
	}
	return position
}

// scanPosition returns the position after the newest used descriptor, or in a
// ring that has none, that of the oldest. DescAvail is a descriptor's wrap
// counter whether used or not, and the first descriptor is of the newer lap. A
// new ring, all zero, reads as used up to its start.
func (r *ring) scanPosition() uint16 {
	var first, oldest, newest uint16
	anyUsed := false
	for i := range r.descs {
		flags, position := uint16(r.descs[i].acquire()>>packedFlagsShift)&lapFlags, uint16(i)
		if flags&virtio.DescAvail != 0 {
			position |= virtio.PackedWrap
		}
		if i == 0 {
			first, oldest = position, position
		}
		older := (position^first)&virtio.PackedWrap != 0
		if older && oldest == first {
			oldest = position
		}
		haveNewer := anyUsed && (newest^first)&virtio.PackedWrap == 0
		if flags != availFlags(position) && (!older || !haveNewer) {
			newest, anyUsed = position, true
		}
	}
	if anyUsed {
		return r.after(newest, 1)
	}
	return oldest
}
