package afpacket

import (
	"encoding/binary"
	"math"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/internal/netif/frameio"
)

const (
	slotUnsent = unix.TP_STATUS_SEND_REQUEST | unix.TP_STATUS_WRONG_FORMAT
	slotBusy   = slotUnsent | unix.TP_STATUS_SENDING
)

// sender passes each run of frames through a ring, in one system call. Frames
// too large for a slot, and those after a failure, go singly through a plain
// socket, which says what became of each.
type sender struct {
	usual txRing
	plain *frameio.File
	// wide carries what fits neither: see refusedPlain. It is mapped on spare when
	// the first such frame comes.
	wide  txRing
	spare *socket
	iface *netif.Interface
	_     cpu.CacheLinePad
}

// wideRing has slots for frames of any MTU.
var wideRing = Options{FrameSize: 65 << 10, FrameCount: 31, BlockSize: 2 << 20}

type txRing struct {
	ring
	fd   int
	room int // for a frame in a slot
}

func newTxRing(s *socket) txRing {
	return txRing{ring: s.ring, fd: s.fd, room: min(len(s.ring.slots[0])-txFrameAt, math.MaxUint16)}
}

func (t *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (taken int) {
	if !t.iface.Carrier() {
		return t.iface.Refuse(q)
	}
	for taken < len(bufs) {
		rest, r := bufs[taken:], &t.usual
		staged, full := r.stage(rest)
		if staged == 0 && !full && t.refusedPlain(rest[0]) && t.mapWide() {
			r = &t.wide
			staged, full = r.stage(rest[:1])
		}
		if staged == 0 {
			if full || t.plain.Send(q, rest[:1]) == 0 {
				break
			}
			taken++
			continue
		}
		errno := flush(r.fd)
		sent := r.settle(staged)
		q.Cache().Free(rest[:sent]...)
		taken += sent
		if sent < staged {
			return taken + t.sendAfterFailure(q, rest[sent:], errno)
		}
	}
	return taken
}

// refusedPlain reports whether a frame's VLAN tags take it past the length that a
// plain socket allows, which makes room for one 802.1Q tag and for no other kind.
// Rings have no such limit.
func (t *sender) refusedPlain(b mbuf.Buf) bool {
	excess := b.Len() - packet.EthernetLen - t.iface.State().MTU
	if excess <= 0 || b.SegmentSize() != 0 {
		return false
	}
	var etherType [2]byte
	b.CopyTo(etherType[:], packet.EthernetLen-len(etherType))
	return excess > packet.VLANLen || binary.BigEndian.Uint16(etherType[:]) != unix.ETH_P_8021Q
}

// mapWide reports whether the wide ring is there. If not, the plain socket counts the loss.
func (t *sender) mapWide() bool {
	if t.wide.slots == nil && t.spare.err == nil {
		if t.spare.mapRing(unix.PACKET_TX_RING, wideRing); t.spare.err == nil {
			t.wide = newTxRing(t.spare)
		}
	}
	return t.wide.slots != nil
}

// sendAfterFailure is Send for a burst whose first frame the ring stopped at.
func (t *sender) sendAfterFailure(q *ethdev.Queue, bufs []mbuf.Buf, errno unix.Errno) int {
	switch errno {
	case 0, unix.EAGAIN: // the socket's buffer is full
		return 0
	case unix.ENOBUFS: // the interface has dropped it, and would count a second try too
		q.Discard(ethdev.TxError, bufs[0])
		return 1 + t.plain.Send(q, bufs[1:])
	default:
		return t.plain.Send(q, bufs)
	}
}

// stage copies a prefix of bufs into slots. It stops at a busy slot, and then
// reports the ring full, or at a frame that the ring cannot carry.
func (t *txRing) stage(bufs []mbuf.Buf) (n int, full bool) {
	i := t.next
	for n, b := range bufs {
		s, length := t.slots[i], b.Len()
		if s.status()&slotBusy != 0 {
			return n, true
		}
		header := (*vnet.NativeHeader)(s[afterHeader:])
		if length > t.room || b.SegmentSize() != 0 || !header.Encode(b) {
			return n, false
		}
		// Otherwise the kernel lends the ring's page to the packet, and a virtual
		// link must then allocate another to copy it to.
		header.SetLinearLen(length)
		b.CopyTo(s[txFrameAt:], 0)
		s.header().Len = uint32(vnet.Len + length)
		s.setStatus(unix.TP_STATUS_SEND_REQUEST)
		i = t.after(i)
	}
	return len(bufs), false
}

// settle returns how many staged frames the kernel took. It takes the others
// back, since no later call might come to push them out.
func (t *txRing) settle(staged int) (sent int) {
	for ; sent < staged && t.slots[t.next].status()&slotUnsent == 0; sent++ {
		t.next = t.after(t.next)
	}
	for i, left := t.next, staged-sent; left > 0; i, left = t.after(i), left-1 {
		t.slots[i].setStatus(unix.TP_STATUS_AVAILABLE)
	}
	return sent
}
