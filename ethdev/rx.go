package ethdev

import "github.com/gopmd/gopmd/mbuf"

// RxQueue is a lease on a receive queue. One goroutine at a time may use it.
type RxQueue struct {
	guard guard
	q     *Queue // nil once released
}

// Receive stores waiting packets in a prefix of bufs and returns its length.
// The caller owns them. It never blocks, and returns 0 once the port is closed.
func (rx *RxQueue) Receive(bufs []mbuf.Buf) int {
	q := rx.q
	if debugging {
		rx.guard.enter(q)
		defer rx.guard.leave()
	}
	if q == nil || len(bufs) == 0 {
		return 0
	}
	if !q.beginPlain() {
		return q.receiveMirrored(bufs)
	}
	n, bytes := q.receiver.Receive(q, bufs)
	if n > 0 {
		q.moved(n, bytes)
	}
	return n
}

// Err returns nil while more packets may come. Then it returns io.EOF if the
// input simply ended, as a file does, and otherwise an error with the cause,
// such as ErrClosed. A link that is merely down is no error.
func (rx *RxQueue) Err() error { return rx.q.err() }

// Release ends the lease. It may be called more than once.
func (rx *RxQueue) Release() {
	if rx.q != nil {
		rx.q.release()
		rx.q = nil
	}
}
