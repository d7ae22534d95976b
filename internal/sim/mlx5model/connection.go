package mlx5model

import (
	"encoding/binary"
	"slices"

	"github.com/gopmd/gopmd/internal/sim/roce"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

// connection is a queue pair's rings and keys, as roce.Queues. A request's index
// is its opcode above its counter.
type connection struct {
	m         *Model
	q         *qp
	transport *roce.QP
}

var transportOps = map[prm.WQEOpcode]roce.Op{
	prm.WQESend: roce.Send, prm.WQESendImm: roce.Send, prm.WQERDMAWrite: roce.Write, prm.WQERDMAWriteImm: roce.Write,
	prm.WQERDMARead: roce.Read, prm.WQECompareSwap: roce.CompareSwap, prm.WQEFetchAdd: roce.FetchAdd,
	prm.WQEMaskedCompareSwap: roce.MaskedCompareSwap, prm.WQEMaskedFetchAdd: roce.MaskedFetchAdd, prm.WQENop: roce.Local,
}

var syndromes = []prm.CQESyndrome{
	roce.LocalLength: prm.SyndromeLocalLength, roce.LocalOperation: prm.SyndromeLocalOperation,
	roce.LocalProtection: prm.SyndromeLocalProtection, roce.Flushed: prm.SyndromeFlushed,
	roce.BadResponse: prm.SyndromeBadResponse, roce.RemoteInvalid: prm.SyndromeRemoteInvalid,
	roce.RemoteAccess: prm.SyndromeRemoteAccess, roce.RemoteOperation: prm.SyndromeRemoteOperation,
	roce.RetriesExceeded: prm.SyndromeRetryExceeded, roce.RNRRetriesExceeded: prm.SyndromeRNRExceeded,
}

func (c *connection) NextRequest() (w roce.Request, ok bool) {
	q := c.q.send
	if q == nil {
		return w, false
	}
	if q.rings != q.uar.rings {
		q.rings, q.producer = q.uar.rings, uint16(c.m.readRecord(&q.record, prm.RecordSend))
	}
	if q.consumer == q.producer {
		return w, false
	}
	r := &q.request
	blocks, err := c.m.fetch(q, r)
	if err == nil {
		w, err = c.decode(r)
	}
	if err != nil {
		c.m.blame(q.owner, q.consumer, err)
		w = roce.Request{Status: roce.LocalOperation}
	}
	w.Index = uint32(r.ctrl.Opcode())<<16 | uint32(q.consumer)
	q.consumer += blocks
	return w, true
}

func (c *connection) decode(r *request) (w roce.Request, err error) {
	opcode, flags, rest := r.ctrl.Opcode(), r.ctrl.Flags, r.body
	op, known := transportOps[opcode]
	opmod, headers := uint8(0), 0
	switch op {
	case roce.Write, roce.Read:
		headers = 1
	case roce.CompareSwap, roce.FetchAdd:
		headers = 2
	case roce.MaskedFetchAdd:
		opmod, headers = prm.OpmodMasked64, 2
	case roce.MaskedCompareSwap:
		opmod, headers = prm.OpmodMasked64, 3
	}
	if !known || r.ctrl.Opmod() != opmod || len(rest) < headers*prm.SegmentSize {
		return w, fail(prm.SyndromeLocalOperation, "RoCE has no opcode %#x with opmod %#x and %d segments", uint8(opcode), r.ctrl.Opmod(), r.ctrl.Segments())
	}
	w = roce.Request{
		Op: op, Signaled: flags&prm.CtrlCompletion != 0, Fenced: flags&prm.CtrlFence != 0, Solicited: flags&prm.CtrlSolicited != 0,
		HasImmediate: opcode == prm.WQESendImm || opcode == prm.WQERDMAWriteImm, Immediate: r.ctrl.Immediate.Get(),
	}
	if headers > 0 {
		remote := prm.View[prm.RemoteSeg](rest)
		w.Remote = roce.Span{Addr: remote.Addr.Get(), Key: remote.Key.Get()}
	}
	if headers > 1 {
		if w.Operands, err = c.operands(op, prm.Array[prm.AtomicSeg](rest)[1:]); err != nil {
			return w, err
		}
	}
	if rest = rest[headers*prm.SegmentSize:]; op == roce.Local || len(rest) == 0 {
		return w, nil
	}
	if be.Uint32(rest)&prm.InlineData != 0 {
		w.Inline, err = c.m.gather(nil, rest, r.queue.pd, len(rest))
		return w, err
	}
	w.Local = spans(rest)
	return w, nil
}

func (c *connection) operands(op roce.Op, segments []prm.AtomicSeg) (o roce.Operands, err error) {
	caps := c.m.caps.Page(prm.CapTypeAtomic)
	if prm.AtomicCapOperations.Get(caps)>>(op-roce.CompareSwap)&1 == 0 { // the two lists have one order
		return o, fail(prm.SyndromeLocalOperation, "that atomic operation is not offered")
	}
	if prm.AtomicCapEndianness.Get(caps) != 1 {
		return o, fail(prm.SyndromeLocalOperation, "atomics are modelled only in the host's byte order, which SET_HCA_CAP selects")
	}
	o = roce.Operands{Value: segments[0].SwapOrAdd.Get(), Compare: segments[0].Compare.Get()}
	switch op {
	case roce.FetchAdd:
		o.Compare = 0
	case roce.MaskedFetchAdd:
		o.ValueMask, o.Compare = o.Compare, 0
	case roce.MaskedCompareSwap:
		o.ValueMask, o.CompareMask = segments[1].SwapOrAdd.Get(), segments[1].Compare.Get()
	}
	return o, nil
}

// spans decodes a list of prm.DataSeg.
func spans(segments []byte) (all []roce.Span) {
	for segment := range slices.Chunk(segments, prm.SegmentSize) {
		d := prm.View[prm.DataSeg](segment)
		s := roce.Span{Addr: d.Addr.Get(), Key: d.Key.Get(), Len: d.ByteCount.Get()}
		if s.Key == prm.InvalidKey {
			break
		}
		if s.Len == 0 {
			s.Len = 1 << 31
		}
		all = append(all, s)
	}
	return all
}

func (c *connection) NextReceive() (roce.Receive, bool) {
	q := c.q.receive
	if q == nil || !c.m.hasBuffer(q) {
		return roce.Receive{}, false
	}
	r, entry := roce.Receive{Index: uint32(q.consumer)}, c.m.scratch.scatter[:1<<q.logStride]
	if err := c.m.copyPages(&q.memory, uint64(q.consumer)&(1<<q.logSize-1)<<q.logStride, entry, sim.Read); err != nil {
		c.m.blame(&c.q.object, q.consumer, err)
	} else {
		r.Local = spans(entry)
	}
	q.consumer++
	return r, true
}

func (c *connection) Complete(done roce.Completion) {
	var cqe prm.CQE
	cqe.UserIndex.Set(prm.QpcUserIndex.Get(c.q.context))
	cqe.OpcodeQPN.Set(done.Index>>16<<24 | c.q.id)
	cqe.WQECounter.Set(uint16(done.Index))
	to, kind, failed := c.q.receiveCQ, prm.CQEResponseSend, prm.CQEResponseError
	switch {
	case done.Op < roce.Received:
		to, kind, failed = c.q.send.cq, prm.CQERequest, prm.CQERequestError
	case done.Op == roce.Written:
		kind = prm.CQEResponseWriteImm
	case done.HasImmediate:
		kind = prm.CQEResponseSendImm
	}
	if done.Status != roce.Success {
		c.m.completeInError(to, failed, &cqe, syndromes[done.Status])
		return
	}
	cqe.ByteCount.Set(done.Len)
	cqe.Immediate.Set(done.Immediate)
	c.m.complete(to, kind, &cqe)
}

// Failed leaves the flushing to the next poll, as the transport is at work.
func (c *connection) Failed(roce.Status, bool) { prm.QpcState.Set(c.q.context, prm.QPStateError) }

func (c *connection) pd() uint32 { return prm.QpcPD.Get(c.q.context) }

func (c *connection) Permits(s roce.Span, use roce.Access) bool {
	a := access{pd: c.pd(), direction: sim.Write, remote: use == roce.RemoteRead || use == roce.RemoteWrite}
	if use == roce.LocalRead || use == roce.RemoteRead {
		a.direction = sim.Read
	}
	k, _, err := c.m.checkKey(s.Key, s.Addr, uint64(s.Len), a)
	return err == nil && (use != roce.RemoteAtomic || prm.MkcAtomic.Get(k.context))
}

func (c *connection) ReadMemory(s roce.Span, p []byte) bool {
	return c.m.copyKey(s.Key, s.Addr, p, localRead(c.pd())) == nil
}

func (c *connection) WriteMemory(s roce.Span, p []byte) bool {
	return c.m.copyKey(s.Key, s.Addr, p, localWrite(c.pd())) == nil
}

// Modify is atomic among this adapter's queue pairs, and not against the processor.
func (c *connection) Modify(s roce.Span, change func(uint64) uint64) (old uint64, ok bool) {
	var word [8]byte
	if !c.ReadMemory(s, word[:]) {
		return 0, false
	}
	old = binary.NativeEndian.Uint64(word[:])
	binary.NativeEndian.PutUint64(word[:], change(old))
	return old, c.WriteMemory(s, word[:])
}
