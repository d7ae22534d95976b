package afpacket

import (
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/vnet"
	"github.com/gopmd/gopmd/mbuf"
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
	ring
	fd    int
	room  int // for a frame in a slot
	plain *frameio.File
	_     cpu.CacheLinePad
}

func (t *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (taken int) {
	for taken < len(bufs) {
		rest := bufs[taken:]
		staged, full := t.stage(rest)
		if staged == 0 {
			if full || t.plain.Send(q, rest[:1]) == 0 {
				break
			}
			taken++
			continue
		}
		errno := flush(t.fd)
		sent := t.settle(staged)
		q.Cache().Free(rest[:sent]...)
		taken += sent
		if sent < staged {
			return taken + t.sendAfterFailure(q, rest[sent:], errno)
		}
	}
	return taken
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
func (t *sender) stage(bufs []mbuf.Buf) (n int, full bool) {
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
func (t *sender) settle(staged int) (sent int) {
	for ; sent < staged && t.slots[t.next].status()&slotUnsent == 0; sent++ {
		t.next = t.after(t.next)
	}
	for i, left := t.next, staged-sent; left > 0; i, left = t.after(i), left-1 {
		t.slots[i].setStatus(unix.TP_STATUS_AVAILABLE)
	}
	return sent
}
