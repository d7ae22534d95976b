package afxdp

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

type sender struct {
	_ cpu.CacheLinePad
	*socket
	memory
	pieces int
	copies *mbuf.Cache // of the port's pool, for when the queue's is not
	// waiting says that the kernel has left packets in the ring. The receiver then
	// helps, in case the sender is not called again.
	waiting atomic.Bool

	mu sync.Mutex // lets in that receiver, and readers of the counts
	flights
	ledger
	completed uint32 // in the completion ring
	down      bool   // the interface was, at the last call
	_         cpu.CacheLinePad
}

func newSender(s *socket) *sender {
	d := s.device
	tx := &sender{socket: s, memory: d.memory, flights: newFlights(s.tx), pieces: d.pieces(s.mode), copies: d.setup.Pool.NewCache()}
	tx.lost = map[ethdev.DropReason]uint64{ethdev.TxError: 0, ethdev.TxLinkDown: 0}
	if s.stage != nil {
		tx.size = 0 // no packet lies in its UMEM
	}
	return tx
}

func (s *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.prepare(q, len(bufs)) {
		return s.device.Refuse(q)
	}
	first, n := s.tail, 0
	for _, b := range bufs {
		if addr := b.Addr() - s.base; addr < uintptr(s.size) && !b.Chained() && b.Len() <= s.chunk && s.room() > 0 {
			s.add(xsk.Desc{Addr: uint64(addr), Len: uint32(b.Len())}, b, b.Len())
		} else if !s.addUnusual(q, b) {
			break
		}
		n++
	}
	if s.tail != first {
		s.Tx.Produce(s.tail)
		s.kick(q, first)
		s.reap(q)
	}
	return n
}

// prepare makes room for a burst of n, and reports whether the link can take it.
func (s *sender) prepare(q *ethdev.Queue, n int) bool {
	carrier := s.device.Carrier()
	if s.head == s.tail && !s.down && carrier {
		return true
	}
	s.reap(q)
	if s.down || !carrier || s.waiting.Load() || s.mode.ZeroCopy && s.room() < n+maxPieces {
		s.kick(q, s.tail)
		s.reap(q)
	}
	// In copy mode the kernel reports each packet's fate, and knows of a new carrier sooner.
	return !s.down && (carrier || !s.mode.ZeroCopy)
}

func (s *sender) add(desc xsk.Desc, b mbuf.Buf, length int) {
	*s.Tx.At(s.tail) = desc
	s.depart(desc.Addr, b, length)
}

// addCopy copies a packet to the stage, whose slots go with the ring's.
func (s *sender) addCopy(q *ethdev.Queue, b mbuf.Buf) {
	length := b.Len()
	if length > s.pieces*s.chunk {
		q.Discard(ethdev.TxTooLong, b)
		return
	}
	segment, data := b, b.Bytes()
	for left := length; left > 0; {
		at, n := (s.stage.firstTx+int(s.tail&s.mask))*s.stage.stride, min(left, s.chunk)
		for to := s.stage.bytes[at : at+n]; len(to) > 0; {
			for len(data) == 0 {
				segment = segment.Next()
				data = segment.Bytes()
			}
			copied := copy(to, data)
			to, data = to[copied:], data[copied:]
		}
		if left -= n; left > 0 {
			s.add(xsk.Desc{Addr: uint64(at), Len: uint32(n), Options: xsk.Continued}, mbuf.Buf{}, 0)
		} else {
			s.add(xsk.Desc{Addr: uint64(at), Len: uint32(n)}, mbuf.Buf{}, length)
		}
	}
	q.Cache().Free(b)
}

// addUnusual takes a packet that is chained, long or outside the UMEM, if there is room.
func (s *sender) addUnusual(q *ethdev.Queue, b mbuf.Buf) bool {
	if s.room() < s.pieces {
		return false
	}
	if s.stage != nil {
		s.addCopy(q, b)
		return true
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
				s.add(desc, b, b.Len())
				return true
			}
			desc.Options = xsk.Continued
			s.add(desc, mbuf.Buf{}, 0)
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

// Release gives packets that a busy device has left in the ring another chance.
func (s *sender) Release(q *ethdev.Queue) { s.Send(q, nil) }

func (s *sender) freeAll() {
	mbuf.Free(s.bufs...)
	s.copies.Close()
}
