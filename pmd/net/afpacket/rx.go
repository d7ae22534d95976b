package afpacket

import (
	"sync/atomic"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/vnet"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/internal/netif/frameio"
)

// receiver reads a ring. A frame too large for its slot keeps its place there,
// marked TP_STATUS_COPY, and waits whole in the socket's own queue.
type receiver struct {
	ring
	fd      int
	large   *frameio.File
	port    uint16
	ownOnly *atomic.Bool
	iface   *netif.Interface
	_       cpu.CacheLinePad
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	waiting := r.waiting(min(len(bufs), len(r.slots)))
	if waiting == 0 {
		if r.iface.Gone() && r.waiting(1) == 0 { // a last frame may have come in between
			q.End(r.iface.Err())
		}
		return 0, 0
	}
	bufs = bufs[:q.Cache().AllocPackets(bufs[:waiting], r.port, 0)]
	if len(bufs) < waiting {
		q.Count(ethdev.RxNoBuffer, 1)
	}
	ownOnly := r.ownOnly.Load()
	for _, b := range bufs {
		s := r.slots[r.next]
		// Before Linux 6.2 a fanout group cannot be told to ignore outgoing frames.
		kind := s[packetTypeAt]
		wanted := kind != unix.PACKET_OUTGOING && (kind != unix.PACKET_OTHERHOST || !ownOnly)
		if r.fetch(q, s, b) && wanted && describe(q, s, b) {
			bufs[n] = b
			n++
			bytes += b.Len()
		} else {
			q.Cache().Free(b)
		}
		s.setStatus(unix.TP_STATUS_KERNEL)
		r.next = r.after(r.next)
	}
	return n, bytes
}

// waiting counts the filled slots, up to limit.
func (r *receiver) waiting(limit int) (n int) {
	for i := r.next; n < limit && r.slots[i].status()&unix.TP_STATUS_USER != 0; i = r.after(i) {
		n++
	}
	return n
}

// fetch puts a slot's frame in b, or counts why it cannot.
func (r *receiver) fetch(q *ethdev.Queue, s slot, b mbuf.Buf) bool {
	h := s.header()
	length := int(h.Len)
	switch {
	case h.Status&unix.TP_STATUS_COPY != 0:
		return r.fetchLarge(q, b, length)
	case h.Snaplen < h.Len: // the socket's queue was full
		q.Count(ethdev.RxMissed, 1)
		return false
	case length <= b.Tailroom():
		copy(b.SetLen(length), s[h.Mac:])
	case !q.Cache().Write(b, s[h.Mac:][:length]):
		q.Count(ethdev.RxNoBuffer, 1)
		return false
	}
	return true
}

func (r *receiver) fetchLarge(q *ethdev.Queue, b mbuf.Buf, length int) bool {
	_, errno := r.large.Read(q.Cache(), b, length)
	for errno == unix.ENETDOWN { // reported once, ahead of the frames, each time the link goes down
		_, errno = r.large.Read(q.Cache(), b, length)
	}
	switch {
	case errno == unix.ENOBUFS:
		q.Count(ethdev.RxNoBuffer, 1)
	case errno == unix.EMSGSIZE:
		q.Count(ethdev.RxTooLong, 1)
	case errno != 0 || b.Len() != length:
		q.Count(ethdev.RxError, 1)
	default:
		return true
	}
	return false
}

// describe applies what the slot says about its frame, or counts why it cannot.
// The virtio-net header describes the frame without the tag that Linux took out.
func describe(q *ethdev.Queue, s slot, b mbuf.Buf) bool {
	h := s.header()
	if !frameio.Accept(q, (*vnet.NativeHeader)(s[h.Mac-vnet.Len:]), b) {
		return false
	}
	if h.Status&unix.TP_STATUS_VLAN_VALID == 0 {
		return true
	}
	if b.SegmentSize() == 0 && b.Len()+packet.VLANLen > q.MaxFrame() {
		q.Count(ethdev.RxTooLong, 1)
		return false
	}
	b.SetVLAN(mbuf.VLAN{TPID: h.Vlan_tpid, TCI: h.Vlan_tci})
	_, ok := packet.InsertVLAN(q.Cache(), b)
	if !ok {
		q.Count(ethdev.RxNoBuffer, 1)
	}
	return ok
}

func (r *receiver) Arm(*ethdev.Queue) (fd int, ready bool) {
	// A link that went down left an error, which would end every sleep at once.
	_, _ = unix.GetsockoptInt(r.fd, unix.SOL_SOCKET, unix.SO_ERROR)
	return r.fd, r.waiting(1) > 0 || r.iface.Gone()
}

func (r *receiver) Disarm(*ethdev.Queue) {}
