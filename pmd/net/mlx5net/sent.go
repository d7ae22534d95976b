package mlx5net

import (
	"slices"
	"time"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/kit"
)

// request is what a sender knows of one that it has posted.
type request struct {
	kit.Span
	counter uint16
	end     uint16 // of the held packets, with its own
}

// settle counts all up to a tally as sent, by the completions that have been taken.
func (s *sender) settle(sent kit.Tally) {
	_, consumed := s.cq.Ring()
	s.count.Settle(sent, consumed)
}

// unreaped adds the completions from a position on to sent, and reports false at an
// error. Any goroutine may call it.
func (s *sender) unreaped(from uint32, sent kit.Totals) (kit.Totals, bool) {
	for ahead := range uint32(len(s.requests)) {
		completion := s.cq.At(from + ahead)
		if completion == nil {
			break
		}
		r := &s.requests[int(completion.WQECounter.Get())&(len(s.requests)-1)]
		switch completion.Opcode() {
		case prm.CQERequest:
			sent = sent.UpTo(r.After())
		case prm.CQERequestError:
			return sent.UpTo(r.Before()), false
		default:
			return sent, false
		}
	}
	return sent, true
}

func (s *sender) Sent() (packets, bytes uint64) {
	if s.copier.idleInDebt() && s.askLate() {
		kit.Await(lateWait, func() bool { return !s.due() || s.copier.debt() != 0 })
	}
	return s.count.Report(s.unreaped)
}

// due reports whether the adapter has requests to complete. Any goroutine may call it.
func (s *sender) due() bool {
	_, due := s.count.Completed(s.unreaped)
	return due
}

// Unsent counts what the adapter had not completed when the queue was destroyed.
func (s *sender) Unsent() int {
	sent, _ := s.count.Completed(s.unreaped)
	return int(sent.UpTo(s.count.Taken).Packets - sent.Packets)
}

// awaitSends gives the adapter a moment to finish what the queues have taken.
func (d *device) awaitSends() {
	busy := func(s *sender) bool {
		s.askLate()
		return s.due()
	}
	for _, s := range d.senders {
		s.askLate() // even behind a queue that is stuck
	}
	kit.Await(100*time.Millisecond, func() bool { return d.adapter.Err() != nil || !slices.ContainsFunc(d.senders, busy) })
}
