package afpacket

import (
	"sync/atomic"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/internal/netif/frameio"
)

// receiver reads a ring. A frame too large for its slot keeps its place there,
// marked TP_STATUS_COPY, and waits whole in the socket's own queue.
type receiver struct {
	ring
	fd       int
	large    *frameio.File
	port     uint16
	ownOnly  *atomic.Bool
	iface    *netif.Interface
	socket   *socket
	missed   missed
	stall    stall
	envelope envelope
	_        cpu.CacheLinePad
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	waiting := r.waiting(min(len(bufs), len(r.slots)))
	if waiting == 0 {
		return r.receiveOnEmptyRing(q, bufs)
	}
	r.stall.watching = false
	bufs = bufs[:q.Cache().AllocPackets(bufs[:waiting], r.port, 0)]
	if len(bufs) < waiting {
		q.Count(ethdev.RxNoBuffer, 1)
	}
	ownOnly := r.ownOnly.Load()
	for _, b := range bufs {
		s := r.slots[r.next]
		h := s.header()
		if r.fetch(q, s, b) && wanted(s[packetTypeAt], ownOnly) &&
			describe(q, b, (*vnet.NativeHeader)(s[h.Mac-vnet.Len:]), h.Status, mbuf.VLAN{TPID: h.Vlan_tpid, TCI: h.Vlan_tci}) {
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

func (r *receiver) receiveOnEmptyRing(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	switch r.stall.polls++; {
	case r.slots == nil:
		return r.receiveSingly(q, bufs)
	case r.iface.Gone() && r.waiting(1) == 0: // a last frame may have come in between
		q.End(r.iface.Err())
	case r.stall.polls%pollsPerCheck == 0:
		r.checkForStall(q)
	}
	return 0, 0
}

// wanted judges a frame by its packet type. Before Linux 6.2 a fanout group
// cannot be told to ignore outgoing frames.
func wanted(kind uint8, ownOnly bool) bool {
	return kind != unix.PACKET_OUTGOING && (kind != unix.PACKET_OTHERHOST || !ownOnly)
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
	if errno != 0 || b.Len() != length {
		q.Count(lossReason(errno), 1)
		return false
	}
	return true
}

func lossReason(errno unix.Errno) ethdev.DropReason {
	switch errno {
	case unix.ENOBUFS:
		return ethdev.RxNoBuffer
	case unix.EMSGSIZE:
		return ethdev.RxTooLong
	default:
		return ethdev.RxError
	}
}

// describe applies what Linux says about a frame, or counts why it cannot.
// The virtio-net header describes the frame without the tag that Linux took out.
func describe(q *ethdev.Queue, b mbuf.Buf, header *vnet.NativeHeader, status uint32, tag mbuf.VLAN) bool {
	if !frameio.Accept(q, header, b) {
		return false
	}
	if status&unix.TP_STATUS_VLAN_VALID == 0 {
		return true
	}
	if b.SegmentSize() == 0 && b.Len()+packet.VLANLen > q.MaxFrame() {
		q.Count(ethdev.RxTooLong, 1)
		return false
	}
	b.SetVLAN(tag)
	_, ok := packet.InsertVLAN(q.Cache(), b)
	if !ok {
		q.Count(ethdev.RxNoBuffer, 1)
	}
	return ok
}

func (r *receiver) Arm(q *ethdev.Queue) (fd int, ready bool) {
	// A link that went down left an error, which would end every sleep at once.
	_, _ = unix.GetsockoptInt(r.fd, unix.SOL_SOCKET, unix.SO_ERROR)
	if r.slots == nil {
		return r.fd, r.queued() || r.iface.Gone()
	}
	r.checkForStall(q)
	return r.fd, r.slots == nil || r.waiting(1) > 0 || r.iface.Gone()
}

func (r *receiver) Disarm(*ethdev.Queue) {}
