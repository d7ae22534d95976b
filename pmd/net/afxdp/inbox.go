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

	mu    sync.Mutex // not needed for first alone
	all   []*receiver
	turn  int
	armed bool
	_     cpu.CacheLinePad
}

func (in *inbox) add(r *receiver) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if r.sender == nil {
		if err := in.watch(unix.EPOLL_CTL_ADD, r); err != nil {
			return err
		}
	}
	if in.first == nil {
		in.first = r
	}
	in.all = append(in.all, r)
	in.several.Store(len(in.all) > 1)
	return nil
}

func (in *inbox) watch(change int, r *receiver) error {
	return unix.EpollCtl(in.epoll, change, r.FD, &unix.EpollEvent{Events: unix.EPOLLIN})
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

// Arm starts to watch the sockets that also send. The kernel would tell a
// standing watcher of every packet that they have sent.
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
	if ready || fd < 0 || in.armed {
		return fd, ready
	}
	in.armed = true
	for _, r := range in.all {
		if r.sender != nil && in.watch(unix.EPOLL_CTL_ADD, r) != nil {
			in.disarm()
			return -1, false
		}
	}
	return fd, ready
}

func (in *inbox) Disarm(*ethdev.Queue) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.disarm()
}

func (in *inbox) disarm() {
	for _, r := range in.all {
		if in.armed && r.sender != nil {
			_ = in.watch(unix.EPOLL_CTL_DEL, r) // fails only if Arm did not get so far
		}
	}
	in.armed = false
}
