package mlx5model

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

// requestsPerPoll bounds one queue's share of a Poll.
const requestsPerPoll = 256

// queueState is what the packet path needs to know of a queue's state.
type queueState int

const (
	stopped queueState = iota
	ready
	failed
)

// sendQueue is the ring of work requests of an SQ or a QP.
type sendQueue struct {
	owner          *object
	memory, record pages
	logSize        uint32 // in blocks
	pd, userIndex  uint32
	uar            *uar
	cq             *cq
	flushes        bool
	follows        bool // a SEND_EN can stand in for its doorbell
	// onError moves the owner to its error state.
	onError func()

	state              queueState
	rings              uint64 // the UAR's count when the record was last read
	producer, consumer uint16
	recorded           uint16 // what the record then said
	request            request
}

// request is a work request. It and its bytes are valid until its handler returns.
type request struct {
	queue *sendQueue
	ctrl  prm.CtrlSeg
	body  []byte // after the control segment
	// byteCount may be set for the completion.
	byteCount uint32
}

// requestHandler runs a request. It returns nil, errNotYet, or an error from fail.
type requestHandler func(*Model, *request) error

// errNotYet leaves a request at the head of its queue, for the next Poll.
var errNotYet = errors.New("the request must wait")

const anyOpmod = -1

type requestKey struct {
	kind   Kind
	opcode prm.WQEOpcode
	opmod  int
}

var requestHandlers = map[requestKey]requestHandler{}

// addRequest serves an opcode on a QP or SQ. A given opmod comes before anyOpmod.
func addRequest(kind Kind, opcode prm.WQEOpcode, opmod int, h requestHandler) {
	key := requestKey{kind, opcode, opmod}
	if requestHandlers[key] != nil {
		panic(fmt.Sprintf("model: two handlers for request %v", key))
	}
	requestHandlers[key] = h
}

func init() {
	nop := func(*Model, *request) error { return nil }
	addRequest(QP, prm.WQENop, anyOpmod, nop)
	addRequest(SQ, prm.WQENop, anyOpmod, nop)
}

// failure is the cause of an error completion.
type failure struct {
	syndrome prm.CQESyndrome
	reason   string // empty if the driver is not to blame
}

func (f failure) Error() string { return fmt.Sprintf("%v: %s", f.syndrome, f.reason) }

func fail(syndrome prm.CQESyndrome, format string, args ...any) error {
	return failure{syndrome, fmt.Sprintf(format, args...)}
}

// blame returns an error's syndrome, and records its reason. An error of a key
// or of the bus is a local protection error.
func (m *Model) blame(o *object, index uint16, err error) prm.CQESyndrome {
	var f failure
	if !errors.As(err, &f) {
		f = failure{prm.SyndromeLocalProtection, err.Error()}
	}
	if f.reason != "" {
		m.complain("%s %#x, request %d: %v", o.kind, o.id, index, f)
	}
	return f.syndrome
}

// watch has Poll run a queue for as long as its owner lives.
func (m *Model) watch(q *sendQueue) {
	m.senders = append(m.senders, q)
	q.owner.release = func() { m.senders = without(m.senders, q) }
}

func (q *sendQueue) setState(s queueState) {
	if q.state = s; s == stopped {
		q.producer, q.consumer, q.recorded = 0, 0, 0
	}
}

func (m *Model) runSendQueue(q *sendQueue) (worked bool) {
	if q.state == stopped || q.state == failed && !q.flushes {
		q.rings = q.uar.rings
		return false
	}
	if q.rings != q.uar.rings {
		// The doorbell may be another queue's, and must not undo a SEND_EN.
		if recorded := uint16(m.readRecord(&q.record, prm.RecordSend)); !q.follows || recorded != q.recorded {
			q.producer, q.recorded = recorded, recorded
		}
		q.rings = q.uar.rings
	}
	for range requestsPerPoll {
		if q.consumer == q.producer || q.state == failed && !q.flushes || !m.runRequest(q) {
			break
		}
		worked = true
	}
	return worked
}

// runRequest runs or flushes the request at the head, unless that must wait.
func (m *Model) runRequest(q *sendQueue) bool {
	r := &q.request
	blocks, err := m.fetch(q, r)
	flushing := q.state == failed
	switch {
	case flushing:
		err = failure{syndrome: prm.SyndromeFlushed}
	case err != nil:
	case m.faults.send != 0:
		err, m.faults.send = failure{syndrome: m.faults.send}, 0
	default:
		if err = m.dispatch(r); errors.Is(err, errNotYet) {
			return false
		}
	}
	var cqe prm.CQE
	cqe.UserIndex.Set(q.userIndex)
	cqe.OpcodeQPN.Set(uint32(r.ctrl.Opcode())<<24 | q.owner.id)
	cqe.WQECounter.Set(q.consumer)
	switch mode := r.ctrl.Flags & (prm.CtrlCompletion | prm.CtrlFirstErrorOnly); {
	case err == nil && mode&prm.CtrlCompletion != 0:
		cqe.ByteCount.Set(r.byteCount)
		m.complete(q.cq, prm.CQERequest, &cqe)
	case err != nil && (!flushing || mode != prm.CtrlFirstErrorOnly):
		q.onError()
		m.completeInError(q.cq, prm.CQERequestError, &cqe, m.blame(q.owner, q.consumer, err))
	}
	q.consumer += blocks
	return true
}

func (m *Model) completeInError(q *cq, kind prm.CQEOpcode, cqe *prm.CQE, syndrome prm.CQESyndrome) {
	cqe.Timestamp.Set(uint64(syndrome)) // where a prm.ErrorCQE has it
	m.complete(q, kind, cqe)
}

// fetch reads the request at the head, and returns how many blocks to pass.
func (m *Model) fetch(q *sendQueue, r *request) (blocks uint16, err error) {
	*r = request{queue: q}
	posted, wqe := q.producer-q.consumer, m.scratch.request[:]
	if uint32(posted) > 1<<q.logSize {
		return posted, fail(prm.SyndromeLocalOperation, "the doorbell record is %d blocks ahead, in a ring of %d", posted, 1<<q.logSize)
	}
	for need := uint16(1); blocks < need; blocks++ {
		at := uint64(q.consumer+blocks) & (1<<q.logSize - 1) * prm.BlockSize
		if err := m.copyPages(&q.memory, at, wqe[blocks*prm.BlockSize:][:prm.BlockSize], sim.Read); err != nil {
			return posted, err
		}
		r.ctrl = *prm.View[prm.CtrlSeg](wqe)
		need = uint16(alignUp(r.ctrl.Segments()*prm.SegmentSize, prm.BlockSize) / prm.BlockSize)
		if need == 0 || need > posted {
			return 1, fail(prm.SyndromeLocalOperation, "it has %d segments, and %d blocks are posted", r.ctrl.Segments(), posted)
		}
	}
	if r.ctrl.QPN() != q.owner.id || r.ctrl.Index() != q.consumer {
		return blocks, fail(prm.SyndromeLocalOperation, "it says that it is request %d of queue %#x", r.ctrl.Index(), r.ctrl.QPN())
	}
	m.usage.PCIe.read(int(blocks) * prm.BlockSize)
	r.body = wqe[prm.SegmentSize : r.ctrl.Segments()*prm.SegmentSize]
	if m.record.watcher != nil {
		m.record.watcher(wqe[:prm.SegmentSize+len(r.body)])
	}
	return blocks, nil
}

func (m *Model) dispatch(r *request) error {
	for _, opmod := range [...]int{int(r.ctrl.Opmod()), anyOpmod} {
		if h := requestHandlers[requestKey{r.queue.owner.kind, r.ctrl.Opcode(), opmod}]; h != nil {
			return h(m, r)
		}
	}
	return fail(prm.SyndromeLocalOperation, "unknown opcode %#x, opmod %#x", uint8(r.ctrl.Opcode()), r.ctrl.Opmod())
}

// gather appends the data of every pointer and inline segment, up to limit in all.
func (m *Model) gather(to, segments []byte, pd uint32, limit int) (_ []byte, err error) {
	for len(segments) > 0 && err == nil {
		to, segments, err = m.gatherOne(to, segments, pd, limit)
	}
	return to, err
}

func (m *Model) gatherOne(to, segments []byte, pd uint32, limit int) (_, rest []byte, _ error) {
	seg := prm.View[prm.DataSeg](segments)
	count := seg.ByteCount.Get()
	n := int(count &^ prm.InlineData)
	if count == 0 || n > limit-len(to) { // a count of 0 means 2 GiB
		return to, nil, fail(prm.SyndromeLocalLength, "a segment's byte count is %#x, with room for %d", count, limit-len(to))
	}
	if count&prm.InlineData != 0 {
		if 4+n > len(segments) {
			return to, nil, fail(prm.SyndromeLocalOperation, "%d inline bytes run past the request", n)
		}
		return append(to, segments[4:4+n]...), segments[alignUp(4+n, prm.SegmentSize):], nil
	}
	m.usage.PCIe.read(n)
	to = slices.Grow(to, n)[:len(to)+n]
	return to, segments[prm.SegmentSize:], m.copyKey(seg.Key.Get(), seg.Addr.Get(), to[len(to)-n:], localRead(pd))
}
