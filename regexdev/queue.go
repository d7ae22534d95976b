package regexdev

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/device/accel"
)

// QueuePair is a lease on a queue pair. One goroutine at a time may use it.
type QueuePair struct {
	device *Device
	engine QueueBackend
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
	flight, err := d.life.Lease(index, func() accel.Engine { return d.engines[index] }, abandon)
	if err != nil {
		return nil, err
	}
	return &QueuePair{d, d.engines[index], flight}, nil
}

// Enqueue takes a prefix of ops and returns its length. It takes fewer only if
// the queue pair is full or the device closed: an operation that cannot be done
// is taken too, and is dequeued with the reason.
func (qp *QueuePair) Enqueue(ops []*Op) int {
	if qp.Err() != nil {
		return 0
	}
	if ops = qp.flight.Push(ops); len(ops) == 0 {
		return 0
	}
	for _, op := range ops {
		op.Matches, op.Overflow = op.Matches[:0], false
		op.Status = op.check(&qp.device.capabilities)
	}
	qp.engine.Submit(ops)
	qp.flight.Moved(countEnqueued, len(ops))
	return len(ops)
}

// Dequeue stores finished operations in a prefix of ops, in the order in which
// they were enqueued, and returns its length. It does not wait for any.
func (qp *QueuePair) Dequeue(ops []*Op) int {
	return qp.collect(ops[:min(len(ops), qp.flight.Poll())])
}

func (qp *QueuePair) collect(ops []*Op) (n int) {
	var bytes, matches uint64
	for ; n < len(ops) && qp.flight.At(n).Status != Pending; n++ {
		op := qp.flight.At(n)
		switch ops[n] = op; op.Status {
		case OK:
			bytes, matches = bytes+uint64(op.Len()), matches+uint64(len(op.Matches))
			if op.Overflow {
				qp.flight.Count(countOverflows, 1)
			}
		case DeviceError:
			qp.flight.Count(countDeviceErrors, 1)
		case Aborted:
			qp.flight.Count(countAborted, 1)
		default:
			qp.flight.Count(countInvalid, 1)
		}
	}
	if n > 0 {
		qp.flight.Pop(n)
		qp.flight.Moved(countDequeued, n)
		qp.flight.Count(countBytes, bytes)
		qp.flight.Count(countMatches, matches)
	}
	return n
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
func (qp *QueuePair) Release() { qp.flight.Release(qp.collect) }
