package xsk

import (
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
)

// Desc is struct xdp_desc: one piece of a packet.
type Desc = unix.XDPDesc

// Continued, in Desc.Options, says that the packet has another piece.
const Continued = unix.XDP_PKT_CONTD

// offsetShift is XSK_UNALIGNED_BUF_OFFSET_SHIFT.
const offsetShift = 48

// Split returns the address that was put in the fill ring, and how far behind
// it the received bytes start.
func Split(addr uint64) (chunk, offset int) {
	return int(addr & (1<<offsetShift - 1)), int(addr >> offsetShift)
}

// Ring is our side of a ring shared with the kernel. We are either its producer
// or its consumer, on one goroutine. Indices run freely and wrap at 2^32.
type Ring[T Desc | uint64] struct {
	slots                     []T
	producer, consumer, flags *uint32
	mapping                   []byte
}

// At returns the slot with that index.
func (r *Ring[T]) At(index uint32) *T { return &r.slots[index&uint32(len(r.slots)-1)] }

// Produced returns the index after the last slot that the kernel has filled.
func (r *Ring[T]) Produced() uint32 { return barrier.LoadAcquire32(r.producer) }

// Consume hands back the slots before index.
func (r *Ring[T]) Consume(index uint32) { barrier.StoreRelease32(r.consumer, index) }

// Consumed returns the index of the first slot that the kernel has not handed back.
func (r *Ring[T]) Consumed() uint32 { return barrier.LoadAcquire32(r.consumer) }

// Produce gives the kernel the slots before index.
func (r *Ring[T]) Produce(index uint32) { barrier.StoreRelease32(r.producer, index) }

// NeedsWakeup reports whether the kernel waits for a system call before it
// looks at a fill or transmit ring again.
func (r *Ring[T]) NeedsWakeup() bool {
	return barrier.LoadAcquire32(r.flags)&unix.XDP_RING_NEED_WAKEUP != 0
}

func (r *Ring[T]) unmap() error {
	mapping := r.mapping
	*r = Ring[T]{}
	if mapping == nil {
		return nil
	}
	return unix.Munmap(mapping)
}
