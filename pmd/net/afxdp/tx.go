package afxdp

import (
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

const (
	// kernelBatch is how many descriptors one call sends at least (TX_BATCH_SIZE).
	kernelBatch = 32
	// patience is how many more calls a busy device gets before Send returns.
	patience = 16
)

type sender struct {
	_ cpu.CacheLinePad
	*socket
	memory
	flights
	pieces    int
	completed uint32      // in the completion ring
	down      bool        // the interface was, at the last call
	copies    *mbuf.Cache // of the port's pool, for when the queue's is not
	_         cpu.CacheLinePad
}

func newSender(s *socket) *sender {
	d := s.device
	return &sender{socket: s, memory: d.memory, flights: newFlights(d.ringSize), pieces: d.pieces(), copies: d.setup.Pool.NewCache()}
}

func (s *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	if s.refused.Load() != 0 {
		q.Retract(ethdev.TxError, int(s.refused.Swap(0)), 0)
	}
	if s.head != s.tail || s.down {
		if s.reap(q); s.down || s.stalled.Load() || s.mode.ZeroCopy && s.room() < len(bufs)+maxPieces {
			s.kick(q, s.tail)
		}
		if s.down {
			q.Refuse(ethdev.TxLinkDown)
			return 0
		}
	}
	first, n := s.tail, 0
	for _, b := range bufs {
		if addr := b.Addr() - s.base; addr < uintptr(s.size) && !b.Chained() && b.Len() <= s.chunk && s.room() > 0 {
			s.add(xsk.Desc{Addr: uint64(addr), Len: uint32(b.Len())}, b)
		} else if !s.addUnusual(q, b) {
			break
		}
		n++
	}
	if s.tail != first {
		s.Tx.Produce(s.tail)
		s.kick(q, first)
	}
	return n
}

func (s *sender) add(desc xsk.Desc, b mbuf.Buf) {
	*s.Tx.At(s.tail) = desc
	s.depart(desc.Addr, b)
}

// addUnusual takes a packet that is chained, long or of another pool, if there is room.
func (s *sender) addUnusual(q *ethdev.Queue, b mbuf.Buf) bool {
	if s.room() < s.pieces {
		return false
	}
	if !s.fits(b) {
		cache := q.Cache()
		if cache.Pool() != s.copies.Pool() {
			cache = s.copies
		}
		duplicate, ok := cache.Copy(b)
		if !ok && s.head != s.tail { // packets under way will free some
			return false
		}
		if !ok {
			q.Discard(ethdev.TxNoBuffer, b)
			return true
		}
		q.Cache().Free(b)
		if b = duplicate; !s.fits(b) {
			q.Discard(ethdev.TxTooLong, b)
			return true
		}
	}
	left := b.Len()
	for segment := b; left > 0; segment = segment.Next() {
		for at, length := 0, len(segment.Bytes()); at < length; at += s.chunk {
			n := min(length-at, s.chunk)
			desc := xsk.Desc{Addr: uint64(segment.Addr()-s.base) + uint64(at), Len: uint32(n)}
			if left -= n; left == 0 {
				s.add(desc, b)
				return true
			}
			desc.Options = xsk.Continued
			s.add(desc, mbuf.Buf{})
		}
	}
	return true
}

// fits reports whether the kernel can send b from where it lies.
func (s *sender) fits(b mbuf.Buf) bool {
	pieces := 0
	for segment := b; !segment.IsZero(); segment = segment.Next() {
		length := len(segment.Bytes())
		if length > 0 && segment.Addr()-s.base >= uintptr(s.size) {
			return false
		}
		pieces += (length + s.chunk - 1) / s.chunk
	}
	return pieces <= s.pieces && len(b.Bytes()) >= packet.EthernetLen
}

// kick has the kernel send the whole ring. Descriptors from first on are of the burst in hand.
func (s *sender) kick(q *ethdev.Queue, first uint32) {
	if s.mode.ZeroCopy {
		barrier.Full() // the driver sets its flag and then looks at the ring
		if !s.Tx.NeedsWakeup() && !s.down && s.device.options.BusyBudget == 0 {
			return
		}
	}
	errno := s.Socket.Send()
	for calls := int(s.tail-s.head)/kernelBatch + patience; errno != 0; errno = s.Socket.Send() {
		if s.mode.ZeroCopy || errno != unix.EBUSY && errno != unix.EAGAIN {
			break
		}
		if errno == unix.EBUSY { // the device dropped a packet, which is thus the latest completed
			s.dropped(q, s.collect(), first)
		} else if calls--; calls == 0 {
			break
		}
	}
	s.down = errno == unix.ENETDOWN || errno == unix.ENXIO
	if errno == unix.ENXIO && !s.mode.ZeroCopy { // the socket has lost its interface for good
		for i := first; i != s.tail; i++ {
			if b := s.withdraw(i); !b.IsZero() {
				q.Discard(ethdev.TxLinkDown, b)
			}
		}
	}
	if stalled := errno != 0 && !s.down; stalled != s.stalled.Load() {
		s.stalled.Store(stalled)
	}
	s.reap(q)
}

// dropped counts the packet that ends at index as lost, and not as sent.
func (s *sender) dropped(q *ethdev.Queue, index, first uint32) {
	var b mbuf.Buf
	if index != s.tail {
		b = s.withdraw(index)
	}
	switch {
	case b.IsZero(): // the kernel has not said which
		q.Retract(ethdev.TxError, 1, 0)
	case index-first < s.tail-first:
		q.Discard(ethdev.TxError, b)
	default:
		q.Retract(ethdev.TxError, 1, b.Len())
		q.Cache().Free(b)
	}
}

// collect reads the completion ring. It returns the index of the last
// descriptor completed, or tail if there was none.
func (s *sender) collect() (last uint32) {
	last = s.tail
	if end := s.Completion.Produced(); end != s.completed {
		for ; s.completed != end; s.completed++ {
			last = s.land(*s.Completion.At(s.completed))
		}
		s.Completion.Consume(end)
	}
	return last
}

func (s *sender) reap(q *ethdev.Queue) {
	s.collect()
	s.freeLanded(q.Cache())
}

// Release gives packets that a busy device has left in the ring another chance.
func (s *sender) Release(q *ethdev.Queue) { s.Send(q, nil) }

func (s *sender) freeAll() {
	mbuf.Free(s.bufs...)
	s.copies.Close()
}
