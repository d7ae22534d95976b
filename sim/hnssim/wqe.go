package hnssim

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopmd/gopmd/internal/sim/roce"
	"github.com/gopmd/gopmd/packet"
)

// hearDoorbells notes which queue pairs may have new requests. A store to a page
// replaces the one before it unseen, so a doorbell says only that there is work:
// how much is read from the record doorbell.
func (c *context) hearDoorbells() {
	shared := c.doorbells.rung(doorbellOffset)
	for _, qp := range c.qps {
		if qp.direct == nil && shared || qp.direct != nil && qp.direct.rung(0) {
			qp.rung = true
		}
	}
}

// posted reports whether a record doorbell is ahead of a ring.
func (r *ring) posted(record uint64) bool {
	head, ok := dmaLoad(record)
	return ok && uint16(head) != uint16(r.taken)
}

// nextIsOurs reports whether the next request's owner bit is that of this lap.
func (r *ring) nextIsOurs() bool {
	first, _ := dmaLoad(r.at(r.taken))
	return (first>>ownerBit.low&1 == 1) == (r.taken&r.depth == 0)
}

type requestKind struct {
	op        roce.Op
	immediate bool
}

// requestKinds lacks the masked atomics, 8 and 9, which have no known layout.
var requestKinds = map[uint32]requestKind{
	0: {roce.Send, false}, 2: {roce.Send, true}, 3: {roce.Write, false}, 4: {roce.Write, true},
	5: {roce.Read, false}, 6: {roce.CompareSwap, false}, 7: {roce.FetchAdd, false},
}

func (qp *queuePair) NextRequest() (roce.Request, bool) {
	if !qp.rung || !qp.send.posted(qp.sendRecord) {
		return roce.Request{}, false
	}
	entry := make([]byte, qp.send.stride)
	valid := qp.send.nextIsOurs() && dmaRead(qp.send.at(qp.send.taken), entry)
	kind, known := requestKinds[opcodeBits.of(entry)]
	r := roce.Request{
		Index: qp.send.taken, Op: kind.op, HasImmediate: kind.immediate, Immediate: wqe.immediate.of(entry),
		Signaled: wqe.signaled.isSet(entry) || qp.signalAll, Solicited: wqe.solicited.isSet(entry),
	}
	decode := qp.decodeConnected
	if qp.datagram {
		decode = qp.decodeDatagram
	}
	if !valid || !known || !decode(entry, &r) {
		r.Status = roce.LocalOperation
	}
	qp.send.taken++
	qp.rung = qp.send.posted(qp.sendRecord) || qp.send.nextIsOurs()
	return r, true
}

func (qp *queuePair) decodeConnected(entry []byte, r *roce.Request) bool {
	r.Fenced = wqe.ordered.isSet(entry)
	r.Remote = roce.Span{Addr: binary.LittleEndian.Uint64(entry[remoteAddrAt:]), Key: wqe.rkey.of(entry)}
	if r.Op == roce.CompareSwap || r.Op == roce.FetchAdd {
		r.Operands = roce.Operands{Value: binary.LittleEndian.Uint64(entry[valueAt:]), Compare: binary.LittleEndian.Uint64(entry[compareAt:])}
	}
	if wqe.inline.isSet(entry) {
		return qp.decodeInline(entry, entry[dataAt:], r)
	}
	return qp.decodeSpans(entry, entry[dataAt:], r)
}

func (qp *queuePair) decodeDatagram(entry []byte, r *roce.Request) bool {
	r.QP, r.QKey, r.Loopback = wqe.destination.of(entry), wqe.qkey.of(entry), wqe.loopback.isSet(entry)
	r.To = roce.Address{MAC: packet.MAC(entry[macAt:]), IP: netip.AddrFrom16([16]byte(entry[gidAt:])).Unmap()}
	if !wqe.inline.isSet(entry) {
		return qp.decodeSpans(entry, nil, r)
	}
	var inside []byte
	for _, at := range datagramInline {
		inside = append(inside, entry[at])
	}
	if !wqe.inlineOutside.isSet(entry) {
		entry[datagramInline[0]], entry[datagramInline[1]] = 0, 0 // the top of the length
	}
	return qp.decodeInline(entry, inside, r)
}

func (qp *queuePair) decodeInline(entry, inside []byte, r *roce.Request) bool {
	length := wqe.length.of(entry)
	if length > qp.context.maxInline() {
		return false
	}
	if wqe.inlineOutside.isSet(entry) {
		inside = qp.readExtended(wqe.firstSGE.of(entry), wqe.sges.of(entry))
	}
	r.Inline = inside[:min(int(length), len(inside))]
	return len(r.Inline) == int(length)
}

func (qp *queuePair) decodeSpans(entry, inside []byte, r *roce.Request) bool {
	size := int(wqe.sges.of(entry)) * sgeSize
	list := inside[:min(size, len(inside))]
	if size > len(list) {
		list = append(list, qp.readExtended(wqe.firstSGE.of(entry), uint32(size-len(list))/sgeSize)...)
	}
	r.Local = spans(list)
	total := uint64(0)
	for _, s := range r.Local {
		total += uint64(s.Len)
	}
	return len(r.Local)*sgeSize == size && total == uint64(wqe.length.of(entry))
}

// readExtended returns entries of the extended ring, or nil if it has none such.
func (qp *queuePair) readExtended(first, count uint32) []byte {
	if first >= qp.extended.depth || count > qp.extended.depth {
		return nil
	}
	data := make([]byte, count*sgeSize)
	for i := range count {
		if !dmaRead(qp.extended.at(first+i), data[i*sgeSize:][:sgeSize]) {
			return nil
		}
	}
	return data
}

// spans reads scatter entries up to an empty one or a terminator.
func spans(list []byte) (all []roce.Span) {
	for ; len(list) > 0; list = list[sgeSize:] {
		s := roce.Span{Len: binary.LittleEndian.Uint32(list), Key: binary.LittleEndian.Uint32(list[4:]), Addr: binary.LittleEndian.Uint64(list[8:])}
		if s.Len == 0 || s.Len == sgeTerminator {
			break
		}
		all = append(all, s)
	}
	return all
}

func (qp *queuePair) NextReceive() (roce.Receive, bool) {
	list := make([]byte, qp.receive.stride)
	if qp.receive.depth == 0 || !qp.receive.posted(qp.receiveRecord) || !dmaRead(qp.receive.at(qp.receive.taken), list) {
		return roce.Receive{}, false
	}
	r := roce.Receive{Index: qp.receive.taken, Local: spans(list)}
	if rest := list[len(r.Local)*sgeSize:]; qp.context.hip08 && (len(rest) == 0 || binary.LittleEndian.Uint32(rest) != sgeTerminator) {
		r.Local = nil // HIP08 would read on past the list; fail the receive instead
	}
	qp.receive.taken++
	return r, true
}
