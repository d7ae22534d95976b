package mlx5net

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// This file counts packets as sent once the adapter has completed them. The queue
// notes its running count with each request, so a completion's counter says how
// much has left: to the queue, and to a reader while the queue is idle.

// A tally is packets and bytes in one word, which may wrap around. The difference
// of two is exact for as much as a queue can hold.
type tally = uint64

const packetBits = 20

func tallyOf(packets, bytes int) tally { return uint64(bytes)<<packetBits + uint64(packets) }

type totals struct{ packets, bytes uint64 }

func (t totals) tally() tally { return t.bytes<<packetBits + t.packets }

// upTo returns the totals at a later tally, or t for an earlier one.
func (t totals) upTo(later tally) totals {
	more := uint64(max(int64(later-t.tally()), 0))
	return totals{t.packets + more%(1<<packetBits), t.bytes + more>>packetBits}
}

// request is what a sender knows of one that it has posted.
type request struct {
	_             [0]atomic.Uint64 // aligns the tallies on 32-bit machines
	before, after tally            // stored with release
	first, end    uint16           // its held packets
}

// ledger is a sender's count. The queue stores with release all but taken.
type ledger struct {
	_             [0]atomic.Uint64
	taken, posted tally  // up to the sender's head and posted
	done          totals // by the completions that have been reaped
	// reaped is how many those are, or sealed. It changes before their entries and
	// requests are used again.
	reaped uint64
}

// sealed means that no further completion is to be believed.
const sealed = math.MaxUint64

// credit counts all up to a tally as sent.
func (c *ledger) credit(sent tally) {
	done := c.done.upTo(sent)
	barrier.StoreRelease64(&c.done.packets, done.packets)
	barrier.StoreRelease64(&c.done.bytes, done.bytes)
}

// settle is credit for the completions that have been taken.
func (s *sender) settle(sent tally) {
	s.count.credit(sent)
	_, consumed := s.cq.Ring()
	barrier.StoreRelease64(&s.count.reaped, uint64(consumed))
}

// writeOff takes back what has not been settled, and returns its number of packets.
func (c *ledger) writeOff() int {
	lost := c.done.upTo(c.taken).packets - c.done.packets
	c.taken = c.done.tally()
	barrier.StoreRelease64(&c.posted, c.taken)
	return int(lost)
}

// completed adds the completions that the queue has not reaped, and says whether
// more are due. Any goroutine may call it; it never holds the queue up.
func (s *sender) completed() (sent totals, due bool) {
	c := &s.count
	reaped := barrier.LoadAcquire64(&c.reaped)
	done := totals{barrier.LoadAcquire64(&c.done.packets), barrier.LoadAcquire64(&c.done.bytes)}
	if reaped == sealed {
		return done, false
	}
	sent, due = done, true
	for at := uint32(reaped); due && at-uint32(reaped) < uint32(len(s.held)); at++ {
		completion := s.cq.At(at)
		if completion == nil {
			break
		}
		r := &s.requests[int(completion.WQECounter.Get())&(len(s.requests)-1)]
		switch completion.Opcode() {
		case prm.CQERequest:
			sent = sent.upTo(barrier.LoadAcquire64(&r.after))
		case prm.CQERequestError:
			sent, due = sent.upTo(barrier.LoadAcquire64(&r.before)), false
		default:
			due = false
		}
	}
	barrier.Load()
	if barrier.LoadAcquire64(&c.reaped) != reaped { // the queue is busy, so done is recent
		return done, true
	}
	return sent, due && sent.tally() != barrier.LoadAcquire64(&c.posted)
}

func (s *sender) Sent() (packets, bytes uint64) {
	now, _ := s.completed()
	s.reported = totals{max(s.reported.packets, now.packets), max(s.reported.bytes, now.bytes)}
	return s.reported.packets, s.reported.bytes
}

// awaitSends gives the adapter a moment to finish what the queues have taken.
func (d *device) awaitSends() {
	deadline := time.Now().Add(100 * time.Millisecond)
	for _, s := range d.senders {
		for _, due := s.completed(); due && d.adapter.Err() == nil && time.Now().Before(deadline); _, due = s.completed() {
			time.Sleep(100 * time.Microsecond)
		}
	}
}
