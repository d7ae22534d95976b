package roce

import (
	"slices"
	"time"
)

// State is a queue pair's.
type State uint8

const (
	Idle State = iota // reset or initialised: it neither receives nor sends
	ReadyToReceive
	ReadyToSend
	Error
)

// Settings are a queue pair's attributes. A model may change them between calls.
type Settings struct {
	MTU int // payload bytes of a full packet

	// For a connection. One to the engine's own IP address stays inside it.
	Peer   Address
	PeerQP uint32
	Access Access // what the peer may do
	// Timeout, Retries, RNRRetries and RNRTimer are coded as in verbs.
	Timeout, Retries, RNRRetries, RNRTimer uint8
	MaxFetches                             int // reads and atomics in flight

	QKey uint32 // for datagrams
}

// QP is a queue pair.
type QP struct {
	Settings
	engine   *Engine
	queues   Queues
	number   uint32
	datagram bool
	state    State
	requester
	responder
}

// NewQP adds an idle queue pair, for datagrams or for a reliable connection.
func (e *Engine) NewQP(number uint32, datagram bool, queues Queues) *QP {
	qp := &QP{engine: e, queues: queues, number: number, datagram: datagram}
	e.qps = append(e.qps, qp)
	return qp
}

// Destroy removes the queue pair, and completes nothing.
func (qp *QP) Destroy() {
	qp.engine.qps = slices.DeleteFunc(qp.engine.qps, func(other *QP) bool { return other == qp })
}

// State returns the state, which a failure can change.
func (qp *QP) State() State { return qp.state }

// Reset forgets all work, and completes nothing.
func (qp *QP) Reset() { qp.state, qp.requester, qp.responder = Idle, requester{}, responder{} }

// StartReceiving moves to ReadyToReceive, expecting that sequence number.
func (qp *QP) StartReceiving(firstPSN uint32) {
	qp.state, qp.responder = ReadyToReceive, responder{expected: psn(firstPSN & mask24)}
}

// StartSending moves to ReadyToSend, starting at that sequence number.
func (qp *QP) StartSending(firstPSN uint32) {
	p := psn(firstPSN & mask24)
	qp.state, qp.requester = ReadyToSend, requester{oldest: p, cursor: p, highest: p, unassigned: p}
}

// Flush moves to Error, and completes everything posted so far as Flushed.
// Nothing else does: devices differ in when they flush.
func (qp *QP) Flush() {
	qp.state = Error
	for _, w := range qp.inFlight {
		qp.finish(&w.Request, Flushed)
	}
	qp.inFlight = nil
	for r, ok := qp.queues.NextRequest(); ok; r, ok = qp.queues.NextRequest() {
		qp.finish(&r, Flushed)
	}
	qp.failReceive(Flushed)
	for r, ok := qp.queues.NextReceive(); ok; r, ok = qp.queues.NextReceive() {
		qp.queues.Complete(Completion{Index: r.Index, Op: Received, Status: Flushed})
	}
}

func (qp *QP) fail(cause Status, reported bool) {
	qp.state = Error
	qp.queues.Failed(cause, reported)
}

func (qp *QP) finish(r *Request, status Status) {
	if r.Signaled || status != Success {
		qp.queues.Complete(Completion{Index: r.Index, Op: r.Op, Status: status, Len: uint32(r.length()), HasImmediate: r.HasImmediate})
	}
}

func (r *Request) length() uint64 { return totalLen(r.Local) + uint64(len(r.Inline)) }

// gather returns n bytes of a request's data from offset on, or false.
func (qp *QP) gather(r *Request, offset, n int) ([]byte, bool) {
	if len(r.Local) == 0 {
		return r.Inline[offset:][:n], true
	}
	data := make([]byte, n)
	return data, transfer(qp.queues, r.Local, uint32(offset), data, LocalRead)
}

// input reports whether the packet was one that this queue pair can take.
func (qp *QP) input(p *pdu, from Address, ipHeader []byte) bool {
	switch {
	case qp.state != ReadyToReceive && qp.state != ReadyToSend:
		return false
	case qp.datagram:
		return qp.receiveDatagram(p, from, ipHeader)
	case from.IP != qp.Peer.IP || partsOf[p.opcode]&hasDatagram != 0:
		return false
	case p.opcode >= opReadFirst && p.opcode <= opAtomicAck:
		if qp.state == ReadyToSend {
			qp.takeAnswer(p)
		}
	default:
		qp.takeRequest(p)
	}
	return true
}

func (qp *QP) poll() bool {
	worked := qp.sendReplies()
	switch {
	case qp.state != ReadyToSend:
		return worked
	case qp.datagram:
		return qp.sendDatagrams()
	}
	return qp.sendRequests() || worked
}

func (qp *QP) send(p *pdu) {
	p.qp = qp.PeerQP
	qp.sendTo(p, qp.Peer, qp.Peer.IP == qp.engine.Address.IP)
}

func (qp *QP) sendTo(p *pdu, to Address, inside bool) {
	const ephemeral = 0xc000
	e := qp.engine
	frame := p.frame(e.Address, to, ephemeral|uint16(qp.number^p.qp<<7))
	if inside {
		e.internal = append(e.internal, frame)
	} else {
		e.outgoing = append(e.outgoing, frame)
	}
}

// packets returns how many it takes to carry n bytes.
func (qp *QP) packets(n uint32) int { return int(max(1, (int64(n)+int64(qp.MTU)-1)/int64(qp.MTU))) }

func (qp *QP) ackTimeout() time.Duration { return 4096 * time.Nanosecond << (qp.Timeout & 31) }

// rnrDelay decodes a timer code. From 2 on, delays double every second step;
// 0 is the step after 31.
func rnrDelay(code uint8) time.Duration {
	const unit = 10 * time.Microsecond
	switch code {
	case 0:
		code = 32
	case 1:
		return unit
	}
	return unit * time.Duration(2+code%2) << (code/2 - 1)
}
