package memif

import (
	"errors"
	"slices"
	"time"
)

// The peer shares each ring's eventfd, flags and all. If it makes one blocking
// and fills its counter, a write waits until somebody reads.

// jamCheck bounds how long a peer that does so at just the wrong moment holds a queue.
const jamCheck = 250 * time.Millisecond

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
	rings, stop, stopped := slices.Concat(s.rx, s.tx), make(chan struct{}), make(chan struct{})
	s.cleanup = slices.Insert(s.cleanup, 0, func() error { close(stop); <-stopped; return nil })
	go func() {
		defer close(stopped)
		for tick := time.Tick(jamCheck); ; {
			select {
			case <-stop:
				return
			case <-tick:
			}
			for _, r := range rings {
				if r.interrupt.Full() {
					s.abort(errJammed)
					r.interrupt.Clear()
				}
			}
		}
	}()
}
