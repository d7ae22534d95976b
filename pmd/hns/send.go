package hns

import (
	"github.com/gopmd/gopmd/barrier"
	hw "github.com/gopmd/gopmd/internal/abi/hns"
	"github.com/gopmd/gopmd/rdma"
)

// form is what an operation puts in an entry. A mask is all ones if it has those fields.
type form struct{ opcode, immediateMask, remoteMask uint64 }

const all = ^uint64(0)

// forms lacks the masked atomics: the hardware names two, but their fields are
// not public. Its size saves a bounds check.
var forms = [8]form{
	rdma.OpSend: {hw.OpSend, 0, 0}, rdma.OpSendImm: {hw.OpSendImm, all, 0},
	rdma.OpWrite: {hw.OpWrite, 0, all}, rdma.OpWriteImm: {hw.OpWriteImm, all, all}, rdma.OpRead: {hw.OpRead, 0, all},
	rdma.OpFetchAdd: {hw.OpFetchAdd, 0, all}, rdma.OpCompareSwap: {hw.OpCompareSwap, 0, all},
}

// flagBits holds the bits of an entry's first word for each set of flags.
var flagBits = func() (table [8]uint64) {
	for flags := range rdma.Flags(len(table)) {
		for flag, field := range map[rdma.Flags]hw.Field{rdma.Unsignaled: hw.WQESignaled, rdma.Fence: hw.RCFence, rdma.Solicited: hw.WQESolicited} {
			if (flags^rdma.Unsignaled)&flag != 0 {
				table[flags] |= field.Bits(1)
			}
		}
	}
	return table
}()

func (f *form) head(r *rdma.Send) uint64      { return f.opcode | flagBits[r.Flags&7] }
func (f *form) immediate(r *rdma.Send) uint64 { return hw.WQEImmediate.Bits32(r.Imm) & f.immediateMask }
func (f *form) key(r *rdma.Send) uint64       { return hw.RCKey.Bits32(r.Remote.Key) & f.remoteMask }
func (f *form) address(r *rdma.Send) uint64   { return r.Remote.Addr & f.remoteMask }

// PostSend writes each entry whole, so that nothing is left of its slot's last use.
func (qp *queuePair) PostSend(requests []rdma.Send) error {
	// Most requests are an RC send, write or read of one SGE. This loop makes no
	// call for those, and so keeps its state in registers.
	for i := range requests {
		r := &requests[i]
		if len(r.SGEs) != 1 || r.SGEs[0].Len == 0 || r.Op > rdma.OpRead || qp.datagrams {
			qp.putAny(requests[i:])
			break
		}
		s, f, entry := &r.SGEs[0], &forms[r.Op], &qp.sendWords[qp.slot()]
		entry.put(1, f.immediate(r)|hw.WQESGECount.Bits(1))
		entry.put(2, f.key(r)|qp.firstSGE())
		entry.put(3, f.address(r))
		entry.put(4, sgeWord(s))
		entry.put(5, s.Addr)
		entry[6], entry[7] = 0, 0
		qp.publish(entry, f.head(r)|hw.WQELength.Bits32(s.Len))
	}
	if qp.flags&hw.QPSendRecord != 0 {
		qp.sendRecord.store(qp.sent & hw.QPRecordMask)
	}
	if qp.flags&hw.QPDirectWQE != 0 && len(requests) == 1 {
		qp.writeDirect()
	} else {
		qp.sendDoorbell.Write(qp.sendRing | hw.DBProducer.Bits(uint64(qp.sent)))
	}
	return nil
}

func (qp *queuePair) putAny(requests []rdma.Send) {
	for i := range requests {
		r, slot := &requests[i], qp.slot()
		f := &forms[r.Op&7]
		head := f.head(r)
		if qp.datagrams {
			head = head&^hw.RCFence.Bits(1) | qp.fillUD(&qp.sends[slot], r, f.immediate(r))
		} else {
			head |= qp.fillRC(&qp.sends[slot], r, f)
		}
		qp.publish(&qp.sendWords[slot], head)
	}
}

// slot returns the next entry's place in the ring.
func (qp *queuePair) slot() uint32 { return qp.sent & uint32(len(qp.sendWords)-1) }

// publish gives the next entry its first word, with the owner bit, in one store.
func (qp *queuePair) publish(entry *words, head uint64) {
	if qp.sent&uint32(len(qp.sendWords)) == 0 {
		head |= 1 << (hw.WQEOwner & 63)
	}
	qp.sent++
	if qp.flags&hw.QPOwnerDoorbell != 0 {
		barrier.ToDevice() // the engine takes an entry as soon as it sees its owner bit
	}
	entry.put(0, head)
}

// writeDirect hands the engine the latest entry, which saves it a fetch from memory.
// Like Linux's own driver, it does so in eight stores.
func (qp *queuePair) writeDirect() {
	entry := &qp.sends[(qp.sent-1)&uint32(len(qp.sends)-1)]
	qp.direct.Write64(0, le.Uint64(entry[:])|hw.WQEDirect.Bits(1)|hw.WQEDirectHead.Bits(uint64(qp.sent))|
		hw.WQEDirectSLLo.Bits(qp.serviceLevel)|hw.WQEDirectSLHi.Bits(qp.serviceLevel>>2))
	for at := 8; at < hw.WQESize; at += 8 {
		qp.direct.WriteRelaxed64(at, le.Uint64(entry[at:]))
	}
}

func (qp *queuePair) firstSGE() uint64 { return hw.WQEFirstSGE.Bits(uint64(qp.nextExtended)) }

// putOperands puts an atomic's in the place of the second SGE, which is clear.
func putOperands(entry *wqe, r *rdma.Send) {
	switch r.Op {
	case rdma.OpFetchAdd:
		le.PutUint64(entry[48:], r.Atomic.Add)
	case rdma.OpCompareSwap:
		le.PutUint64(entry[48:], r.Atomic.Swap)
		le.PutUint64(entry[56:], r.Atomic.Compare)
	default:
	}
}

// fillRC writes all of an entry but its first word, and returns bits for that.
func (qp *queuePair) fillRC(entry *wqe, r *rdma.Send, f *form) uint64 {
	third, own := qp.firstSGE(), entry[hw.RCDataOffset:]
	clear(own)
	var head, count uint64
	switch {
	case len(r.Inline) == 0:
		head, count = qp.gather(own, r.SGEs)
		putOperands(entry, r)
	case len(r.Inline) <= hw.RCInline:
		copy(own, r.Inline)
		head, count = inlineBits(r.Inline), 1
	default:
		head, count = inlineBits(r.Inline), qp.inlineExtended(r.Inline)
		third |= hw.WQEInlineExt.Bits(1)
	}
	le.PutUint64(entry[8:], f.immediate(r)|hw.WQESGECount.Bits(count))
	le.PutUint64(entry[16:], f.key(r)|third)
	le.PutUint64(entry[24:], f.address(r))
	return head
}

// fillUD is fillRC for a datagram.
func (qp *queuePair) fillUD(entry *wqe, r *rdma.Send, second uint64) uint64 {
	ah := r.Dest.AH.Backend().(*addressHandle)
	qp.setServiceLevel(ah.serviceLevel)
	var head, count uint64
	third := qp.firstSGE()
	switch {
	case len(r.Inline) == 0:
		head, count = qp.gather(nil, r.SGEs)
	case len(r.Inline) <= hw.UDInline:
		var padded [hw.UDInline]byte
		copy(padded[:], r.Inline)
		data := le.Uint64(padded[:])
		head = inlineBits(r.Inline) | hw.UDInline0.Bits(data)
		second |= hw.UDInline2.Bits(data >> 16)
		third = hw.UDInline3.Bits(data>>24) | hw.UDInline6.Bits(data>>48)
	default:
		head, count = inlineBits(r.Inline), qp.inlineExtended(r.Inline)
		third |= hw.WQEInlineExt.Bits(1)
	}
	qkey := r.Dest.QKey
	if qkey>>31 != 0 { // which in verbs stands for the sender's own
		qkey = qp.Config.QKey
	}
	le.PutUint64(entry[8:], le.Uint64(ah.template[8:])|second|hw.WQESGECount.Bits(count))
	le.PutUint64(entry[16:], le.Uint64(ah.template[16:])|third)
	le.PutUint64(entry[24:], hw.UDQKey.Bits(uint64(qkey))|hw.UDDestQPN.Bits(uint64(r.Dest.QPN)))
	*(*[32]byte)(entry[32:]) = [32]byte(ah.template[32:])
	return head
}

func inlineBits(data []byte) uint64 {
	return hw.WQEInline.Bits(1) | hw.WQELength.Bits(uint64(len(data)))
}

// takeExtended returns the next entry of the extended ring.
func (qp *queuePair) takeExtended() *sge {
	next := &qp.extended[qp.nextExtended]
	qp.nextExtended = (qp.nextExtended + 1) & uint32(len(qp.extended)-1)
	return next
}

// gather puts the SGEs that are not empty in own, and the rest in the extended ring.
func (qp *queuePair) gather(own []byte, list []rdma.SGE) (lengthBits, count uint64) {
	var length uint64
	for _, s := range list {
		switch {
		case s.Len == 0:
			continue
		case len(own) > 0:
			putSGE((*sge)(own), s)
			own = own[hw.SGESize:]
		default:
			putSGE(qp.takeExtended(), s)
		}
		length, count = length+uint64(s.Len), count+1
	}
	return hw.WQELength.Bits(length), count
}

// inlineExtended copies data to the extended ring, and returns the entries used.
func (qp *queuePair) inlineExtended(data []byte) uint64 {
	count := sgesFor(len(data))
	for ; len(data) > hw.SGESize; data = data[hw.SGESize:] {
		*qp.takeExtended() = sge(data)
	}
	copy(qp.takeExtended()[:], data)
	return uint64(count)
}
