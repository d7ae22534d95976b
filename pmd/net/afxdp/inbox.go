package afxdp

import (
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// inbox is a receive queue of the port. It reads one or more sockets in turn.
type inbox struct {
	_       cpu.CacheLinePad
	device  *device
	first   *receiver // stays as long as the port
	several atomic.Bool
	epoll   int // readable while a socket is

	mu   sync.Mutex // not needed for first alone
	all  []*receiver
	turn int
	_    cpu.CacheLinePad
}

func (in *inbox) add(r *receiver) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if err := unix.EpollCtl(in.epoll, unix.EPOLL_CTL_ADD, r.FD, &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
		return err
	}
	if in.first == nil {
		in.first = r
	}
	in.all = append(in.all, r)
	in.several.Store(len(in.all) > 1)
	return nil
}

// remove returns once the queue's goroutine has done with r.
func (in *inbox) remove(r *receiver) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.all = slices.DeleteFunc(in.all, func(other *receiver) bool { return other == r })
	in.several.Store(len(in.all) > 1)
}

func (in *inbox) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	if !in.several.Load() {
		n, bytes = in.first.receive(q, bufs)
	} else if in.mu.TryLock() {
		for left := len(in.all); left > 0 && n < len(bufs); left-- {
			if in.turn++; in.turn >= len(in.all) {
				in.turn = 0
			}
			more, moreBytes := in.all[in.turn].receive(q, bufs[n:])
			n, bytes = n+more, bytes+moreBytes
		}
		in.mu.Unlock()
	}
	if n == 0 && in.device.Gone() {
		q.End(in.device.GoneError())
	}
	return n, bytes
}

// Arm has nothing to ask for: a socket is readable while its ring has packets.
func (in *inbox) Arm(*ethdev.Queue) (fd int, ready bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	fd, ready = in.epoll, in.device.Gone()
	for _, r := range in.all {
		ready = ready || r.Rx.Produced() != r.next
		if r.missing > 0 || r.stalled() { // work that no packet would wake us for
			fd = -1
		}
	}
	return fd, ready
}

func (in *inbox) Disarm(*ethdev.Queue) {}
