package afxdp

import (
	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

// receiver reads one socket.
type receiver struct {
	_ cpu.CacheLinePad
	*socket
	pool       *mbuf.Pool
	base       uintptr
	port       uint16
	busyPoll   bool
	unfinished bool // checksums may be

	next    uint32 // in the receive ring
	filled  uint32 // in the fill ring
	missing int    // buffers that the kernel is short of
	// lent has a bit for each buffer that the kernel holds, in whatever order it
	// uses them. No two rooms start in the same xsk.MinChunk bytes.
	lent    []uint64
	partial mbuf.Buf // a packet whose last piece is yet to come
	broken  bool     // one of its pieces was bad
	spare   [64]mbuf.Buf
	_       cpu.CacheLinePad
}

func newReceiver(s *socket) *receiver {
	d := s.device
	r := &receiver{
		socket: s, pool: d.setup.Pool, base: d.memory.base, port: d.setup.Port, busyPoll: d.options.BusyBudget > 0,
		unfinished: d.unfinished,
	}
	if s.stage != nil {
		for slot := range s.rx {
			r.offer(slot * s.stage.stride)
		}
		r.Fill.Produce(r.filled)
		return r
	}
	r.missing, r.lent = s.rx, make([]uint64, d.memory.size/xsk.MinChunk/64+1)
	cache := r.pool.NewCache()
	defer cache.Close()
	r.refill(cache)
	return r
}

func (r *receiver) receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	end := r.Rx.Produced()
	if end == r.next {
		r.idle(q)
		if end = r.Rx.Produced(); end == r.next {
			return 0, 0
		}
	}
	next := r.next
	for ; next != end && n < len(bufs); next++ {
		desc := *r.Rx.At(next)
		var b mbuf.Buf
		if r.stage == nil {
			b = r.take(desc)
		} else if b = r.takeCopy(q, desc); b.IsZero() {
			break
		}
		if desc.Options&xsk.Continued != 0 || r.broken || !r.partial.IsZero() {
			if b = r.assemble(q, b, desc); b.IsZero() {
				continue
			}
		}
		if b.Len() > q.MaxFrame() {
			q.Count(ethdev.RxTooLong, 1)
			q.Cache().Free(b)
			continue
		}
		bufs[n] = b
		n++
		bytes += b.Len()
	}
	r.next = next
	r.Rx.Consume(next)
	if r.stage == nil {
		r.restock(q)
	} else {
		r.Fill.Produce(r.filled)
	}
	if r.unfinished {
		for _, b := range bufs[:n] {
			packet.MarkUnfinished(b)
		}
	}
	return n, bytes
}

// takeCopy is take for a stage. If the pool is empty, the packet waits.
func (r *receiver) takeCopy(q *ethdev.Queue, desc xsk.Desc) mbuf.Buf {
	if q.Cache().AllocPackets(r.spare[:1], r.port, 0) == 0 {
		q.Count(ethdev.RxNoBuffer, 1)
		return mbuf.Buf{}
	}
	b := r.spare[0]
	slot, headroom := xsk.Split(desc.Addr)
	if b.SetSpan(headroom, int(desc.Len)) {
		copy(b.Bytes(), r.stage.bytes[slot+headroom:])
	} else {
		r.broken = true
	}
	r.offer(slot)
	return b
}

func (r *receiver) offer(room int) {
	*r.Fill.At(r.filled) = uint64(room)
	r.filled++
}

// take returns the buffer that desc describes, or marks the packet as broken.
func (r *receiver) take(desc xsk.Desc) mbuf.Buf {
	room, headroom := xsk.Split(desc.Addr)
	slot := uint(room) / xsk.MinChunk
	b := r.pool.BufAt(room)
	if b.IsZero() || r.lent[slot/64]&(1<<(slot%64)) == 0 {
		r.broken = true
		return mbuf.Buf{}
	}
	r.lent[slot/64] &^= 1 << (slot % 64)
	r.missing++
	if !b.SetSpan(headroom, int(desc.Len)) {
		r.broken = true
	}
	return b
}

// assemble adds a piece to the packet under way, and returns that once it is whole and sound.
func (r *receiver) assemble(q *ethdev.Queue, piece mbuf.Buf, desc xsk.Desc) (whole mbuf.Buf) {
	if r.partial.IsZero() {
		r.partial = piece
	} else if !piece.IsZero() {
		r.partial.Chain(piece)
	}
	if desc.Options&xsk.Continued != 0 {
		return mbuf.Buf{}
	}
	if r.broken {
		q.Count(ethdev.RxError, 1)
		q.Cache().Free(r.partial)
	} else {
		whole = r.partial
	}
	r.partial, r.broken = mbuf.Buf{}, false
	return whole
}

// idle makes a system call only if the kernel is waiting for one.
func (r *receiver) idle(q *ethdev.Queue) {
	if r.missing > 0 {
		r.restock(q)
	}
	if r.busyPoll || r.Fill.NeedsWakeup() {
		r.Poll()
	}
	if r.stalled() {
		r.sender.push()
	}
}

func (r *receiver) stalled() bool { return r.sender != nil && r.sender.waiting.Load() }

func (r *receiver) restock(q *ethdev.Queue) {
	if r.refill(q.Cache()); r.missing > 0 {
		q.Count(ethdev.RxNoBuffer, 1)
	}
}

func (r *receiver) refill(cache *mbuf.Cache) {
	for r.missing > 0 {
		n := cache.AllocPackets(r.spare[:min(r.missing, len(r.spare))], r.port, 0)
		if n == 0 {
			return
		}
		for _, b := range r.spare[:n] {
			room := b.Addr() - uintptr(b.Headroom()) - r.base
			slot := room / xsk.MinChunk
			r.lent[slot/64] |= 1 << (slot % 64)
			r.offer(int(room))
		}
		r.missing -= n
		r.Fill.Produce(r.filled)
	}
}

// unread returns how many packets are in the ring.
func (r *receiver) unread() (n uint64) {
	for i, end := r.next, r.Rx.Produced(); i != end; i++ {
		if r.Rx.At(i).Options&xsk.Continued == 0 {
			n++
		}
	}
	return n
}

func (r *receiver) freeAll() {
	bufs := []mbuf.Buf{r.partial}
	for slot := range len(r.lent) * 64 {
		if r.lent[slot/64]&(1<<(slot%64)) != 0 {
			// A room covers the last byte of the slot that it starts in.
			bufs = append(bufs, r.pool.BufAt((slot+1)*xsk.MinChunk-1))
		}
	}
	mbuf.Free(bufs...)
}
