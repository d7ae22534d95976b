package kit

import (
	"math"
	"sync/atomic"

	"github.com/gopmd/gopmd/barrier"
)

// A Tally is packets and bytes in one word, which may wrap around. Tallies can be
// added, and the difference of two is exact for as much as a queue can hold.
type Tally = uint64

const packetBits = 20

// TallyOf returns the tally of so many packets and bytes.
func TallyOf(packets, bytes int) Tally { return uint64(bytes)<<packetBits + uint64(packets) }

// Totals are counts that do not wrap.
type Totals struct{ Packets, Bytes uint64 }

func (t Totals) tally() Tally { return t.Bytes<<packetBits + t.Packets }

// UpTo returns the totals at a later tally, or t for an earlier one.
func (t Totals) UpTo(later Tally) Totals {
	more := uint64(max(int64(later-t.tally()), 0))
	return Totals{t.Packets + more%(1<<packetBits), t.Bytes + more>>packetBits}
}

// A Span is a queue's running tally before and after one request to the device.
type Span struct {
	_             [0]atomic.Uint64 // aligns the tallies on 32-bit machines
	before, after Tally
}

// Before and After may be called by any goroutine.
func (s *Span) Before() Tally { return barrier.LoadAcquire64(&s.before) }
func (s *Span) After() Tally  { return barrier.LoadAcquire64(&s.after) }

// A Ledger counts packets as sent once the device has completed them, for an
// [ethdev.SentCounter]. The queue notes its running tally with each request, so a
// completion says how much has left: to the queue, and to a reader while the queue
// is idle. All methods but Completed and Report are the queue's.
type Ledger struct {
	_ [0]atomic.Uint64
	// Taken is the running tally. The queue adds each packet that it takes.
	Taken  Tally
	posted Tally
	done   Totals // by the completions that have been reaped
	// reaped is how many those are, or sealed. It changes before their entries and
	// spans are used again.
	reaped   uint64
	reported Totals
}

// sealed means that no further completion is to be believed.
const sealed = math.MaxUint64

// Post notes a request for all that was taken since the last, before the device is told.
func (l *Ledger) Post(request *Span) {
	barrier.StoreRelease64(&request.before, l.posted)
	barrier.StoreRelease64(&request.after, l.Taken)
	barrier.StoreRelease64(&l.posted, l.Taken)
}

// Settled returns the tally that is known to have left.
func (l *Ledger) Settled() Tally { return l.done.tally() }

// Settle counts all up to a tally as sent. reaped is the position of the first
// completion that the queue has not taken. Call it before the device may reuse the others.
func (l *Ledger) Settle(sent Tally, reaped uint32) {
	l.credit(sent)
	barrier.StoreRelease64(&l.reaped, uint64(reaped))
}

func (l *Ledger) credit(sent Tally) {
	done := l.done.UpTo(sent)
	barrier.StoreRelease64(&l.done.Packets, done.Packets)
	barrier.StoreRelease64(&l.done.Bytes, done.Bytes)
}

// Abandon counts all up to a tally as sent, and returns how many packets after it are
// lost. No completion counts again until the next Settle.
func (l *Ledger) Abandon(sent Tally) (lost int) {
	barrier.StoreRelease64(&l.reaped, sealed)
	l.credit(sent)
	lost = int(l.done.UpTo(l.Taken).Packets - l.done.Packets)
	l.Taken = l.done.tally()
	barrier.StoreRelease64(&l.posted, l.Taken)
	return lost
}

// Completed returns the totals with the completions that the queue has not reaped, and
// whether more are due. scan adds those to sent, from a position on, and reports false
// if one is an error. Any goroutine may call Completed; it never holds the queue up.
func (l *Ledger) Completed(scan func(from uint32, sent Totals) (Totals, bool)) (sent Totals, due bool) {
	reaped := barrier.LoadAcquire64(&l.reaped)
	done := Totals{barrier.LoadAcquire64(&l.done.Packets), barrier.LoadAcquire64(&l.done.Bytes)}
	if reaped == sealed {
		return done, false
	}
	sent, due = scan(uint32(reaped), done)
	barrier.Load()
	if barrier.LoadAcquire64(&l.reaped) != reaped { // the queue is busy, so done is recent
		return done, true
	}
	return sent, due && sent.tally() != barrier.LoadAcquire64(&l.posted)
}

// Report is a SentCounter's Sent: the totals of Completed, kept from ever falling.
func (l *Ledger) Report(scan func(from uint32, sent Totals) (Totals, bool)) (packets, bytes uint64) {
	now, _ := l.Completed(scan)
	l.reported = Totals{max(l.reported.Packets, now.Packets), max(l.reported.Bytes, now.Bytes)}
	return l.reported.Packets, l.reported.Bytes
}
