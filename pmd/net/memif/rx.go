package memif

import (
	"errors"
	"sync/atomic"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

var errUnfinishedFrame = errors.New("the peer published a frame without its last descriptor")

type receiver struct {
	inbox
	port      uint16
	dataRoom  int
	connected eventfd.FD                  // wakes a sleeper when a ring is delivered
	address   *atomic.Pointer[packet.MAC] // the port's

	burst kit.Incoming
	moves [chunk]bulk.Move
}

func (rx *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	rx.current()
	for left := len(rx.others); rx.ring != nil; left-- {
		if len(rx.others) > 0 {
			rx.rotate()
		}
		if n, bytes = rx.poll(q, rx.ring, bufs); n > 0 || left == 0 {
			break
		}
	}
	return n, bytes
}

// poll receives from the ring in use.
func (rx *receiver) poll(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) (n, bytes int) {
	if r.next == r.limit && r.pacer.Waiting() && !r.session.ended.Load() {
		return 0, 0
	}
	if !r.session.loan.enter() {
		q.Count(ethdev.RxMissed, r.framesLeft())
		rx.retire()
		return 0, 0
	}
	// What the peer sent before it left is still delivered, up to one lap.
	ended, start := r.session.ended.Load(), r.next
	rx.burst.Begin()
	err := shm.ErrFault
	shm.Guard(func() { err = rx.receive(q, r, bufs) })
	r.session.loan.leave()
	r.pacer.Polled(rx.burst.Done, len(bufs))
	if err != nil {
		rx.burst.FreeHeld(q, bufs)
		q.Count(ethdev.RxError, 1)
		rx.fail(err)
	} else if ended {
		if r.afterEnd += int(r.next - start); r.next == start && r.next == r.limit || r.afterEnd > len(r.slots) {
			rx.retire()
		}
	}
	return rx.burst.Done, rx.burst.Bytes
}

func (rx *receiver) receive(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) error {
	if r.lent != nil {
		return rx.receiveInPlace(q, r, bufs)
	}
	n, err := r.usable(len(bufs))
	if err != nil || n == 0 && r.returned == r.next {
		return err
	}
	for r.next != r.limit && rx.burst.Done < len(bufs) && err == nil {
		before := r.next
		if r.session.ip || !rx.copyRun(q, r, bufs) {
			err = rx.copyFrame(q, r, bufs)
		}
		if r.next == before && err == nil {
			q.Count(ethdev.RxNoBuffer, 1) // the frame waits in the ring
			break
		}
	}
	// Each return costs the peer a cache miss, so it waits while the bursts are full.
	if rx.burst.Done == len(bufs) && int(r.next-r.returned) < len(r.slots)/8 {
		return err
	}
	if r.returned = r.next; r.bufferSize == 0 {
		r.publish(r.next)
	} else {
		r.offerOwnBuffers()
	}
	return err
}

// copyRun receives frames that each fill one slot and fit one buffer, and
// reports whether there was any.
func (rx *receiver) copyRun(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) bool {
	slots := r.run(min(int(r.limit-r.next), len(bufs)-rx.burst.Done, chunk))
	bulk.Prefetch(shm.AddrOf(&slots[0]), len(slots)*wire.DescriptorSize)
	fresh := rx.burst.Hold(q, bufs, len(slots), rx.port)
	n, bytes := planReceive(rx.moves[:], fresh, slots, r.regions, uint32(min(rx.dataRoom, q.MaxFrame())))
	bulk.CopyIn(rx.moves[:n])
	r.next += uint16(n)
	rx.burst.Keep(n, bytes)
	rx.burst.FreeHeld(q, bufs)
	return n > 0
}

// planReceive sizes bufs and lists their copies, up to the first slot that is not simple.
func planReceive(moves []bulk.Move, bufs []mbuf.Buf, slots []wire.Slot, regions []region, longest uint32) (n, bytes int) {
	moves, slots = moves[:len(bufs)], slots[:len(bufs)]
	for i, b := range bufs {
		d := slots[i].Descriptor
		src, inside := locate(regions, d)
		if !inside || d.Flags&wire.Next != 0 || d.Length > longest {
			return i, bytes
		}
		moves[i] = bulk.Move{Dst: shm.Addr(b.SetLen(int(d.Length))), Src: src, Len: uintptr(d.Length)}
		bytes += int(d.Length)
	}
	return len(bufs), bytes
}

// copyFrame receives or drops any one frame. Without buffers, it leaves it in the ring.
func (rx *receiver) copyFrame(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) error {
	if len(rx.burst.Hold(q, bufs, 1, rx.port)) == 0 {
		return nil
	}
	b, index, length, isIP := bufs[rx.burst.Done], r.next, uint64(0), false
	for more := true; more; index++ {
		if index == r.limit {
			return errUnfinishedFrame
		}
		d := r.slot(index).Descriptor
		src, inside := locate(r.regions, d)
		if !inside {
			return badDescriptor(d)
		}
		more = d.Flags&wire.Next != 0
		if r.session.ip && length == 0 && d.Length > 0 {
			var header [packet.EthernetLen]byte
			if isIP = makeUpHeader(&header, *rx.address.Load(), shm.Bytes(src, 1)[0]); !q.Cache().Write(b, header[:]) {
				rx.burst.FreeHeld(q, bufs)
				return nil
			}
			length = packet.EthernetLen
		}
		if length += uint64(d.Length); length <= uint64(q.MaxFrame()) && !q.Cache().Write(b, shm.Bytes(src, int(d.Length))) {
			rx.burst.FreeHeld(q, bufs)
			return nil
		}
	}
	for ; r.next != index; r.next++ {
		r.slot(r.next).Flags = 0 // DPDK 22.11, with a small bsize, reuses a slot without clearing Next
	}
	if r.session.ip && !isIP {
		q.Count(ethdev.RxError, 1)
		rx.burst.FreeHeld(q, bufs)
		return nil
	}
	rx.accept(q, bufs, length)
	return nil
}

// accept ends the frame in the one held buffer.
func (rx *receiver) accept(q *ethdev.Queue, bufs []mbuf.Buf, length uint64) {
	if length > uint64(q.MaxFrame()) {
		q.Count(ethdev.RxTooLong, 1)
		rx.burst.FreeHeld(q, bufs)
		return
	}
	rx.burst.Keep(1, int(length))
}

// offerOwnBuffers gives the server every slot that a copying client has read.
func (r *ring) offerOwnBuffers() {
	end := r.next + uint16(len(r.slots))
	slots, size, buffers, stride := r.slots, r.bufferSize, r.buffers, r.stride
	for index := r.offered; index != end; index++ {
		i := int(index) & (len(slots) - 1)
		slots[i].Descriptor = wire.Descriptor{Length: size, Offset: buffers + uint32(i)*stride}
	}
	r.offered = end
	r.publish(end)
}

func (rx *receiver) Arm(*ethdev.Queue) (fd int, ready bool) {
	r := rx.current()
	if r == nil {
		return int(rx.connected), false
	}
	ready = r.arm()
	for _, other := range rx.others {
		ready = other.arm() || ready
	}
	if !ready && r.starved() {
		return -1, false // the peer cannot send until we find buffers to offer
	}
	return r.wake, ready
}

func (r *ring) arm() (ready bool) {
	ready = true // also after a fault, which Receive will report
	shm.Guard(func() {
		barrier.StoreRelease16(&r.header.Flags, 0)
		barrier.Full() // either the peer's notify sees the flag, or we see its index
		n, err := r.usable(1)
		ready = n > 0 || err != nil || r.session.ended.Load()
	})
	return ready
}

func (rx *receiver) Disarm(*ethdev.Queue) {
	if rx.connected.Clear(); rx.ring != nil {
		rx.ring.disarm()
	}
	for _, other := range rx.others {
		other.disarm()
	}
}

func (r *ring) disarm() {
	shm.Guard(func() { barrier.StoreRelease16(&r.header.Flags, wire.MaskInterrupt) })
	r.interrupt.Clear()
}
