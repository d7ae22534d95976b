package mlx5rdma

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/rdma"
)

const (
	// inlineHeader is the byte count before inline data.
	inlineHeader = 4
	// atomicSegments is the length of the longest atomic.
	atomicSegments = 5
)

var opcodes = [...]prm.WQEOpcode{
	rdma.OpSend: prm.WQESend, rdma.OpSendImm: prm.WQESendImm, rdma.OpWrite: prm.WQERDMAWrite, rdma.OpWriteImm: prm.WQERDMAWriteImm,
	rdma.OpRead: prm.WQERDMARead, rdma.OpFetchAdd: prm.WQEFetchAdd, rdma.OpCompareSwap: prm.WQECompareSwap,
	rdma.OpMaskedFetchAdd: prm.WQEMaskedFetchAdd, rdma.OpMaskedCompareSwap: prm.WQEMaskedCompareSwap,
}

var ctrlFlags = func() (table [8]uint8) {
	for i := range table {
		flags := rdma.Flags(i)
		if flags&rdma.Unsignaled == 0 {
			table[i] |= prm.CtrlCompletion
		}
		if flags&rdma.Fence != 0 {
			table[i] |= prm.CtrlFence
		}
		if flags&rdma.Solicited != 0 {
			table[i] |= prm.CtrlSolicited
		}
	}
	return table
}()

func inlineSegments(bytes int) int {
	return (inlineHeader + bytes + prm.SegmentSize - 1) / prm.SegmentSize
}

// byteCount codes a length that is not 0. That code is for 2 GiB, the most.
func byteCount(length uint32) uint32 { return min(length, 1<<31) &^ (1 << 31) }

func (q *qp) PostSend(requests []rdma.Send) error {
	ring := &q.Send
	for i := range requests {
		r := &requests[i]
		n, opmod, immediate := 1, uint8(0), uint32(0)
		if r.Op >= rdma.OpWrite {
			remote := prm.View[prm.RemoteSeg](ring.Segment(n))
			*remote = prm.RemoteSeg{}
			remote.Addr.Set(r.Remote.Addr)
			remote.Key.Set(r.Remote.Key)
			n++
		}
		switch {
		case r.Op >= rdma.OpFetchAdd:
			n, opmod = q.putOperands(r)
		case r.Op == rdma.OpSendImm || r.Op == rdma.OpWriteImm:
			immediate = r.Imm
		}
		if len(r.Inline) > 0 {
			binary.BigEndian.PutUint32(ring.Segment(n), prm.InlineData|uint32(len(r.Inline)))
			ring.Copy(n*prm.SegmentSize+inlineHeader, r.Inline)
			n += inlineSegments(len(r.Inline))
		}
		for _, sge := range r.SGEs {
			if sge.Len > 0 {
				ring.Data(n).Set(byteCount(sge.Len), sge.Key, sge.Addr)
				n++
			}
		}
		counter := ring.Post(opcodes[r.Op], opmod, n, ctrlFlags[r.Flags&7], immediate)
		q.ordinals[int(counter)&(len(q.ordinals)-1)] = q.posted
		q.posted++
	}
	ring.Ring()
	return nil
}

// putOperands fills in an atomic's own segments, and returns the index of the next.
func (q *qp) putOperands(r *rdma.Send) (next int, opmod uint8) {
	next = headerSegments
	put := func(first, second uint64) {
		operands := prm.View[prm.AtomicSeg](q.Send.Segment(next))
		operands.SwapOrAdd.Set(first)
		operands.Compare.Set(second)
		next++
	}
	switch a := &r.Atomic; r.Op {
	case rdma.OpFetchAdd:
		put(a.Add, 0)
		return next, 0
	case rdma.OpCompareSwap:
		put(a.Swap, a.Compare)
		return next, 0
	case rdma.OpMaskedFetchAdd:
		put(a.Add, a.NoCarryMask)
	default:
		put(a.Swap, a.Compare)
		put(a.SwapMask, a.CompareMask)
	}
	return next, prm.OpmodMasked64
}

func (q *qp) PostReceive(requests []rdma.Receive) {
	for i := range requests {
		list := q.scatter[:0]
		for _, sge := range requests[i].SGEs {
			if sge.Len > 0 {
				list = append(list, mlx5.Entry{Key: sge.Key, Addr: sge.Addr, Len: uint64(byteCount(sge.Len))})
			}
		}
		q.Receive.Post(list...)
	}
	q.Receive.Ring()
}
