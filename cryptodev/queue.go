package cryptodev

import (
	"sync/atomic"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/device/accel"
	"github.com/gopmd/gopmd/internal/proto/span"
)

type queue struct {
	device *Device
	engine QueueBackend
	// retireAt, unless 0, is the count of dequeued operations that a closed
	// session is waiting for.
	retireAt atomic.Uint64
}

// QueuePair is a lease on a queue pair. One goroutine at a time may use it.
type QueuePair struct {
	*queue
	flight accel.Lease[Op]
}

// QueuePair leases the queue pair that has the worker's index. Moving operations
// counts towards the worker's busy share. It is released when the worker returns.
func (d *Device) QueuePair(w *eal.Worker) (*QueuePair, error) {
	qp, err := d.Lease(w.Index())
	if err == nil {
		qp.flight.Bind(w, qp.Release)
	}
	return qp, err
}

// Lease leases a queue pair to the calling goroutine, which must release it.
func (d *Device) Lease(index int) (*QueuePair, error) {
	flight, err := d.life.Lease(index, func() accel.Engine { return d.queues[index].engine }, abandon)
	if err != nil {
		return nil, err
	}
	return &QueuePair{d.queues[index], flight}, nil
}

// Enqueue takes a prefix of ops and returns its length, without blocking. It
// takes fewer only if the queue pair is full or the device closed: an operation
// that cannot be done is taken too, and is dequeued with the reason.
//
// Operations in flight together may run at once, so one must not write what
// another reads or writes.
func (qp *QueuePair) Enqueue(ops []*Op) int {
	if qp.Err() != nil {
		return 0
	}
	if ops = qp.flight.Push(ops); len(ops) == 0 {
		return 0
	}
	for _, op := range ops {
		op.Status = op.check(qp.device)
	}
	qp.engine.Submit(ops)
	qp.flight.Moved(countEnqueued, len(ops))
	return len(ops)
}

// Dequeue stores finished operations in a prefix of ops, in the order in which
// they were enqueued, and returns its length. It does not wait for any.
func (qp *QueuePair) Dequeue(ops []*Op) int {
	if qp.flight.Queue == nil {
		return 0
	}
	n := qp.collect(ops[:min(len(ops), qp.flight.Poll())])
	if at := qp.retireAt.Load(); at != 0 && qp.flight.Popped() >= at && qp.retireAt.CompareAndSwap(at, 0) {
		go qp.device.retireAndLog() // it may wait for firmware, which a worker should not
	}
	return n
}

func (qp *QueuePair) collect(ops []*Op) (n int) {
	var bytes uint64
	for ; n < len(ops); n++ {
		op := qp.flight.At(n)
		if op.Status == OK {
			bytes += uint64(op.Length)
		} else if op.Status == Pending {
			break
		} else {
			qp.failed(op)
		}
		ops[n] = op
	}
	if n > 0 {
		qp.flight.Pop(n)
		qp.flight.Moved(countDequeued, n)
		qp.flight.Count(countBytes, bytes)
	}
	return n
}

func (qp *QueuePair) failed(op *Op) {
	counter := countInvalid
	switch op.Status {
	case AuthFailed:
		counter = countAuthFailed
	case DeviceError:
		counter = countDeviceErrors
	case Aborted:
		counter = countAborted
	}
	qp.flight.Count(counter, 1)
	if counter != countInvalid {
		for piece := range span.Pieces(op.Output(), op.Offset, op.Length) {
			clear(piece.Bytes())
		}
	}
}

func abandon(op *Op) {
	if op.Status == Pending {
		op.Status = Aborted
	}
}

// InFlight returns how many operations have been enqueued and not dequeued.
func (qp *QueuePair) InFlight() int { return qp.flight.InFlight() }

// Err returns nil while the queue pair takes operations, and then [ErrClosed].
func (qp *QueuePair) Err() error { return qp.flight.Err() }

// Release ends the lease. Operations still in flight are the caller's again,
// as if dequeued, and the unfinished ones are [Aborted]. Free their buffers only
// after this. It may be called more than once.
func (qp *QueuePair) Release() {
	qp.flight.Release(qp.collect)
	qp.device.retireAndLog()
}
