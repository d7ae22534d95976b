package afpacket

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/internal/netif"
)

// receiver is a receive queue. No one socket can take every frame, so filters deal
// them out to a lane for each kind, and their times of arrival restore the order.
type receiver struct {
	lanes []*lane
	iface *netif.Interface
	// epoll holds the lanes only while armed, as it would cost Linux a call for each frame.
	epoll int
	armed bool
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	gone := r.iface.Gone() // first, so that no frame can follow the last look
	var oldest *lane
	for _, l := range r.lanes {
		switch {
		case l.slots == nil:
			more, length := l.receiveSingly(q, bufs[n:])
			n, bytes, gone = n+more, bytes+length, gone && !l.queued()
		case !l.filled():
			l.idle(q)
		case oldest == nil || l.arrival(l.next) < oldest.arrival(oldest.next):
			oldest = l
		}
	}
	if oldest == nil {
		if gone {
			q.End(r.iface.Err())
		}
		return n, bytes
	}
	if n == len(bufs) {
		return n, bytes
	}
	// Counting comes first: whatever preceded these frames then shows in the other lanes.
	waiting := oldest.waiting(len(bufs) - n)
	for _, l := range r.lanes {
		if l != oldest && l.filled() {
			waiting = oldest.arrivedBy(l.arrival(l.next), waiting)
		}
	}
	more, length := oldest.receive(q, bufs[n:], waiting)
	return n + more, bytes + length
}

func (r *receiver) Arm(q *ethdev.Queue) (fd int, ready bool) {
	fd = r.epoll
	for _, l := range r.lanes {
		// A link that went down left an error, which would end every sleep at once.
		_, _ = unix.GetsockoptInt(l.fd, unix.SOL_SOCKET, unix.SO_ERROR)
		if l.slots != nil {
			l.checkForStall(q)
		}
		err := unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, l.fd, &unix.EpollEvent{Events: unix.EPOLLIN})
		if err != nil && !errors.Is(err, unix.EEXIST) {
			fd = -1
		}
		ready = ready || l.filled() || l.slots == nil && l.queued()
	}
	r.armed = true
	return fd, ready || r.iface.Gone()
}

func (r *receiver) Disarm(*ethdev.Queue) {
	if r.armed {
		for _, l := range r.lanes {
			_ = unix.EpollCtl(r.epoll, unix.EPOLL_CTL_DEL, l.fd, nil) // fails only if adding did
		}
	}
	r.armed = false
}
