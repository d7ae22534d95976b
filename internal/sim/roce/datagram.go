package roce

import "slices"

// routeLen is the room for a routing header before each received datagram. An
// IPv4 header fills its second half.
const routeLen = 40

// controlledQKey, in a request's key, asks for the queue pair's own.
const controlledQKey = 1 << 31

func (qp *QP) sendDatagrams() (worked bool) {
	for ; qp.state == ReadyToSend && !qp.engine.congested(); worked = true {
		r, ok := qp.queues.NextRequest()
		if !ok {
			break
		}
		if r.Status == Success && r.Op != Local {
			r.Status = qp.sendDatagram(&r)
		}
		if qp.finish(&r, r.Status); r.Status != Success {
			qp.fail(r.Status, true)
		}
	}
	return worked
}

func (qp *QP) sendDatagram(r *Request) Status {
	if r.Op != Send || !r.To.IP.Is4() {
		return LocalOperation
	}
	if r.length() > uint64(qp.MTU) {
		return LocalLength
	}
	p := pdu{opcode: opDatagram, qp: r.QP, psn: qp.cursor, qkey: r.QKey, from: qp.number, immediate: r.Immediate, solicited: r.Solicited}
	var ok bool
	if p.payload, ok = qp.gather(r, 0, int(r.length())); !ok {
		return LocalProtection
	}
	if r.HasImmediate {
		p.opcode = opDatagramWith
	}
	if r.QKey&controlledQKey != 0 {
		p.qkey = qp.QKey
	}
	qp.sendTo(&p, r.To, r.Loopback)
	qp.cursor = qp.cursor.plus(1)
	return Success
}

// receiveDatagram drops one that has the wrong key or finds no receive.
func (qp *QP) receiveDatagram(p *pdu, from Address, ipHeader []byte) bool {
	if partsOf[p.opcode]&hasDatagram == 0 || p.qkey != qp.QKey {
		return false
	}
	r, ok := qp.queues.NextReceive()
	if !ok {
		return true
	}
	data := slices.Concat(make([]byte, routeLen-len(ipHeader)), ipHeader, p.payload)
	c := Completion{Index: r.Index, Op: Received, Len: uint32(len(data)), From: from, QP: p.from,
		HasImmediate: p.opcode == opDatagramWith, Immediate: p.immediate, Solicited: p.solicited}
	if totalLen(r.Local) < uint64(len(data)) {
		c.Status = LocalLength
	} else if !transfer(qp.queues, r.Local, 0, data, LocalWrite) {
		c.Status = LocalProtection
	}
	if qp.queues.Complete(c); c.Status != Success {
		qp.fail(c.Status, true)
	}
	return true
}
