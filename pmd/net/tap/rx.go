package tap

import (
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/internal/netif/frameio"
)

type receiver struct {
	fd    int
	iface *netif.Interface
	file  *frameio.File
	port  uint16
	// last is the length of the previous frame, and the guess for the next:
	// large segments come in runs, and a right guess saves a copy.
	last int
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	cache := q.Cache()
	for range bufs {
		if cache.AllocPackets(bufs[n:n+1], r.port, 0) == 0 {
			if r.poll()&unix.POLLIN != 0 {
				q.Count(ethdev.RxNoBuffer, 1)
			} else if err := r.iface.Err(); err != nil {
				q.End(err)
			}
			break
		}
		b := bufs[n]
		header, errno := r.file.Read(cache, b, r.last)
		r.last = b.Len()
		if errno == 0 && frameio.Accept(q, header, b) {
			n++
			bytes += b.Len()
			continue
		}
		cache.Free(b)
		switch errno {
		case 0:
		case unix.ENOBUFS:
			q.Count(ethdev.RxNoBuffer, 1)
		case unix.EMSGSIZE:
			q.Count(ethdev.RxTooLong, 1)
		case unix.EINVAL: // a segment that no virtio-net header can describe
			q.Count(ethdev.RxError, 1)
		case unix.EBADFD:
			q.End(r.iface.GoneError())
			return n, bytes
		default: // nothing is waiting, or the port has stopped
			return n, bytes
		}
	}
	return n, bytes
}

func (r *receiver) poll() (events int16) {
	fds := [1]unix.PollFd{{Fd: int32(r.fd), Events: unix.POLLIN}}
	_, _ = unix.Ppoll(fds[:], new(unix.Timespec), nil) // a failure leaves no events
	return fds[0].Revents
}

func (r *receiver) Arm(*ethdev.Queue) (fd int, ready bool) { return r.fd, r.poll() != 0 }

func (r *receiver) Disarm(*ethdev.Queue) {}
