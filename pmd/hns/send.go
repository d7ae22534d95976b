package hns

import (
	"github.com/gopmd/gopmd/barrier"
	hw "github.com/gopmd/gopmd/internal/abi/hns"
	"github.com/gopmd/gopmd/rdma"
)

// opcodes lacks the masked atomics: the hardware names two, but their fields are
// not public. Its size saves a bounds check.
var opcodes = [8]uint8{
	rdma.OpSend: hw.OpSend, rdma.OpSendImm: hw.OpSendImm, rdma.OpWrite: hw.OpWrite, rdma.OpWriteImm: hw.OpWriteImm,
	rdma.OpRead: hw.OpRead, rdma.OpFetchAdd: hw.OpFetchAdd, rdma.OpCompareSwap: hw.OpCompareSwap,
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

// PostSend writes each entry whole, so that nothing is left of its slot's last use.
func (qp *queuePair) PostSend(requests []rdma.Send) error {
	depth, datagrams := uint32(len(qp.sends)), qp.Config.Transport == rdma.UD
	var entry *wqe
	for i := range requests {
		r := &requests[i]
		entry = &qp.sends[qp.sent&(depth-1)]
		head := uint64(opcodes[r.Op&7]) | flagBits[r.Flags&7]
		if qp.sent&depth == 0 {
			head |= hw.WQEOwner.Bits(1)
		}
		qp.sent++
		var immediate uint64
		if r.Op == rdma.OpSendImm || r.Op == rdma.OpWriteImm {
			immediate = hw.WQEImmediate.Bits(uint64(r.Imm))
		}
		switch {
		case datagrams:
			head = head&^hw.RCFence.Bits(1) | qp.fillUD(entry, r, immediate)
		case len(r.SGEs) == 1 && r.SGEs[0].Len != 0: // most requests, and every atomic
			s := r.SGEs[0]
			head |= hw.WQELength.Bits(uint64(s.Len))
			putRCHeader(entry, r, immediate|hw.WQESGECount.Bits(1), qp.firstSGE())
			putSGE((*sge)(entry[hw.RCDataOffset:]), s)
			putOperands(entry, r)
		default:
			head |= qp.fillRC(entry, r, immediate)
		}
		if qp.flags&hw.QPOwnerDoorbell != 0 {
			barrier.ToDevice() // the engine takes an entry as soon as it sees its owner bit
		}
		le.PutUint64(entry[:], head)
	}
	if qp.flags&hw.QPSendRecord != 0 {
		qp.sendRecord.store(qp.sent & hw.QPRecordMask)
	}
	doorbell := qp.doorbell(hw.DBSend, qp.sent) | hw.DBServiceLevel.Bits(qp.serviceLevel)
	switch {
	case qp.flags&hw.QPDirectWQE == 0:
		qp.device.doorbells.Write64(hw.DoorbellAt, doorbell)
	case len(requests) > 1:
		qp.direct.Write64(0, doorbell)
	default:
		qp.writeDirect(entry)
	}
	return nil
}

// writeDirect hands the engine a lone entry, which saves it a fetch from memory.
// Like Linux's own driver, it does so in eight stores.
func (qp *queuePair) writeDirect(entry *wqe) {
	qp.direct.Write64(0, le.Uint64(entry[:])|hw.WQEDirect.Bits(1)|hw.WQEDirectHead.Bits(uint64(qp.sent))|
		hw.WQEDirectSLLo.Bits(qp.serviceLevel)|hw.WQEDirectSLHi.Bits(qp.serviceLevel>>2))
	for at := 8; at < hw.WQESize; at += 8 {
		qp.direct.WriteRelaxed64(at, le.Uint64(entry[at:]))
	}
}

func (qp *queuePair) firstSGE() uint64 { return hw.WQEFirstSGE.Bits(uint64(qp.nextExtended)) }

func putRCHeader(entry *wqe, r *rdma.Send, second, third uint64) {
	var address uint64
	if r.Op >= rdma.OpWrite {
		third, address = third|uint64(r.Remote.Key)<<(hw.RCKey&63), r.Remote.Addr
	}
	le.PutUint64(entry[8:], second)
	le.PutUint64(entry[16:], third)
	le.PutUint64(entry[24:], address)
}

// putOperands fills the place of the second SGE.
func putOperands(entry *wqe, r *rdma.Send) {
	var value, compare uint64
	switch r.Op {
	case rdma.OpFetchAdd:
		value = r.Atomic.Add
	case rdma.OpCompareSwap:
		value, compare = r.Atomic.Swap, r.Atomic.Compare
	default:
	}
	le.PutUint64(entry[48:], value)
	le.PutUint64(entry[56:], compare)
}

// fillRC writes all of an entry but its first word, and returns bits for that.
func (qp *queuePair) fillRC(entry *wqe, r *rdma.Send, second uint64) uint64 {
	third, own := qp.firstSGE(), entry[hw.RCDataOffset:]
	clear(own)
	var head, count uint64
	switch {
	case len(r.Inline) == 0:
		head, count = qp.gather(own, r.SGEs)
	case len(r.Inline) <= hw.RCInline:
		copy(own, r.Inline)
		head, count = inlineBits(r.Inline), 1
	default:
		head, count = inlineBits(r.Inline), qp.inlineExtended(r.Inline)
		third |= hw.WQEInlineExt.Bits(1)
	}
	putRCHeader(entry, r, second|hw.WQESGECount.Bits(count), third)
	return head
}

// fillUD is fillRC for a datagram.
func (qp *queuePair) fillUD(entry *wqe, r *rdma.Send, second uint64) uint64 {
	ah := r.Dest.AH.Backend().(*addressHandle)
	qp.serviceLevel = ah.serviceLevel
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
