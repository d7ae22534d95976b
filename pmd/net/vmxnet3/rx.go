package vmxnet3

import (
	"fmt"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	maxRxBuffers = 18  // of one frame, as Linux allows
	minRxBuffer  = 128 // VMXNET3_MIN_T0_BUF_SIZE
	refillBatch  = 32
)

// receiver is a receive queue (vmxnet3_rq_rx_complete). A frame starts in a buffer of the
// head ring, and goes on in those of the body ring. Each buffer gets a completion.
type receiver struct {
	_             cpu.CacheLinePad
	head, body    rxRing
	completions   completions
	wantsDoorbell *uint32 // its first byte is the device's request
	device        *device
	room          int // in a buffer

	partial kit.Partial
	parts   int // buffers in partial
	_       cpu.CacheLinePad
}

type rxRing struct {
	ring
	id    uint32 // in completions
	flags uint32 // of every descriptor
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	if r.device.Fault() != nil {
		return 0, 0
	}
	for n < len(bufs) {
		done := r.completions.ready(len(bufs) - n)
		if len(done) == 0 {
			break
		}
		if count, length := r.takeRun(bufs[n:], done, min(q.MaxFrame(), r.room)); count > 0 {
			n, bytes = n+count, bytes+length
			continue
		}
		b, err := r.takeOne(q, done[0])
		if err != nil {
			q.Count(ethdev.RxError, 1)
			r.device.fail(err)
			return n, bytes
		}
		if r.completions.next++; !b.IsZero() {
			bufs[n] = b
			n, bytes = n+1, bytes+b.Len()
		}
	}
	if r.head.free() >= refillBatch {
		r.refill(q, &r.head)
	}
	if r.body.free() >= refillBatch {
		r.refill(q, &r.body)
	}
	return n, bytes
}

// takeRun receives the leading frames that came whole, in order and without an error.
func (r *receiver) takeRun(out []mbuf.Buf, done []completion, longest int) (n, bytes int) {
	if r.parts > 0 {
		return 0, 0
	}
	slot, count := r.head.Run(r.head.Tail, min(len(done), r.head.Held()))
	held := r.head.Bufs[slot:][:count]
	n, bytes = plainFrames(held, done, uint32(slot)|rxFirst|rxLast|r.head.id<<rxRingShift, uint32(longest-packet.EthernetLen))
	copy(out, held[:n])
	r.head.Tail += uint16(n)
	r.completions.next += uint16(n)
	return n, bytes
}

// plainFrames is takeRun's loop. want is the index word of the first completion.
//
//go:noinline
func plainFrames(held []mbuf.Buf, done []completion, want, longestPayload uint32) (n, bytes int) {
	done = done[:len(held)]
	for i, b := range held {
		c := &done[i]
		index, length := le32(c.index), le32(c.length)&(lengthMask|rxFailed|rxStripped)
		if index&^(rxHashType|rxUnchecked) != want+uint32(i) || length-packet.EthernetLen > longestPayload {
			return i, bytes
		}
		b.SetLen(int(length))
		bytes += int(length)
		if index&rxHashType != 0 {
			b.SetRSSHash(le32(c.hash))
		}
		if index&rxUnchecked == 0 && checksumGood(le32(c.status)) {
			b.SetChecksum(mbuf.ChecksumGood)
		}
	}
	return len(held), bytes
}

// checksumGood follows vmxnet3_rx_csum, which never takes the device's word that a checksum is bad.
func checksumGood(status uint32) bool {
	return status&(rxTransportGood|rxFragment) == rxTransportGood && status&(rxTCP|rxUDP) != 0 && status&(rxIPGood|rxIPv6) != 0
}

// takeOne consumes the buffer of any one completion, and returns the frame that it ends, if any.
func (r *receiver) takeOne(q *ethdev.Queue, c completion) (mbuf.Buf, error) {
	index, word := le32(c.index), le32(c.length)
	from, length := &r.head, int(word&lengthMask)
	id, first, last, failed := index>>rxRingShift&rxRingMask, index&rxFirst != 0, index&rxLast != 0, word&rxFailed != 0
	if id == r.body.id {
		from = &r.body
	}
	skipped, held := from.before(index & indexMask)
	if !held || id != from.id || length > r.room {
		return mbuf.Buf{}, fmt.Errorf("the device reported %d bytes in slot %d of receive ring %d, where it has no such buffer", length, index&indexMask, id)
	}
	from.Retire(skipped, q.Cache().Free) // the device may pass over buffers
	b := from.Bufs[from.Slot(from.Tail)]
	from.Tail++

	if r.parts > 0 && first || r.parts == maxRxBuffers { // the frame so far has no end
		q.Count(ethdev.RxError, 1)
		r.partial.Discard()
		r.parts = 0
	}
	if b.SetLen(length); r.parts == 0 && (!first || last && length == 0) {
		// A completion without data only gives a buffer back.
		if q.Cache().Free(b); last && (failed || length > 0) {
			q.Count(ethdev.RxError, 1)
		}
		return mbuf.Buf{}, nil
	}
	r.partial.Add(b)
	if r.parts++; !last {
		return mbuf.Buf{}, nil
	}
	r.parts = 0
	return r.partial.Finish(q, func(frame mbuf.Buf) bool {
		if index&rxHashType != 0 {
			frame.SetRSSHash(le32(c.hash))
		}
		if index&rxUnchecked == 0 && checksumGood(le32(c.status)) {
			frame.SetChecksum(mbuf.ChecksumGood)
		}
		if word&rxStripped != 0 {
			frame.SetVLAN(mbuf.VLAN{TPID: customerTPID, TCI: uint16(word >> tagShift)})
		}
		return !failed
	}), nil
}

func (r *receiver) refill(q *ethdev.Queue, ring *rxRing) {
	before := ring.Next
	if !ring.fill(q.Cache(), r.device.setup.Port) {
		q.Count(ethdev.RxNoBuffer, 1)
	}
	// A doorbell is an exit from the virtual machine, so the device says whether it needs one.
	if ring.Next != before && uint8(le32(barrier.LoadAcquire32(r.wantsDoorbell))) != 0 {
		ring.notify()
	}
}

// fill gives the device a buffer for each free slot, and reports whether the pool had enough.
func (r *rxRing) fill(cache *mbuf.Cache, port uint16) (enough bool) {
	for enough = true; enough && r.free() > 0; {
		slot, count := r.Run(r.Next, r.free())
		n := cache.AllocPackets(r.Bufs[slot:][:count], port, 0)
		if n == 0 {
			return false
		}
		flags := le32(r.flags | generation(r.Next, r.Size(), rxGeneration))
		offer(r.descriptors[slot+1:], r.Bufs[slot+1:][:n-1], flags)
		r.descriptors[slot].address = le64(r.Bufs[slot].IOVA())
		kit.Publish32(&r.descriptors[slot].flags, flags)
		r.Next, enough = r.Next+uint16(n), n == count
	}
	return enough
}

//go:noinline
func offer(descriptors []descriptor, fresh []mbuf.Buf, flags uint32) {
	descriptors = descriptors[:len(fresh)]
	for i, b := range fresh {
		d := &descriptors[i]
		d.address, d.flags = le64(b.IOVA()), flags
	}
}
