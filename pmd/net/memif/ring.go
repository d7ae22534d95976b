package memif

import (
	"errors"
	"fmt"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

// chunk is how many packets are copied in one go.
const chunk = 64

// ring is our end of a ring in shared memory. One queue's goroutine uses it.
//
// Whatever the role and direction, we may use the slots from next up to the
// peer's index plus lead, and pass them on by moving our own index.
type ring struct {
	_         cpu.CacheLinePad
	slots     []wire.Slot
	regions   []region
	own, peer *uint16
	lead      uint16 // the ring's size for a sending client, who starts with every slot
	next      uint16
	limit     uint16 // as last read from the peer
	header    *wire.Header
	interrupt eventfd.FD
	session   *session
	// wake is what the ring's queue sleeps on: interrupt, or an epoll set of several.
	wake     int
	siblings []*ring // the queue's further rings, until it has taken them

	// A copying client's own buffers; see plan.
	bufferSize, buffers, stride uint32
	cursor                      uint32
	// A zero-copy client's buffers that the server may be using, by slot.
	lent     []mbuf.Buf
	lentFrom uint16 // sending: the oldest slot not taken back
	offered  uint16 // receiving client: its own index

	returned uint16 // receiving by copy: next, as last published
	pacer    bulk.Pacer

	afterEnd int // slots received since the session ended
	_        cpu.CacheLinePad
}

// newRing checks where a ring lies, but does not touch it.
func newRing(s *session, memory []byte, offset uint32, size int, server bool, interrupt eventfd.FD) (*ring, error) {
	header := shm.View[wire.Header](memory, uint64(offset), 1)
	slots := shm.View[wire.Slot](memory, uint64(offset)+wire.HeaderSize, size)
	if header == nil || slots == nil {
		return nil, fmt.Errorf("a ring of %d slots at offset %d is misaligned or outside its region", size, offset)
	}
	r := &ring{session: s, header: &header[0], slots: slots, interrupt: interrupt, wake: int(interrupt)}
	r.own, r.peer = &r.header.Head, &r.header.Tail
	if server {
		r.own, r.peer = r.peer, r.own
	}
	return r, nil
}

func (r *ring) place(index uint16) int { return int(index) & (len(r.slots) - 1) }

func (r *ring) slot(index uint16) *wire.Slot { return &r.slots[r.place(index)] }

// run returns up to n slots from next on, stopping at the ring's end.
func (r *ring) run(n int) []wire.Slot {
	slots := r.slots[r.place(r.next):]
	return slots[:min(n, len(slots))]
}

var errBadIndex = errors.New("the peer moved its ring index by more than the ring holds")

// usable returns how many slots are ours. The peer's cache line is read only if
// the last reading has fewer than wanted left.
func (r *ring) usable(wanted int) (int, error) {
	if n := int(r.limit - r.next); n >= wanted {
		return n, nil
	}
	// Pairs with the peer's publish: its descriptors and data are written, and
	// its reads of the slots that it returns are over.
	r.limit = barrier.LoadAcquire16(r.peer) + r.lead
	if n := int(r.limit - r.next); n <= len(r.slots) {
		return n, nil
	}
	return 0, errBadIndex
}

// publish passes on the slots before index. It pairs with the peer's usable.
func (r *ring) publish(index uint16) { barrier.StoreRelease16(r.own, index) }

// framesLeft counts the frames that wait in a receiving ring.
func (r *ring) framesLeft() (frames int) {
	shm.Guard(func() {
		n, _ := r.usable(len(r.slots)) // a bad index stands for no frames
		for i := range uint16(n) {
			if r.slot(r.next+i).Flags&wire.Next == 0 {
				frames++
			}
		}
	})
	return frames
}

// locate returns the address of a descriptor's buffer, if all of it is shared memory.
func locate(regions []region, d wire.Descriptor) (uintptr, bool) {
	if int(d.Region) >= len(regions) {
		return 0, false
	}
	r := &regions[d.Region]
	return r.addr + uintptr(d.Offset), uint64(d.Offset)+uint64(d.Length) <= r.size
}

func badDescriptor(d wire.Descriptor) error {
	return fmt.Errorf("the peer gave a bad descriptor: %d bytes at offset %d of region %d", d.Length, d.Offset, d.Region)
}

func (r *ring) freeLent() {
	mbuf.Free(r.lent...)
	r.lent = nil
}
