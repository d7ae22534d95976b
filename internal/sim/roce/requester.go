package roce

import (
	"encoding/binary"
	"time"
)

const (
	// window is how many packets may be unacknowledged, and ackEvery how often one asks.
	window   = 128
	ackEvery = 32
	// maxMessage is InfiniBand's limit.
	maxMessage = 1 << 31
	// retryForever is a value of RNRRetries.
	retryForever = 7
)

// requester is the sending half of a connection: go-back-N over the requests in flight.
type requester struct {
	inFlight []*work
	// oldest is unacknowledged, cursor is to be sent next, highest has never
	// been sent, and unassigned starts the next request.
	oldest, cursor, highest, unassigned psn

	wentBack       bool // since the last progress; one loss is reported by many packets
	retries, rnrs  uint8
	deadline, rest time.Time // for an answer, and before trying a busy receiver again
}

// work is a request with its sequence numbers.
type work struct {
	Request
	start psn
	count int
}

func (w *work) end() psn { return w.start.plus(w.count) }

func (qp *QP) sendRequests() (worked bool) {
	now := qp.engine.now
	if now.Before(qp.rest) {
		return false
	}
	if qp.cursor != qp.oldest && qp.Timeout != 0 && now.After(qp.deadline) {
		if qp.retries++; qp.retries > qp.Retries {
			qp.failOldest(RetriesExceeded)
			return true
		}
		qp.cursor = qp.oldest
	}
	for qp.state == ReadyToSend && !qp.engine.congested() && qp.cursor.minus(qp.oldest) < window && qp.sendNext() {
		worked = true
	}
	return worked
}

// sendNext sends the packet at the cursor, or takes a step towards that.
func (qp *QP) sendNext() bool {
	fetches := 0
	for i, w := range qp.inFlight {
		switch {
		case w.Status != Success || w.Op == Local:
			if i > 0 {
				return false
			}
			qp.finishOldest()
			return true
		case qp.cursor.minus(w.end()) < 0:
			if fetches > 0 && (w.Fenced || w.Op.fetches() && fetches >= qp.MaxFetches) {
				return false
			}
			qp.sendPacket(w)
			return true
		case w.Op.fetches():
			fetches++
		}
	}
	r, ok := qp.queues.NextRequest()
	if ok {
		qp.admit(r)
	}
	return ok
}

func (qp *QP) admit(r Request) {
	w := &work{Request: r, start: qp.unassigned}
	access := LocalRead
	if r.Op.fetches() {
		access = LocalWrite
	}
	switch length := r.length(); {
	case r.Status != Success || r.Op == Local:
	case r.Op.fetches() && len(r.Inline) > 0:
		w.Status = LocalOperation
	case length > maxMessage || r.Op.fetches() && r.Op != Read && length != 8:
		w.Status = LocalLength
	default:
		w.count = qp.packets(uint32(length))
		for _, s := range r.Local {
			if s.Len > 0 && !qp.queues.Permits(s, access) {
				w.Status = LocalProtection
			}
		}
	}
	qp.inFlight, qp.unassigned = append(qp.inFlight, w), w.end()
}

var fetchOpcodes = map[Op]opcode{Read: opRead, CompareSwap: opCompareSwap, FetchAdd: opFetchAdd,
	MaskedCompareSwap: opMaskedCompareSwap, MaskedFetchAdd: opMaskedFetchAdd}

func (qp *QP) sendPacket(w *work) {
	index := qp.cursor.minus(w.start)
	offset := index * qp.MTU
	left := uint32(w.length()) - uint32(offset)
	p := pdu{psn: qp.cursor, operands: w.Operands, immediate: w.Immediate, remote: Span{w.Remote.Addr + uint64(offset), w.Remote.Key, left}}
	next := qp.cursor.plus(1)
	if w.Op.fetches() {
		p.opcode, p.wantsAck, next = fetchOpcodes[w.Op], true, w.end()
	} else {
		var ok bool
		if p.payload, ok = qp.gather(&w.Request, offset, int(min(left, uint32(qp.MTU)))); !ok {
			w.Status = LocalProtection
			return
		}
		isLast := index == w.count-1
		p.opcode = messageOpcode(w.Op, index == 0, isLast, w.HasImmediate)
		p.wantsAck, p.solicited = isLast || p.psn%ackEvery == 0, isLast && w.Solicited
	}
	if qp.cursor == qp.oldest {
		qp.deadline = qp.engine.now.Add(qp.ackTimeout())
	}
	qp.send(&p)
	if qp.cursor = next; next.minus(qp.highest) > 0 {
		qp.highest = next
	}
}

func messageOpcode(op Op, isFirst, isLast, immediate bool) opcode {
	code := opSendFirst
	if op == Write {
		code = opWriteFirst
	}
	switch {
	case !isLast && isFirst:
		return code + first
	case !isLast:
		return code + middle
	case immediate:
		code++
	}
	if isFirst {
		return code + only
	}
	return code + last
}

func (qp *QP) finishOldest() {
	w := qp.inFlight[0]
	qp.inFlight = qp.inFlight[1:]
	if qp.finish(&w.Request, w.Status); w.Status != Success {
		qp.fail(w.Status, true)
	}
}

func (qp *QP) failOldest(status Status) {
	qp.inFlight[0].Status = status
	qp.finishOldest()
}

// progress records that every packet before p is done with.
func (qp *QP) progress(p psn) {
	qp.oldest, qp.wentBack, qp.retries, qp.rnrs = p, false, 0, 0
	qp.deadline = qp.engine.now.Add(qp.ackTimeout())
	if qp.cursor.minus(p) < 0 {
		qp.cursor = p
	}
	if qp.inFlight[0].end() == p {
		qp.finishOldest()
	}
}

// acknowledge takes it that the peer has every packet before p. It reports
// false, and goes back, if the answer to a read or an atomic was skipped.
func (qp *QP) acknowledge(p psn) bool {
	for qp.oldest != p && qp.state == ReadyToSend {
		w := qp.inFlight[0]
		if w.Op.fetches() {
			qp.goBack()
			return false
		}
		qp.progress(qp.oldest.plus(min(p.minus(qp.oldest), w.end().minus(qp.oldest))))
	}
	return qp.state == ReadyToSend
}

func (qp *QP) goBack() {
	if !qp.wentBack {
		qp.cursor, qp.wentBack = qp.oldest, true
	}
}

var refusals = map[uint8]Status{syndromeInvalid: RemoteInvalid, syndromeAccess: RemoteAccess, syndromeFailed: RemoteOperation}

func (qp *QP) takeAnswer(p *pdu) {
	if p.psn.minus(qp.oldest) < 0 || p.psn.minus(qp.highest) >= 0 {
		return // a duplicate, or for nothing that we sent
	}
	if p.opcode == opAck && p.syndrome < syndromeRNR {
		qp.acknowledge(p.psn.plus(1))
		return
	}
	if !qp.acknowledge(p.psn) {
		return
	}
	switch {
	case p.opcode != opAck:
		qp.takeData(p, qp.inFlight[0])
	case p.syndrome == syndromeSequence:
		qp.goBack()
	case p.syndrome&^31 == syndromeRNR:
		qp.rested(p.syndrome & 31)
	case refusals[p.syndrome] != Success:
		qp.failOldest(refusals[p.syndrome])
	}
}

// rested answers a receiver that was not ready.
func (qp *QP) rested(timer uint8) {
	if qp.cursor == qp.oldest {
		return // a duplicate: nothing has been sent since the last
	}
	if qp.RNRRetries != retryForever {
		if qp.rnrs++; qp.rnrs > qp.RNRRetries {
			qp.failOldest(RNRRetriesExceeded)
			return
		}
	}
	qp.cursor, qp.retries, qp.rest = qp.oldest, 0, qp.engine.now.Add(rnrDelay(timer))
}

// takeData stores the answer that the oldest request was waiting for.
func (qp *QP) takeData(p *pdu, w *work) {
	offset, data := uint32(p.psn.minus(w.start)*qp.MTU), p.payload
	if p.opcode == opAtomicAck {
		data = binary.NativeEndian.AppendUint64(nil, p.original)
	}
	switch {
	case !w.Op.fetches() || (w.Op == Read) == (p.opcode == opAtomicAck) || uint32(len(data)) != min(uint32(w.length())-offset, uint32(qp.MTU)):
		qp.failOldest(BadResponse)
	case !transfer(qp.queues, w.Local, offset, data, LocalWrite):
		qp.failOldest(LocalProtection)
	default:
		qp.progress(p.psn.plus(1))
	}
}
