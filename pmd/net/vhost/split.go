package vhost

import (
	"errors"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
)

// Where the second word of a split descriptor has its fields, after the length.
const splitFlagsShift, splitNextShift = 32, 48

// layoutFlags are those that make a descriptor more than a buffer to read.
const layoutFlags = virtio.DescNext | virtio.DescWrite | virtio.DescIndirect

var errBadIndex = errors.New("the guest moved its available index by more than the ring holds")

// splitAvailable returns how many chains wait from an index on. The guest's
// cache line is read only if the last reading has fewer than wanted left.
func (r *ring) splitAvailable(at uint16, wanted int) (int, error) {
	if int(r.limit-at) < wanted {
		limit := load16(&r.split.Avail.Index) // pairs with the guest's store: its descriptors are written
		if waiting := limit - r.next; int(waiting) > len(r.descs) || waiting < r.limit-r.next {
			return 0, errBadIndex
		}
		r.limit = limit
	}
	return int(r.limit - at), nil
}

func (r *ring) gatherSplit(buffers []buffer, wanted int) int {
	_, _ = r.splitAvailable(r.next, wanted) // a bad index is met again once the good ones are used
	heads := r.split.AvailRing[int(r.next)&(len(r.descs)-1):]
	heads = heads[:min(int(r.limit-r.next), len(buffers), len(heads))]
	// Most drivers use descriptors in turn. Guessing so overlaps their cache
	// misses with that of the heads.
	bulk.Prefetch(shm.AddrOf(&heads[0]), 2*len(heads))
	bulk.Prefetch(shm.AddrOf(&r.descs[int(r.lastHead+1)&(len(r.descs)-1)]), len(heads)*virtio.DescLen)
	return readSplit(buffers, heads, r.descs, &r.recent, r.direction())
}

// readSplit is a function of its own so that its variables stay in registers.
//
//go:noinline
func readSplit(buffers []buffer, heads []uint16, descs []descriptor, w *window, direction uint16) int {
	buffers = buffers[:len(heads)]
	for i := range heads {
		id := uint(virtio.LE16(heads[i]))
		if id >= uint(len(descs)) {
			return i
		}
		rest := virtio.LE64(descs[id].rest)
		addr, inside := w.locate(virtio.LE64(descs[id].addr), uint32(rest))
		if !inside || uint16(rest>>splitFlagsShift)&layoutFlags != direction {
			return i
		}
		buffers[i] = buffer{addr, uint32(rest), uint32(id)}
	}
	return len(heads)
}

func (r *ring) completeSplit(buffers []buffer) {
	used := r.split.UsedRing[int(r.next)&(len(r.descs)-1):][:len(buffers)]
	for i := range buffers {
		setUsed(&used[i], buffers[i].id, buffers[i].len)
	}
	r.lastHead = uint16(buffers[len(buffers)-1].id)
}

// setUsed leaves alone an element that is right already, as it is lap after
// lap for a driver that keeps order. Its line then stays in both CPUs' caches.
func setUsed(used *virtio.UsedElem, id, written uint32) {
	if elem := (virtio.UsedElem{ID: virtio.LE32(id), Len: virtio.LE32(written)}); *used != elem {
		*used = elem
	}
}

func (r *ring) splitWantsCall(moved int) bool {
	if r.features.Has(virtio.EventIndex) {
		return moved > len(r.descs) || virtio.NeedEvent(load16(r.split.UsedEvent), r.next, r.next-uint16(moved))
	}
	return load16(&r.split.Avail.Flags)&virtio.SplitSuppress == 0
}
