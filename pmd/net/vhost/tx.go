package vhost

import (
	"encoding/binary"
	"errors"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/device/fallback"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
	"github.com/gopmd/gopmd/pmd/kit"
)

// These drop a packet, and the burst goes on.
var (
	errNeverFits = errors.New("the frame is larger than the guest's buffers")
	errMalformed = errors.New("the packet's offloads do not fit it")
	errNoBuffer  = errors.New("the pool has no buffer to finish the packet in")
)

// sender puts frames in a ring on which the guest receives.
type sender struct {
	gate

	burst kit.Outgoing
	frame [1]mbuf.Buf // cut from a large packet, and kept here so that a fault does not lose it
	moves [chunk]bulk.Move
}

func (tx *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	if len(bufs) == 0 {
		return 0
	}
	r := tx.enter()
	if r == nil {
		q.Refuse(ethdev.TxLinkDown)
		return 0
	}
	tx.burst.Begin()
	err := shm.ErrFault
	shm.Guard(func() {
		cause := tx.send(q, r, bufs)
		r.publish()
		err = cause
	})
	if err != nil && !errors.Is(err, errStalled) {
		tx.freeFrame(q)
		q.Refuse(ethdev.TxLinkDown)
		r.fail(err)
	}
	tx.leave()
	q.Cache().Free(tx.burst.Copied(bufs)...)
	return tx.burst.Taken
}

func (tx *sender) send(q *ethdev.Queue, r *ring, bufs []mbuf.Buf) error {
	for reach := chunk; tx.burst.Taken < len(bufs); {
		if available, err := r.available(r.next); !available {
			return err
		}
		if rest := bufs[tx.burst.Taken:]; tx.copyRun(r, rest[:min(len(rest), reach)]) {
			reach = chunk
			continue
		}
		reach = 1 // the next is likely to be as odd

		switch err := tx.sendPacket(q, r, &bufs[tx.burst.Taken]); {
		case err == nil:
			tx.burst.Taken++
		case errors.Is(err, errNeverFits):
			tx.burst.Discard(q, ethdev.TxTooLong, bufs)
		case errors.Is(err, errMalformed):
			tx.burst.Discard(q, ethdev.TxMalformed, bufs)
		case errors.Is(err, errNoBuffer):
			tx.burst.Discard(q, ethdev.TxNoBuffer, bufs)
		default:
			return err
		}
	}
	return nil
}

// copyRun sends packets of one segment that need no offload and each fit one
// descriptor, and reports whether there was any.
func (tx *sender) copyRun(r *ring, bufs []mbuf.Buf) bool {
	buffers := r.gather(len(bufs))
	n := planSend(tx.moves[:], bufs, buffers, r.headerLen)
	if n == 0 {
		return false
	}
	bulk.CopyOut(tx.moves[:n])
	writePlainHeaders(buffers[:n], r.headerLen)
	r.complete(buffers[:n])
	tx.burst.Taken += n
	return true
}

// planSend lists copies into the guest's buffers, up to the first packet that is not simple.
func planSend(moves []bulk.Move, bufs []mbuf.Buf, buffers []buffer, headerLen uint32) int {
	moves, bufs = moves[:len(buffers)], bufs[:len(buffers)]
	for i, b := range bufs {
		to, length := &buffers[i], uint32(b.Len())
		if length+headerLen > to.len || b.Chained() || b.Offloads() != 0 {
			return i
		}
		moves[i] = bulk.Move{Dst: to.addr + uintptr(headerLen), Src: b.Addr(), Len: uintptr(length)}
		to.len = length + headerLen
	}
	return len(bufs)
}

// writePlainHeaders says that each buffer is a whole frame without offloads. A
// header often has a cache line to itself and says so already; it is left alone then.
//
//go:noinline
func writePlainHeaders(buffers []buffer, headerLen uint32) {
	// The last four bytes, which end with num_buffers if there is one.
	tailAt, tail := uintptr(headerLen-4), uint32(0)
	if headerLen == vnet.MergeableLen {
		tail = 1 << 16
	}
	for i := range buffers {
		start, end := shm.Bytes(buffers[i].addr, 8), shm.Bytes(buffers[i].addr+tailAt, 4)
		if binary.LittleEndian.Uint64(start) != 0 || binary.LittleEndian.Uint32(end) != tail {
			binary.LittleEndian.PutUint64(start, 0)
			binary.LittleEndian.PutUint32(end, tail)
		}
	}
}

// sendPacket sends any one packet, doing in software what this guest has not
// agreed to do, or has too few buffers for. That may replace *b.
func (tx *sender) sendPacket(q *ethdev.Queue, r *ring, b *mbuf.Buf) error {
	var header vnet.Header
	if !header.Encode(*b) {
		return errMalformed
	}
	if needs, _ := header.Needs(); r.features.Has(needs) {
		if err := r.copyFrame(header, *b); !header.Large() || !errors.Is(err, errNeverFits) {
			return err
		}
	}
	var ok bool
	if *b, ok = q.Cache().MakeWritable(*b); !ok {
		return errNoBuffer
	}
	if header.Large() {
		return tx.sendCut(q, r, b)
	}
	if !packet.FinishChecksum(*b) {
		return errMalformed
	}
	return r.copyFrame(vnet.Header{}, *b)
}

// sendCut sends a large packet as frames. If the ring fills, *b is what is left.
func (tx *sender) sendCut(q *ethdev.Queue, r *ring, b *mbuf.Buf) (err error) {
	if _, ok := fallback.Cut(q.Cache(), b, packet.SegmentCount(*b), 1, tx.frame[:], func(frame []mbuf.Buf) int {
		err = tx.sendPacket(q, r, &frame[0])
		if tx.freeFrame(q); err != nil {
			return 0
		}
		return 1
	}); !ok {
		return errNoBuffer
	}
	return err
}

func (tx *sender) freeFrame(q *ethdev.Queue) {
	q.Cache().Free(tx.frame[0])
	tx.frame[0] = mbuf.Buf{}
}

// copyFrame writes a frame to as many of the guest's buffers as it needs and may have.
func (r *ring) copyFrame(header vnet.Header, b mbuf.Buf) error {
	total := uint64(r.headerLen) + uint64(b.Len())
	if err := r.reserve(total); err != nil {
		return err
	}
	var raw [vnet.MergeableLen]byte
	copy(raw[:], header[:])
	vnet.SetNumBuffers(raw[:], uint16(len(r.chains)))
	to := cursor(r.spans)
	to.write(raw[:r.headerLen])
	for segment := b; !segment.IsZero(); segment = segment.Next() {
		to.write(segment.Bytes())
	}
	r.completeChains(total)
	return nil
}

// reserve walks chains until they hold so many bytes.
func (r *ring) reserve(total uint64) error {
	r.forget()
	position, places := r.next, 0
	for room := uint64(0); room < total; {
		if places >= len(r.descs) || places > 0 && !r.features.Has(virtio.NetMergeable) {
			return errNeverFits
		}
		c, err := r.walk(position)
		if err != nil {
			return err
		} else if c == nil {
			return errStalled
		}
		position, places, room = r.after(position, c.places), places+c.places, room+c.size
	}
	return nil
}

// write copies data, for which there is room.
func (c *cursor) write(data []byte) {
	for len(data) > 0 {
		data = data[copy(c.next(len(data)), data):]
	}
}
