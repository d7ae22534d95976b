package rdma

import (
	"errors"
	"fmt"
	"math/rand/v2"
)

// ErrFailed is wrapped by the errors of a queue pair that had a request fail, or
// was flushed. Close it and make another.
var ErrFailed = errors.New("the queue pair has failed")

var errNoUD = fmt.Errorf("%w: the device has no datagram queue pairs; use RC", errors.ErrUnsupported)

type state uint8

const (
	unconnected state = iota
	ready
	broken
	closed
)

var stateErrors = [...]error{unconnected: errors.New("the queue pair is not connected"), broken: ErrFailed, closed: closedError("queue pair")}

// QP is a queue pair: a send queue and a receive queue.
type QP struct {
	// Each is guarded by the lock of its completion queue.
	sends, recvs queue
	number       uint32
	state        state // written under the device's lock and both of those
	// What one send may hold.
	maxLength uint64
	maxInline int

	backend QPBackend
	config  QPConfig
	local   Endpoint
	pd      *PD
	masked  maskedAtomic // guarded as sends is
	resource
}

// queue remembers the unfinished requests, from tail to head.
type queue struct {
	cq               *CQ
	slots            []slot
	head, tail, mask uint32
}

type slot struct {
	id     uint64
	length uint32
	op     Op
}

func newQueue(cq *CQ, depth int) queue {
	cq.promised += depth
	return queue{cq: cq, slots: make([]slot, depth), mask: uint32(depth - 1)}
}

func (q *queue) room() int { return len(q.slots) - int(q.head-q.tail) }

func (q *queue) push(s slot) {
	q.slots[q.head&q.mask] = s
	q.head++
}

// NewQP makes a queue pair, which accepts receives at once.
func (pd *PD) NewQP(config QPConfig) (*QP, error) {
	d := pd.device
	return create(d, &pd.resource, func() (*QP, error) {
		if err := config.settle(d); err != nil {
			return nil, err
		}
		port, err := d.backend.Port()
		if err != nil {
			return nil, err
		}
		backend, err := pd.backend.NewQP(config, config.SendCQ.backend, config.ReceiveCQ.backend)
		if err != nil {
			return nil, err
		}
		qp := &QP{
			sends: newQueue(config.SendCQ, config.SendDepth), recvs: newQueue(config.ReceiveCQ, config.ReceiveDepth),
			number: backend.Number(), backend: backend, config: config, pd: pd,
		}
		qp.local = Endpoint{Addr: port.Addr, QPN: qp.number, PSN: rand.Uint32() & max24, QKey: config.QKey, MTU: port.MTU, Reads: d.capabilities.MaxReads}
		qp.local.MaskedAtomics = d.capabilities.MaskedAtomics == Native
		pd.adopt(&qp.resource, "queue pair", qp.destroy)
		qp.quietly(func() { qp.sends.cq.qps[qp.number], qp.recvs.cq.qps[qp.number] = qp, qp })
		if config.Transport == UD {
			if err := qp.start(qp.local, Endpoint{}); err != nil {
				return nil, errors.Join(err, qp.close())
			}
		}
		return qp, nil
	})
}

// quietly runs f between bursts. The device's lock, which the caller holds, keeps
// two goroutines from taking these locks in opposite orders.
func (qp *QP) quietly(f func()) {
	qp.sends.cq.mu.Lock()
	defer qp.sends.cq.mu.Unlock()
	if qp.recvs.cq != qp.sends.cq {
		qp.recvs.cq.mu.Lock()
		defer qp.recvs.cq.mu.Unlock()
	}
	f()
}

func (qp *QP) start(local, peer Endpoint) (err error) {
	qp.quietly(func() {
		if err = qp.backend.Start(local, peer); err != nil {
			return
		}
		qp.state, qp.maxLength, qp.maxInline = ready, maxMessage, min(qp.config.Inline, local.MTU)
		qp.masked.native = local.MaskedAtomics && peer.MaskedAtomics
		if qp.config.Transport == UD {
			qp.maxLength = uint64(local.MTU)
		}
	})
	return err
}

// Number returns the queue pair's number, as completions and peers name it.
func (qp *QP) Number() uint32 { return qp.number }

// PD returns the queue pair's protection domain.
func (qp *QP) PD() *PD { return qp.pd }

// Config returns the queue pair's configuration, with its defaults filled in.
func (qp *QP) Config() QPConfig { return qp.config }

// Flush fails the queue pair: its unfinished requests complete as [Flushed], and
// it takes no more. Polling a failed request does the same.
func (qp *QP) Flush() error {
	return qp.pd.device.control(&qp.resource, func() (err error) {
		if qp.state != broken {
			qp.quietly(func() { qp.state, err = broken, qp.backend.Flush() })
		}
		return err
	})
}

// Close ends the queue pair. Its unfinished requests and unpolled completions are
// dropped, and the memory that they name is the application's again.
func (qp *QP) Close() error { return qp.pd.device.closeResource(&qp.resource) }

func (qp *QP) destroy() (err error) {
	qp.quietly(func() {
		qp.state = closed
		if err = qp.backend.Close(); err != nil {
			return
		}
		for _, q := range []*queue{&qp.sends, &qp.recvs} {
			q.cq.promised -= len(q.slots)
			q.cq.forget(qp)
		}
	})
	return err
}
