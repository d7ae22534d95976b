package ethdev

import (
	"io"

	"github.com/gopmd/gopmd/internal/device/mirror"
	"github.com/gopmd/gopmd/mbuf"
)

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
		return q.receiveDetoured(bufs)
	}
	n, bytes := q.receiver.Receive(q, bufs)
	if n > 0 {
		if q.gate.Load() > frameLimitBits { // the packets may have arrived after a rule did
			return q.deliver(bufs[:q.sift(bufs[:n])])
		}
		q.moved(n, bytes)
	}
	return n
}

// Err returns nil while more packets may come. Then it returns io.EOF if the
// input simply ended, as a file does, and otherwise an error with the cause,
// such as ErrClosed. A link that is merely down is no error.
func (rx *RxQueue) Err() error {
	if q := rx.q; q != nil && q.end == io.EOF && q.awaitsOthers() { //nolint:errorlint // as in Queue.err
		return nil
	}
	return rx.q.err()
}

// Release ends the lease. It may be called more than once.
func (rx *RxQueue) Release() {
	if rx.q != nil {
		rx.q.finish()
		rx.q.release()
		rx.q = nil
	}
}

// rxHook does in software what a device does not, to a burst that is not empty. It
// runs on the queue's goroutine, before flow rules. It moves the packets that it keeps
// to the front, in order, and returns their number; the rest go to Queue.drop.
type rxHook func(q *Queue, bufs []mbuf.Buf) int

// setHook replaces the queue's hook, or removes it if hook is nil. A burst that is
// under way may still use the old one. It needs port.mu.
func (q *Queue) setHook(hook rxHook) {
	q.hook.Store(&hook)
	q.setDetour(detourHook, hook != nil)
}

// receiveDetoured is Receive on a queue that has a detour, or is closed. The counters
// and a capture see what the program gets, as they do when the device filters.
func (q *Queue) receiveDetoured(bufs []mbuf.Buf) int {
	if !q.begin() {
		return 0
	}
	if q.steered() {
		n := q.receiveSteered(bufs)
		if q.end != nil {
			q.finish()
		}
		return q.deliver(bufs[:n])
	}
	n, _ := q.receiver.Receive(q, bufs)
	return q.deliver(bufs[:q.sift(bufs[:n])])
}

// sift takes packets from the device through the hook and the flow rules, as a hook does.
func (q *Queue) sift(bufs []mbuf.Buf) int {
	n := len(bufs)
	if n == 0 {
		return 0
	}
	q.worker.Moved, q.sifted = true, true
	if hook := q.hook.Load(); hook != nil && *hook != nil {
		n = (*hook)(q, bufs)
	}
	if q.steered() {
		n = q.steer(bufs[:n])
	}
	return n
}

func (q *Queue) deliver(bufs []mbuf.Buf) int {
	if len(bufs) > 0 {
		if ring := q.mirror.Load(); ring != nil {
			ring.Record(mirror.Moved, bufs...)
		}
		q.moved(len(bufs), mbuf.Summarize(bufs).Bytes)
	}
	return len(bufs)
}
