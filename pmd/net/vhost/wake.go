package vhost

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
)

// bell is what a receive queue sleeps on. It is an epoll set of the queue's
// own, as the guest's kick descriptor may be closed during a sleep. Its members
// are edge-triggered, so none is ever read.
type bell struct {
	set     int
	changed eventfd.FD // a ring has started
}

func newBell() (b bell, err error) {
	if b.changed, err = eventfd.New(); err != nil {
		return b, err
	}
	if b.set, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		b.changed.Close()
		return b, fmt.Errorf("making an epoll set: %w; raise ulimit -n", err)
	}
	if err = b.watch(b.changed); err != nil {
		b.close()
	}
	return b, err
}

func (b *bell) watch(fd eventfd.FD) error {
	if fd < 0 {
		return nil
	}
	if err := unix.EpollCtl(b.set, unix.EPOLL_CTL_ADD, int(fd), &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}); err != nil {
		return fmt.Errorf("watching for kicks: %w", err)
	}
	return nil
}

func (b *bell) forget(fd eventfd.FD) {
	if fd >= 0 {
		_ = unix.EpollCtl(b.set, unix.EPOLL_CTL_DEL, int(fd), nil) // watch added it
	}
}

func (b *bell) clear() {
	var events [1 + vhostuser.MaxRings/2]unix.EpollEvent
	_, _ = unix.EpollWait(b.set, events[:], 0) // at worst the next sleep ends early
}

func (b *bell) close() {
	b.changed.Close()
	_ = unix.Close(b.set)
}

func (rx *receiver) Arm(*ethdev.Queue) (fd int, ready bool) {
	fd = rx.bell.set
	for i := range rx.gates {
		g := &rx.gates[i]
		if r := g.enter(); r != nil {
			if r.kick < 0 { // the guest expects to be polled
				fd = -1
			} else if r.arm() {
				ready = true
			}
			g.leave()
		}
	}
	return fd, ready
}

// arm asks for kicks, and reports whether a frame has come already.
func (r *ring) arm() (ready bool) {
	ready = true // also after a fault, which Receive will report
	shm.Guard(func() {
		r.wantKicks(true)
		barrier.Full() // either the guest sees the request, or we see its buffer
		available, err := r.available(r.next)
		ready = available || err != nil
	})
	return ready
}

func (rx *receiver) Disarm(*ethdev.Queue) {
	for i := range rx.gates {
		g := &rx.gates[i]
		if r := g.enter(); r != nil {
			shm.Guard(func() { r.wantKicks(false) })
			g.leave()
		}
	}
	rx.bell.clear()
}
