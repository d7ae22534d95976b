package memif

import (
	"errors"
	"slices"

	"github.com/gopmd/gopmd/internal/eventfd"
)

var errJammed = errors.New("the peer filled the counter of an interrupt's eventfd")

// signal wakes whoever sleeps on the ring. Any goroutine may call it.
func (r *ring) signal() {
	if r.interrupt.Full() {
		r.session.abort(errJammed)
	} else {
		r.interrupt.Signal()
	}
}

// watchInterrupts frees a signal whose counter was filled after it had looked.
// It runs until the session's last holder lets go.
func (s *session) watchInterrupts() {
	guard := new(eventfd.Guard)
	for _, r := range slices.Concat(s.rx, s.tx) {
		guard.Add(r.interrupt)
	}
	stop := guard.Watch(func() { s.abort(errJammed) })
	s.cleanup = slices.Insert(s.cleanup, 0, func() error { stop(); return nil })
}
