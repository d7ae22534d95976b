package vhost

import (
	"errors"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
)

const (
	// chunk is how many packets are copied in one go.
	chunk = 64
	// lookahead is how many waiting buffers have their cache misses overlapped,
	// however short the bursts that use them.
	lookahead = 32
)

// ring is the device's end of a virtqueue. Whoever is inside its gate uses it.
//
// Buffers go back in the order they came, within the burst that took them. So
// one position, next, is all its state, and the guest's memory shows it too.
type ring struct {
	_         cpu.CacheLinePad
	descs     []descriptor
	next      uint16 // a split ring's index, or a packed ring's position and wrap counter
	limit     uint16 // split: the available index, as last read
	lastHead  uint16 // split: the descriptor that complete returned last
	moved     int    // how far next has come since publish
	isPacked  bool
	writes    bool // the guest receives on it
	failed    bool
	disabled  bool // its frames are thrown away
	wasOdd    bool // the last frame was walked, as the next is likely to be
	ranDry    bool // packed: the last burst took all that there was
	headerLen uint32
	features  virtio.Features
	pacer     bulk.Pacer
	recent    window // the region that the last chain was in
	split     virtio.Split
	packed    virtio.Packed

	memory     vhostuser.Memory
	kick, call eventfd.FD
	report     func(error)

	ahead    []buffer // checked but not completed, from next on; part of gathered
	gathered [chunk]buffer

	// What walk has found of the frame in hand.
	chains []chain
	spans  []span
	_      cpu.CacheLinePad
}

// descriptor is either layout's, as two little-endian words that are each read once.
type descriptor struct{ addr, rest uint64 }

// window is a region of the guest's memory.
type window struct {
	guest, size uint64
	host        uintptr
}

// locate returns where n bytes of the guest are mapped, if the window has them all.
func (w window) locate(guest uint64, n uint32) (uintptr, bool) {
	offset := guest - w.guest
	return w.host + uintptr(offset), offset < w.size && offset+uint64(n) <= w.size
}

// buffer is a chain of one descriptor, within one region.
type buffer struct {
	addr uintptr
	len  uint32 // its size; for complete, how much was written
	id   uint32
}

func newRing(c vhostuser.Ring) (*ring, error) {
	r := &ring{
		descs: shm.View[descriptor](c.Desc, 0, c.Size), next: c.Base,
		isPacked: c.Features.Has(virtio.RingPacked), writes: c.Index == virtio.NetRxRing(c.Index/2),
		headerLen: vnet.MergeableLen, features: c.Features, disabled: c.Disabled,
		memory: c.Memory, kick: c.Kick, call: c.Call, report: c.Fail,
		chains: make([]chain, 0, chunk), spans: make([]span, 0, chunk),
	}
	if c.Features&(virtio.Version1|virtio.NetMergeable) == 0 {
		r.headerLen = vnet.Len
	}
	var err error
	switch {
	case cpu.IsBigEndian && !c.Features.Has(virtio.Version1):
		err = errors.New("legacy virtio is not supported on a big-endian host: use a virtio 1 driver")
	case shm.Addr(c.Desc)%virtio.DescLen != 0:
		err = errors.New("its descriptors are misaligned")
	case r.isPacked:
		r.packed, err = virtio.NewPacked(c.Size, c.Desc, c.Driver, c.Device)
	default:
		r.split, err = virtio.NewSplit(c.Size, c.Desc, c.Driver, c.Device)
	}
	if err != nil {
		return nil, err
	}
	if !shm.Guard(func() { err = r.resume(c.First) }) {
		err = shm.ErrFault
	}
	return r, err
}

// resume finds where the ring was left, which a front end cannot know if the
// back end before this one crashed.
func (r *ring) resume(first bool) error {
	switch {
	case !r.isPacked:
		r.next = virtio.LE16(barrier.LoadAcquire16(&r.split.Used.Index))
		r.limit = r.next
	case first:
		r.next = r.recoverPosition()
	case int(r.next&^virtio.PackedWrap) >= len(r.descs):
		return errors.New("its base is beyond its last descriptor")
	}
	r.wantKicks(false)
	if r.call >= 0 {
		r.call.SignalShared() // one may have been lost with the descriptor or back end before
	}
	return nil
}

// fail stops the port over something that the guest did to this ring.
func (r *ring) fail(cause error) {
	r.failed = true
	r.report(cause)
}

// direction returns the DescWrite flag that every descriptor must have.
func (r *ring) direction() uint16 {
	if r.writes {
		return virtio.DescWrite
	}
	return 0
}

// available reports whether the guest has offered a chain at a position.
func (r *ring) available(at uint16) (bool, error) {
	if at == r.next && len(r.ahead) > 0 {
		return true, nil
	}
	if r.isPacked {
		return r.packedAvailable(at), nil
	}
	n, err := r.splitAvailable(at, 1)
	return n > 0, err
}

// exhausted reports whether every chain that was seen has been used.
func (r *ring) exhausted() bool {
	if r.isPacked {
		return r.ranDry
	}
	return r.next == r.limit
}

// gather returns up to n simple buffers from next on, for n up to chunk.
// Whatever is odd or wrong ends them, and is left to walk. A chain must be
// available.
func (r *ring) gather(n int) []buffer {
	if len(r.ahead) < n {
		r.readAhead(n)
	}
	return r.ahead[:min(n, len(r.ahead))]
}

// readAhead reads n descriptors afresh, and those of the next short bursts if
// the guest has offered them already.
func (r *ring) readAhead(n int) {
	buffers := r.gathered[:max(n, lookahead)]
	if r.wasOdd {
		buffers = buffers[:n]
	}
	if r.isPacked {
		r.ahead = buffers[:r.gatherPacked(buffers)]
	} else {
		r.ahead = buffers[:r.gatherSplit(buffers, n)]
	}
	if len(r.ahead) > n {
		r.prefetchAhead()
	}
}

// prefetchAhead asks for each header and the start of each frame, which drivers
// often put on two cache lines. There must be no more than lookahead.
func (r *ring) prefetchAhead() {
	var headers, frames [lookahead]uintptr
	n := len(r.ahead)
	for i := range headers[:n] {
		addr := r.ahead[i].addr
		headers[i], frames[i] = addr, addr+uintptr(r.headerLen)
	}
	bulk.PrefetchEach(headers[:n])
	if r.writes {
		bulk.PrefetchWriteEach(frames[:n])
	} else {
		bulk.PrefetchEach(frames[:n])
	}
}

// complete returns a prefix, not empty, of what gather found to the guest.
func (r *ring) complete(buffers []buffer) {
	if r.isPacked {
		r.completePacked(buffers)
	} else {
		r.completeSplit(buffers)
	}
	r.advance(len(buffers))
	r.ahead, r.wasOdd = r.ahead[len(buffers):], false
}

func (r *ring) advance(n int) {
	r.next = r.after(r.next, n)
	r.moved += n
}

// after returns the position n places on, for n up to the ring's size.
func (r *ring) after(at uint16, n int) uint16 {
	if r.isPacked && int(at&^virtio.PackedWrap)+n >= len(r.descs) {
		n += virtio.PackedWrap - len(r.descs)
	}
	return at + uint16(n)
}

// publish ends a burst, and interrupts the guest if it wants that.
func (r *ring) publish() {
	moved := r.moved
	if moved == 0 {
		return
	}
	r.moved = 0
	if !r.isPacked {
		barrier.StoreRelease16(r.split.UsedIndex, virtio.LE16(r.next))
	}
	if r.call < 0 {
		return
	}
	barrier.Full() // either the guest sees the buffers, or we see its request
	if r.isPacked && r.packedWantsCall(moved) || !r.isPacked && r.splitWantsCall(moved) {
		r.call.SignalShared()
	}
}

// wantKicks asks the guest to signal new buffers, or not to.
func (r *ring) wantKicks(want bool) {
	switch {
	case r.isPacked:
		barrier.StoreRelease16(&r.packed.Device.Flags, choose(want, virtio.EventEnable, virtio.EventDisable))
	case r.features.Has(virtio.EventIndex):
		barrier.StoreRelease16(r.split.AvailEvent, choose(want, r.next, r.next-1))
	default:
		barrier.StoreRelease16(&r.split.Used.Flags, choose(want, 0, virtio.SplitSuppress))
	}
}

// choose returns one of two values as a little-endian field.
func choose(first bool, a, b uint16) uint16 {
	if first {
		return virtio.LE16(a)
	}
	return virtio.LE16(b)
}

func load16(field *uint16) uint16 { return virtio.LE16(barrier.LoadAcquire16(field)) }
