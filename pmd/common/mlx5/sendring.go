package mlx5

import (
	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const segmentsPerBlock = prm.BlockSize / prm.SegmentSize

// Blocks returns the room that a request of so many segments takes.
func Blocks(segments int) int { return (segments + segmentsPerBlock - 1) / segmentsPerBlock }

// SendRing is the send side of an SQ or a queue pair. To send, check Free, fill
// in the segments from 1 on, Post, and after the last request of a burst, Ring.
type SendRing struct {
	ring       []byte
	head, tail uint16 // blocks posted and completed
	last       *prm.CtrlSeg
	number     uint32
	record     *prm.BE32
	uar        *UAR
}

// NewSendRing returns the ring of the queue with that number. Its blocks are a
// power of two, and 32768 at most.
func NewSendRing(ring []byte, record *prm.BE32, uar *UAR, number uint32) SendRing {
	return SendRing{ring: ring, record: record, uar: uar, number: number}
}

// Size returns the number of blocks.
func (r *SendRing) Size() int { return len(r.ring) / prm.BlockSize }

// Free returns the number of blocks that are not in use.
func (r *SendRing) Free() int { return r.Size() - int(r.head-r.tail) }

// Head returns the counter of the next request, which its completion will have.
func (r *SendRing) Head() uint16 { return r.head }

func (r *SendRing) offset(block uint16, bytes int) int {
	return (int(block)*prm.BlockSize + bytes) & (len(r.ring) - 1)
}

// Segment returns segment i of the next request, with whatever it last held.
func (r *SendRing) Segment(i int) []byte {
	return r.ring[r.offset(r.head, i*prm.SegmentSize):][:prm.SegmentSize]
}

// Data returns segment i of the next request as a pointer to data.
func (r *SendRing) Data(i int) *prm.DataSeg { return prm.View[prm.DataSeg](r.Segment(i)) }

// Copy puts p at a byte offset in the next request, wrapping at the ring's end.
func (r *SendRing) Copy(offset int, p []byte) {
	if n := copy(r.ring[r.offset(r.head, offset):], p); n < len(p) {
		copy(r.ring, p[n:])
	}
}

// Post ends a request of so many segments, the control segment included, and
// returns its counter. flags are prm.Ctrl bits.
func (r *SendRing) Post(op prm.WQEOpcode, opmod uint8, segments int, flags uint8, immediate uint32) uint16 {
	counter := r.head
	r.last = prm.View[prm.CtrlSeg](r.Segment(0))
	r.last.Set(op, opmod, counter, r.number, segments, flags, immediate)
	r.head += uint16(Blocks(segments))
	return counter
}

// RequestCompletion asks for a completion of the last request posted since Ring.
func (r *SendRing) RequestCompletion() {
	r.last.Flags = r.last.Flags&^prm.CtrlFirstErrorOnly | prm.CtrlCompletion
}

// Ring hands the adapter the requests posted since the last call, if any.
func (r *SendRing) Ring() {
	if r.last == nil {
		return
	}
	barrier.ToDevice()
	r.record.Publish(uint32(r.head))
	r.uar.Ring(prm.UARSendDoorbell, uint64(r.last.OpmodIndexOpcode.Get())<<32|uint64(r.last.QPNSegments.Get()))
	r.last = nil
}

// Submit is Post, RequestCompletion and Ring for a burst's only request, in less time.
func (r *SendRing) Submit(op prm.WQEOpcode, segments int) {
	ctrl := prm.View[prm.CtrlSeg](r.ring[r.offset(r.head, 0):])
	first, second := uint32(r.head)<<8|uint32(op), r.number<<8|uint32(segments)
	*ctrl = prm.CtrlSeg{Flags: prm.CtrlCompletion}
	ctrl.OpmodIndexOpcode.Set(first)
	ctrl.QPNSegments.Set(second)
	r.head += uint16(Blocks(segments))
	barrier.ToDevice()
	r.record.Publish(uint32(r.head))
	r.uar.Ring(prm.UARSendDoorbell, uint64(first)<<32|uint64(second))
}

// Complete frees the request with a completion's counter, and all before it. It
// reports false, and frees nothing, if no such request is outstanding.
func (r *SendRing) Complete(counter uint16) bool {
	if counter-r.tail >= r.head-r.tail {
		return false
	}
	ctrl := prm.View[prm.CtrlSeg](r.ring[r.offset(counter, 0):])
	blocks := uint16(Blocks(ctrl.Segments()))
	if ctrl.Index() != counter || blocks == 0 || blocks > r.head-counter {
		return false
	}
	r.tail = counter + blocks
	return true
}

// Reset empties the ring, whose queue must be in the reset state.
func (r *SendRing) Reset() {
	r.head, r.tail, r.last = 0, 0, nil
	r.record.Publish(0)
}

// umrHeader is the segments of a UMR before its list: control, UMR and key context.
const umrHeader = 8

// UMRSegments returns the length of a UMR with so many entries and bytes of BSF.
// It must not exceed prm.MaxSegments.
func UMRSegments(entries, bsfBytes int) int {
	return umrHeader + roundUp(entries, 4) + bsfBytes/prm.SegmentSize
}

// PostUMR posts a request that gives an indirect key new entries, their total
// length and, unless it is nil, a BSF of whole blocks. The key keeps its address,
// access and ordering. The first request to use it needs prm.CtrlSmallFence.
func (r *SendRing) PostUMR(key uint32, entries []Entry, bsf []byte, flags uint8) uint16 {
	var length uint64
	padded := roundUp(len(entries), 4)
	for i := range padded {
		var e Entry
		if i < len(entries) {
			e = entries[i]
		}
		r.Data(umrHeader+i).Set(uint32(e.Len), e.Key, e.Addr)
		length += e.Len
	}
	r.Copy((umrHeader+padded)*prm.SegmentSize, bsf)

	// Each of these lies within one block, so neither wraps.
	umr := prm.View[prm.UMRSeg](r.ring[r.offset(r.head, prm.SegmentSize):])
	*umr = prm.UMRSeg{Flags: prm.UMRInline}
	umr.KLMOctowords.Set(uint16(padded))
	umr.BSFOctowords.Set(uint16(len(bsf) / prm.SegmentSize))
	umr.Mask.Set(prm.UMRMaskLen)
	mkc := r.ring[r.offset(r.head, prm.BlockSize):][:prm.BlockSize]
	clear(mkc)
	prm.MkcLen.Set(mkc, length)
	return r.Post(prm.WQEUMR, 0, UMRSegments(len(entries), len(bsf)), flags, key)
}
