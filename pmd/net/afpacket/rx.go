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

// lane reads a ring. A frame too large for its slot keeps its place there,
// marked TP_STATUS_COPY, and waits whole in the socket's own queue.
type lane struct {
	ring
	fd       int
	large    *frameio.File
	port     uint16
	stamps   bool
	ownOnly  *atomic.Bool
	iface    *netif.Interface
	socket   *socket
	missed   missed
	stall    stall
	envelope envelope
	cutter   *cutter // in the lane for SCTP
	_        cpu.CacheLinePad
}

// receive takes the frames of so many filled slots, which are no more than bufs.
func (l *lane) receive(q *ethdev.Queue, bufs []mbuf.Buf, waiting int) (n, bytes int) {
	if l.cutter != nil {
		return l.receiveSCTP(q, bufs, waiting)
	}
	l.stall.watching = false
	bufs = bufs[:q.Cache().AllocPackets(bufs[:waiting], l.port, 0)]
	if len(bufs) < waiting {
		q.Count(ethdev.RxNoBuffer, 1)
	}
	ownOnly := l.ownOnly.Load()
	for _, b := range bufs {
		s := l.slots[l.next]
		h := s.header()
		if l.fetch(q, s, b) && wanted(s[packetTypeAt], ownOnly) &&
			describe(q, b, (*vnet.NativeHeader)(s[h.Mac-vnet.Len:]), h.Status, mbuf.VLAN{TPID: h.Vlan_tpid, TCI: h.Vlan_tci}) {
			l.stamp(b, h)
			bufs[n] = b
			n++
			bytes += b.Len()
		} else {
			q.Cache().Free(b)
		}
		l.release(s)
	}
	return n, bytes
}

func (l *lane) stamp(b mbuf.Buf, h *unix.Tpacket2Hdr) {
	if l.stamps {
		b.SetTimestamp(int64(h.Sec)*1e9 + int64(h.Nsec))
	}
}

// release returns the next slot to the kernel.
func (l *lane) release(s slot) {
	s.setStatus(unix.TP_STATUS_KERNEL)
	l.next = l.after(l.next)
}

// wanted judges a frame by its packet type. Before Linux 6.2 a fanout group
// cannot be told to ignore outgoing frames.
func wanted(kind uint8, ownOnly bool) bool {
	return kind != unix.PACKET_OUTGOING && (kind != unix.PACKET_OTHERHOST || !ownOnly)
}

// waiting counts the filled slots, up to limit.
func (l *lane) waiting(limit int) (n int) {
	for i := l.next; n < min(limit, len(l.slots)) && l.slots[i].status()&unix.TP_STATUS_USER != 0; i = l.after(i) {
		n++
	}
	return n
}

func (l *lane) filled() bool {
	return l.slots != nil && l.slots[l.next].status()&unix.TP_STATUS_USER != 0
}

// arrival returns a number that grows with the time at which a slot was filled.
func (l *lane) arrival(slot int) uint64 {
	h := l.slots[slot].header()
	return uint64(h.Sec)<<32 | uint64(h.Nsec)
}

// arrivedBy counts how many of the waiting frames lead up to a time.
func (l *lane) arrivedBy(time uint64, waiting int) (n int) {
	for i := l.next; n < waiting && l.arrival(i) <= time; i = l.after(i) {
		n++
	}
	return n
}

// fetch puts a slot's frame in b, or counts why it cannot.
func (l *lane) fetch(q *ethdev.Queue, s slot, b mbuf.Buf) bool {
	h := s.header()
	length := int(h.Len)
	switch {
	case h.Status&unix.TP_STATUS_COPY != 0:
		return l.fetchLarge(q, b, length)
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

func (l *lane) fetchLarge(q *ethdev.Queue, b mbuf.Buf, length int) bool {
	_, errno := l.large.Read(q.Cache(), b, length)
	for errno == unix.ENETDOWN { // reported once, ahead of the frames, each time the link goes down
		_, errno = l.large.Read(q.Cache(), b, length)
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
