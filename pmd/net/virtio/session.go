package virtio

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

// headerStride is the scratch memory of each transmit slot.
const headerStride = 16

// session is one life of a device, from negotiation to reset, with rings of its
// own. A queue that is still on an old session so never disturbs a new one.
type session struct {
	features virtio.Features
	rings    []*ring // all of them, by index
	rx, tx   []*ring
	control  *ring // nil if there is none
	block    *kit.Rings
	// The data of pool, from base on, is all that the device is known to reach.
	// It is the port's pool, or the session's own; see private.go.
	pool         *mbuf.Pool
	base, extent uintptr
	ownsPool     bool

	ctx  context.Context // ends when the device is to be stopped
	fail context.CancelCauseFunc
	// ended is set once the device has stopped, and its buffers can be freed.
	ended   atomic.Bool
	holders atomic.Int32 // of block: one for each ring that is not released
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

func newSession(ctx context.Context, memory *hugepage.Memory, p plan) (*session, error) {
	rings := 2*p.pairs + min(p.controlSize, 1)
	desc, driver, device := virtio.AreaLens(max(p.ringSize, p.controlSize), p.features.Has(virtio.RingPacked))
	block, err := kit.NewRings(memory, rings, p.shared, desc, driver, device, max(p.ringSize*headerStride, maxCommandLen))
	if err != nil {
		return nil, err
	}
	s := &session{features: p.features, block: block}
	for i := range rings {
		index, size := i, p.ringSize
		if i == 2*p.pairs {
			index, size = p.controlRing, p.controlSize
		}
		r, err := s.newRing(i, index, size, p.shared)
		switch s.rings = append(s.rings, r); {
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

// newRing makes the device's ring of that index in the nth ring of the block.
func (s *session) newRing(nth, index, size int, virtual bool) (r *ring, err error) {
	var areas [4][]byte
	var addrs [4]uint64
	for i := range areas {
		if areas[i], addrs[i] = s.block.Area(nth, i); virtual {
			addrs[i] = uint64(shm.Addr(areas[i]))
		}
	}
	r = &ring{
		mask:       uint16(size - 1),
		isPacked:   s.features.Has(virtio.RingPacked),
		inOrder:    s.features.Has(virtio.InOrder),
		platform:   s.features.Has(virtio.OrderPlatform),
		eventIndex: s.features.Has(virtio.EventIndex),
		virtual:    virtual,
		Slots:      kit.NewSlots(size),
		state:      make([]uint16, size),
		index:      index,
		areas:      [3]uint64(addrs[:3]),
		scratch:    areas[3], scratchAddr: addrs[3],
		session: s,
	}
	if r.isPacked {
		r.packed, err = virtio.NewPacked(size, areas[0], areas[1], areas[2])
	} else {
		r.split, err = virtio.NewSplit(size, areas[0], areas[1], areas[2])
		for i := range r.split.AvailRing {
			r.split.AvailRing[i] = virtio.LE16(uint16(i))
		}
	}
	if err == nil {
		r.setInterrupts(false)
	}
	return r, err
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
