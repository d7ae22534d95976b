package afxdp

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
)

const (
	// kernelBatch is how many descriptors one call sends at least (TX_BATCH_SIZE).
	kernelBatch = 32
	// patience is how many more calls a busy device gets before Send returns.
	patience = 16
	// drainWait is how long a port that stops waits for a busy device to take what is left.
	drainWait = 100 * time.Millisecond
)

// ledger counts a packet as sent once the kernel has taken it from the ring and
// has not refused it.
type ledger struct {
	counted        uint32 // the first descriptor whose fate is open
	packets, bytes uint64
	unnamed        int                          // packets that were dropped, but the kernel has not said which
	lost           map[ethdev.DropReason]uint64 // when the receiver pushed them
}

// kick has the kernel send the whole ring. Descriptors from first on are of the
// burst in hand. q is nil unless the queue's goroutine is the caller.
func (s *sender) kick(q *ethdev.Queue, first uint32) {
	d := s.device
	if s.mode.ZeroCopy {
		barrier.Full() // the driver sets its flag and then looks at the ring
		if !s.Tx.NeedsWakeup() && !s.down && !s.waiting.Load() && !d.Gone() && d.options.BusyBudget == 0 {
			return
		}
	}
	errno := s.Socket.Send()
	for calls := int(s.tail-s.head)/kernelBatch + patience; errno != 0; errno = s.Socket.Send() {
		if s.mode.ZeroCopy || errno != unix.EBUSY && errno != unix.EAGAIN {
			break
		}
		if errno == unix.EBUSY { // the device dropped a packet, which is thus the latest completed
			s.dropped(q, s.collect(), first, d.Carrier())
		} else if calls--; calls == 0 {
			break
		}
	}
	s.down = errno == unix.ENETDOWN || errno == unix.ENXIO
	if errno == unix.ENXIO && (!s.mode.ZeroCopy || d.Gone()) { // a driver has other uses for ENXIO
		s.abandon(q, first)
	}
	if waiting := errno != 0 && errno != unix.ENXIO && s.Tx.Consumed() != s.tail; waiting != s.waiting.Load() {
		s.waiting.Store(waiting)
	}
}

// abandon drops what is in the ring of a socket that has lost its interface for good.
func (s *sender) abandon(q *ethdev.Queue, first uint32) {
	for s.settle(); s.counted != s.tail; s.counted++ {
		if s.lengths[s.counted&s.mask] != 0 {
			s.dropped(q, s.counted, first, false)
		}
	}
	if q != nil {
		q.End(s.device.GoneError())
	}
}

// push is kick for the receiver's goroutine.
func (s *sender) push() {
	if s.mu.TryLock() {
		s.kick(nil, s.tail)
		s.mu.Unlock()
	}
}

// drain is kick for a port that is stopping. It reports whether there is no more to wait for.
func (s *sender) drain() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Tx.Consumed() != s.tail && s.device.Carrier() {
		s.kick(nil, s.tail)
	}
	return s.Tx.Consumed() == s.tail || s.down || !s.device.Carrier()
}

// dropped counts the packet that ends at index as lost, and not as sent.
func (s *sender) dropped(q *ethdev.Queue, index, first uint32, carrier bool) {
	reason := ethdev.TxLinkDown
	if carrier {
		reason = ethdev.TxError
	}
	if index-s.counted >= s.tail-s.counted || s.lengths[index&s.mask] == 0 {
		s.unnamed++
	} else if s.lengths[index&s.mask] = 0; index-first < s.tail-first && s.stage == nil {
		q.Discard(reason, s.withdraw(index))
		return
	}
	if q != nil {
		q.Count(reason, 1)
	} else {
		s.lost[reason]++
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

// settle counts the packets that have left.
func (s *sender) settle() {
	end := s.Tx.Consumed()
	if int32(s.oldest-end) > 0 { // the kernel may complete a descriptor before it says that it took it
		end = s.oldest
	}
	for ; int32(end-s.counted) > 0; s.counted++ {
		switch length := s.lengths[s.counted&s.mask]; {
		case length == 0:
		case s.unnamed > 0:
			s.unnamed--
		default:
			s.packets++
			s.bytes += uint64(length)
		}
	}
}

func (s *sender) reap(q *ethdev.Queue) {
	s.collect()
	s.settle()
	s.freeLanded(q.Cache())
}

func (s *sender) Sent() (packets, bytes uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle()
	return s.packets, s.bytes
}

// Unsent counts the packets that were still in the ring at the last call of Sent.
func (s *sender) Unsent() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := -s.unnamed
	for i := s.counted; i != s.tail; i++ {
		if s.lengths[i&s.mask] != 0 {
			n++
		}
	}
	return max(n, 0)
}
