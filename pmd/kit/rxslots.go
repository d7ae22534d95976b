package kit

import (
	"fmt"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// RxSlots keeps a receive ring full, for a device that uses its slots in order. Each
// slot takes one frame, which the device may scatter over Stride buffers.
type RxSlots struct {
	// Bufs has Stride buffers for each slot. With a Stride of 1 only the held slots
	// count; otherwise a zero Buf marks each buffer that has left.
	Slots
	Stride   int
	pool     *mbuf.Pool
	port     uint16
	describe func(at int, fresh []mbuf.Buf)
}

// StrideFor returns how many of a pool's buffers hold the longest frame of an MTU,
// rounded up to a power of two.
func StrideFor(pool *mbuf.Pool, mtu int) int {
	stride := 1
	for stride*pool.DataRoom() < mtu+ethdev.FrameOverhead {
		stride *= 2
	}
	return stride
}

// NewRxSlots returns an empty ring of so many buffers of the port's pool. describe
// points descriptors, from number at on, at a run of fresh buffers.
func NewRxSlots(setup ethdev.Setup, buffers, stride int, describe func(at int, fresh []mbuf.Buf)) RxSlots {
	return RxSlots{Slots{Bufs: make([]mbuf.Buf, buffers), size: buffers / stride}, stride, setup.Pool, setup.Port, describe}
}

// Prime fills the ring while the port opens. The caller then publishes Next.
func (r *RxSlots) Prime() error {
	cache := r.pool.NewCache()
	defer cache.Close()
	if !r.fill(cache) {
		return fmt.Errorf("the pool lacks %d buffers to fill a ring: use a larger pool or fewer descriptors", len(r.Bufs))
	}
	return nil
}

// Refill fills the free slots, and counts a shortage. The caller then publishes Next.
func (r *RxSlots) Refill(q *ethdev.Queue) {
	if !r.fill(q.Cache()) {
		q.Count(ethdev.RxNoBuffer, 1)
	}
}

func (r *RxSlots) fill(cache *mbuf.Cache) (enough bool) {
	for enough = true; enough && r.Room() > 0; {
		if r.Stride > 1 {
			enough = r.fillScattered(cache)
			continue
		}
		at, count := r.Run(r.Next, r.Room())
		run := r.Bufs[at:][:count]
		n := cache.AllocPackets(run, r.port, 0)
		r.describe(at, run[:n])
		r.Next, enough = r.Next+uint16(n), n == count
	}
	return enough
}

// fillScattered fills one slot, which keeps the buffers that its last frame did not reach.
func (r *RxSlots) fillScattered(cache *mbuf.Cache) bool {
	at := r.Slot(r.Next) * r.Stride
	bufs, gone := r.Bufs[at:][:r.Stride], 0
	for gone < len(bufs) && bufs[gone].IsZero() {
		gone++
	}
	if n := cache.AllocPackets(bufs[:gone], r.port, 0); n < gone {
		cache.Free(bufs[:n]...)
		clear(bufs[:n])
		return false
	}
	r.describe(at, bufs[:gone])
	r.Next++
	return true
}

// Capacity returns the longest frame that a slot holds.
func (r *RxSlots) Capacity() int { return r.Stride * r.pool.DataRoom() }

// Take returns the frame in the oldest held slot, chained if it fills more than one
// buffer. The length is the device's word: if it is 0, or over the MTU or Capacity,
// Take counts the loss and returns a zero Buf.
func (r *RxSlots) Take(q *ethdev.Queue, length uint32) mbuf.Buf {
	bufs, room := r.Bufs[r.Slot(r.Tail)*r.Stride:][:r.Stride], r.pool.DataRoom()
	head := bufs[0]
	r.Tail, bufs[0] = r.Tail+1, mbuf.Buf{}
	if length-1 >= uint32(min(q.MaxFrame(), r.Capacity())) {
		reason := ethdev.RxTooLong
		if length == 0 {
			reason = ethdev.RxError
		}
		q.Count(reason, 1)
		q.Cache().Free(head)
		return mbuf.Buf{}
	}
	head.SetLen(min(int(length), room))
	for i, left := 1, int(length)-room; left > 0; i, left = i+1, left-room {
		bufs[i].SetLen(min(left, room))
		head.Chain(bufs[i])
		bufs[i] = mbuf.Buf{}
	}
	return head
}

// Empty frees the buffers of a ring that the device has let go of, and starts again
// at position 0.
func (r *RxSlots) Empty() {
	if r.Stride > 1 {
		mbuf.Free(r.Bufs...)
	} else {
		r.Retire(r.Held(), mbuf.Free)
	}
	clear(r.Bufs)
	r.Next, r.Tail = 0, 0
}
