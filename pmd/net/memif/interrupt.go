package memif

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/eventfd"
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

// shareQueues deals the receiving rings out to so many queues, as a client may
// have more. Each of the first rings then stands for its queue's.
func (s *session) shareQueues(queues int) error {
	for i := queues; i < len(s.rx); i++ {
		first := s.rx[i%queues]
		first.siblings = append(first.siblings, s.rx[i])
	}
	for _, first := range s.rx[:min(queues, len(s.rx)-queues)] {
		set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			return fmt.Errorf("making an epoll set: %w; raise ulimit -n", err)
		}
		s.cleanup = append(s.cleanup, func() error { return unix.Close(set) })
		for _, r := range append([]*ring{first}, first.siblings...) {
			if err := unix.EpollCtl(set, unix.EPOLL_CTL_ADD, int(r.interrupt), &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
				return fmt.Errorf("watching a ring's interrupt: %w", err)
			}
			r.wake = set
		}
	}
	return nil
}
