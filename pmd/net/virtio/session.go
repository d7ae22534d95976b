package virtio

import (
	"context"
	"errors"
	"math/bits"
	"sync/atomic"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/mbuf"
)

const (
	// areaAlign keeps what each side writes off the other's cache lines, and off
	// the neighbours that CPUs fetch with them.
	areaAlign = 128
	// headerStride is the scratch memory of each transmit slot.
	headerStride = 16
)

// session is one life of a device, from negotiation to reset, with rings of its
// own. A queue that is still on an old session so never disturbs a new one.
type session struct {
	features virtio.Features
	rx, tx   []*ring
	control  *ring // nil if there is none
	block    *hugepage.Block
	// The data of pool, from base on, is all that the device is known to reach.
	// It is the port's pool, or the session's own; see private.go.
	pool         *mbuf.Pool
	base, extent uintptr
	ownsPool     bool

	ctx  context.Context // ends when the device is to be stopped
	fail context.CancelCauseFunc
	// ended is set once the device has stopped, and its buffers can be freed.
	ended     atomic.Bool
	noCarrier atomic.Bool
	holders   atomic.Int32 // of block: one for each ring that is not released
}

// plan is what was agreed with a device.
type plan struct {
	features        virtio.Features
	pairs, ringSize int
	// controlRing is the control ring's index and controlSize its size, if it has one.
	controlRing, controlSize int
	// shared says that the device is another process, which is sent the rings'
	// file and takes virtual addresses.
	shared bool
	// copies says that the device may not reach the port's pool.
	copies bool
}

// ringLayout returns where a ring's three areas and its scratch memory start, and end.
func ringLayout(size int, packed bool, scratch int) (offsets [5]int) {
	desc, driver, device := virtio.AreaLens(size, packed)
	for i, length := range []int{desc, driver, device, scratch} {
		offsets[i+1] = offsets[i] + (length+areaAlign-1)&^(areaAlign-1)
	}
	return offsets
}

func newSession(ctx context.Context, memory *hugepage.Memory, p plan) (*session, error) {
	packed := p.features.Has(virtio.RingPacked)
	data, control := ringLayout(p.ringSize, packed, p.ringSize*headerStride), ringLayout(p.controlSize, packed, maxCommandLen)
	// At a power of two, no ring crosses a hugepage, where physical addresses jump.
	stride, rings := 1<<bits.Len(uint(max(data[4], control[4])-1)), 2*p.pairs+min(p.controlSize, 1)
	block, err := memory.Alloc(rings*stride, hugepage.Options{Align: stride, Exclusive: p.shared})
	if err != nil {
		return nil, err
	}
	s := &session{features: p.features, block: block}
	for i := range rings {
		index, size, layout := i, p.ringSize, data
		if i == 2*p.pairs {
			index, size, layout = p.controlRing, p.controlSize, control
		}
		r, err := s.newRing(index, size, i*stride, layout, p.shared)
		switch {
		case err != nil:
			return nil, errors.Join(err, block.Free())
		case i == 2*p.pairs:
			s.control = r
		case i == virtio.NetRxRing(i/2):
			s.rx = append(s.rx, r)
		default:
			s.tx = append(s.tx, r)
		}
	}
	s.holders.Store(int32(rings))
	s.ctx, s.fail = context.WithCancelCause(ctx)
	return s, nil
}

func (s *session) newRing(index, size, start int, layout [5]int, virtual bool) (r *ring, err error) {
	area := func(i int) []byte { return s.block.Bytes()[start+layout[i] : start+layout[i+1]] }
	addr := func(i int) uint64 {
		if virtual {
			return uint64(s.block.Addr()) + uint64(start+layout[i])
		}
		return s.block.IOVA(start + layout[i])
	}
	r = &ring{
		mask:       uint16(size - 1),
		isPacked:   s.features.Has(virtio.RingPacked),
		inOrder:    s.features.Has(virtio.InOrder),
		platform:   s.features.Has(virtio.OrderPlatform),
		eventIndex: s.features.Has(virtio.EventIndex),
		virtual:    virtual,
		bufs:       make([]mbuf.Buf, size),
		state:      make([]uint16, size),
		index:      index,
		areas:      [3]uint64{addr(0), addr(1), addr(2)},
		scratch:    area(3), scratchAddr: addr(3),
		session: s,
	}
	if r.isPacked {
		r.packed, err = virtio.NewPacked(size, area(0), area(1), area(2))
	} else {
		r.split, err = virtio.NewSplit(size, area(0), area(1), area(2))
		for i := range r.split.AvailRing {
			r.split.AvailRing[i] = virtio.LE16(uint16(i))
		}
	}
	if err == nil {
		r.setInterrupts(false)
	}
	return r, err
}

// rings returns every ring, by index.
func (s *session) rings() (all []*ring) {
	for i := range s.rx {
		all = append(all, s.rx[i], s.tx[i])
	}
	if s.control != nil {
		all = append(all, s.control)
	}
	return all
}

func (s *session) release() error {
	if s.holders.Add(-1) > 0 {
		return nil
	}
	if s.ownsPool {
		return errors.Join(s.pool.Close(), s.block.Free())
	}
	return s.block.Free()
}

// inbox is how a queue learns of its ring in each new session.
type inbox struct {
	ring    *ring // the queue's own
	faulted bool  // the device broke ring, which waits for its session's end
	waiting atomic.Pointer[ring]
}

// deliver may be called by any goroutine, once the earlier session has ended.
func (in *inbox) deliver(r *ring) error {
	if unseen := in.waiting.Swap(r); unseen != nil {
		return unseen.release()
	}
	return nil
}

// current returns the queue's ring, or nil.
func (in *inbox) current() *ring {
	if in.ring == nil && in.waiting.Load() != nil {
		in.ring = in.waiting.Swap(nil)
	}
	return in.ring
}

// fault has the device stopped, for breaking the queue's ring.
func (in *inbox) fault(cause error) {
	in.faulted = true
	in.ring.session.fail(cause)
}

// leave gives up the queue's ring, whose session has ended.
func (in *inbox) leave() error {
	r := in.ring
	if in.ring, in.faulted = nil, false; r == nil {
		return nil
	}
	return r.release()
}
