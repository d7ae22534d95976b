package roce

import "slices"

const (
	// savedAtomics is more than any requester has in flight.
	savedAtomics = 256
	// maxReplies bounds the answers that wait for the wire. More are lost, as on a wire.
	maxReplies = 1024
)

// responder is the receiving half of a connection.
type responder struct {
	expected   psn
	msn        uint32 // counts whole messages
	complained bool   // of the gap at expected

	// The message being received.
	open     bool
	kind     opcode   // opSendFirst or opWriteFirst
	target   []Span   // where it goes
	received uint32   // bytes
	receive  *Receive // that it has taken

	replies []reply
	saved   []pdu // answers to atomics, so that a repeat is not run again
}

// reply is an acknowledgement, or what is left of the answer to a read.
type reply struct {
	pdu
	isRead, started bool
}

func (qp *QP) queueReply(r reply) {
	if r.msn = qp.msn; len(qp.replies) < maxReplies {
		qp.replies = append(qp.replies, r)
	}
}

func (qp *QP) answer(at psn, syndrome uint8) {
	qp.queueReply(reply{pdu: pdu{opcode: opAck, psn: at, syndrome: syndrome}})
}

// refuse ends the connection over the expected packet. local is the status of
// the receive that the message has taken, if any.
func (qp *QP) refuse(syndrome uint8, local Status) {
	qp.answer(qp.expected, syndrome)
	qp.fail(local, qp.failReceive(local))
}

func (qp *QP) failReceive(status Status) bool {
	r := qp.receive
	if qp.receive = nil; r != nil {
		qp.queues.Complete(Completion{Index: r.Index, Op: Received, Status: status})
	}
	return r != nil
}

func (qp *QP) takeRequest(p *pdu) {
	_, known := partsOf[p.opcode]
	switch ahead := p.psn.minus(qp.expected); {
	case ahead < 0:
		qp.repeat(p)
	case ahead > 0:
		if !qp.complained {
			qp.answer(qp.expected, syndromeSequence)
		}
		qp.complained = true
	case p.opcode < opRead:
		qp.takeMessage(p)
	case !known || qp.open || len(p.payload) > 0:
		qp.refuse(syndromeInvalid, RemoteInvalid)
	case p.opcode == opRead:
		if qp.allows(p.remote, RemoteRead) {
			qp.advance(qp.packets(p.remote.Len), true)
			qp.queueReply(reply{pdu: *p, isRead: true})
		}
	default:
		qp.takeAtomic(p)
	}
}

func (qp *QP) advance(packets int, whole bool) {
	if qp.expected, qp.complained = qp.expected.plus(packets), false; whole {
		qp.msn = (qp.msn + 1) & mask24
	}
}

// allows checks the peer's use of a span, and refuses the request if it is wrong.
func (qp *QP) allows(s Span, access Access) bool {
	switch {
	case qp.Access&access == 0 || s.Len > maxMessage:
		qp.refuse(syndromeInvalid, RemoteInvalid)
	case s.Len > 0 && !qp.queues.Permits(s, access):
		qp.refuse(syndromeAccess, RemoteAccess)
	default:
		return true
	}
	return false
}

// repeat answers a request that has been seen before, without doing it again.
func (qp *QP) repeat(p *pdu) {
	switch {
	case p.opcode < opRead:
		if p.wantsAck {
			qp.answer(qp.expected.plus(-1), syndromeAck)
		}
	case p.opcode == opRead:
		end := p.psn.plus(qp.packets(p.remote.Len))
		if qp.Access&RemoteRead == 0 || end.minus(qp.expected) > 0 || p.remote.Len > 0 && !qp.queues.Permits(p.remote, RemoteRead) {
			return
		}
		// The requester will ignore the rest of the earlier answer, which may be long.
		qp.replies = slices.DeleteFunc(qp.replies, func(r reply) bool {
			return r.isRead && r.psn.minus(p.psn) >= 0 && r.psn.minus(end) < 0
		})
		qp.queueReply(reply{pdu: *p, isRead: true})
	default:
		if i := slices.IndexFunc(qp.saved, func(old pdu) bool { return old.psn == p.psn }); i >= 0 {
			qp.queueReply(reply{pdu: qp.saved[i]})
		}
	}
}

func (qp *QP) takeAtomic(p *pdu) {
	if p.remote.Len = 8; p.remote.Addr%8 != 0 {
		qp.refuse(syndromeInvalid, RemoteInvalid)
		return
	}
	if !qp.allows(p.remote, RemoteAtomic) {
		return
	}
	old, ok := qp.queues.Modify(p.remote, func(old uint64) uint64 { return p.operands.apply(p.opcode, old) })
	if !ok {
		qp.refuse(syndromeFailed, RemoteOperation)
		return
	}
	result := pdu{opcode: opAtomicAck, psn: p.psn, syndrome: syndromeAck, original: old}
	// An entry from the last time round the sequence numbers must not be found.
	qp.saved = slices.DeleteFunc(qp.saved, func(old pdu) bool { return old.psn.minus(p.psn) >= 0 })
	qp.saved = append(qp.saved[max(0, len(qp.saved)+1-savedAtomics):], result)
	qp.advance(1, true)
	qp.queueReply(reply{pdu: result})
}

// takeMessage takes a packet of a send or a write.
func (qp *QP) takeMessage(p *pdu) {
	kind, access, op := opSendFirst, LocalWrite, Received
	if p.opcode >= opWriteFirst {
		kind, access, op = opWriteFirst, RemoteWrite, Written
	}
	position := p.opcode - kind
	isFirst, isLast := position == first || position >= only, position >= last
	immediate := partsOf[p.opcode]&hasImmediate != 0
	if isFirst == qp.open || qp.open && kind != qp.kind || len(p.payload) > qp.MTU || !isLast && len(p.payload) < qp.MTU {
		qp.refuse(syndromeInvalid, RemoteInvalid)
		return
	}
	if isFirst && op == Written && !qp.allows(p.remote, RemoteWrite) {
		return
	}
	if op == Received && isFirst || op == Written && immediate {
		r, ok := qp.queues.NextReceive()
		if !ok {
			qp.answer(p.psn, syndromeRNR|qp.RNRTimer&31)
			qp.complained = true
			return
		}
		qp.receive = &r
	}
	if isFirst {
		if qp.kind, qp.received, qp.target = kind, 0, []Span{p.remote}; op == Received {
			qp.target = qp.receive.Local
		}
	}
	if !qp.store(p.payload, access, isLast) {
		return
	}
	qp.open = !isLast
	if qp.advance(1, isLast); isLast && qp.receive != nil {
		qp.queues.Complete(Completion{Index: qp.receive.Index, Op: op, Len: qp.received, HasImmediate: immediate, Immediate: p.immediate, Solicited: p.solicited})
		qp.receive = nil
	}
	if p.wantsAck {
		qp.answer(p.psn, syndromeAck)
	}
}

// store adds to the message being received, and refuses it if that fails.
func (qp *QP) store(data []byte, access Access, isLast bool) bool {
	end, room := uint64(qp.received)+uint64(len(data)), totalLen(qp.target)
	switch {
	case end > room || end > maxMessage || access == RemoteWrite && isLast && end < room:
		qp.refuse(syndromeInvalid, LocalLength)
	case transfer(qp.queues, qp.target, qp.received, data, access):
		qp.received = uint32(end)
		return true
	case access == RemoteWrite:
		qp.refuse(syndromeAccess, RemoteAccess)
	default:
		qp.refuse(syndromeFailed, LocalProtection)
	}
	return false
}

// sendReplies runs in the error state too, as the last reply says why.
func (qp *QP) sendReplies() (worked bool) {
	for ; len(qp.replies) > 0 && !qp.engine.congested(); worked = true {
		r := &qp.replies[0]
		p, done := r.pdu, true
		if r.isRead {
			p, done = qp.nextOfRead(r)
		}
		if qp.send(&p); done {
			qp.replies = qp.replies[1:]
		}
	}
	return worked
}

func (qp *QP) nextOfRead(r *reply) (p pdu, done bool) {
	n := min(r.remote.Len, uint32(qp.MTU))
	p = pdu{psn: r.psn, syndrome: syndromeAck, msn: r.msn, payload: make([]byte, n)}
	if !transfer(qp.queues, []Span{r.remote}, 0, p.payload, RemoteRead) { // deregistered meanwhile
		return pdu{opcode: opAck, psn: r.psn, syndrome: syndromeAccess, msn: r.msn}, true
	}
	switch done = n == r.remote.Len; {
	case done && r.started:
		p.opcode = opReadLast
	case done:
		p.opcode = opReadOnly
	case r.started:
		p.opcode = opReadMiddle
	default:
		p.opcode = opReadFirst
	}
	r.started, r.psn, r.remote = true, r.psn.plus(1), Span{r.remote.Addr + uint64(n), r.remote.Key, r.remote.Len - n}
	return p, done
}
