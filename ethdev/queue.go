package ethdev

import (
	"io"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/device/mirror"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/mbuf"
)

// Queue is a driver's view of the queue that it is serving. It is valid during
// the call that it was passed to.
type Queue struct {
	_        cpu.CacheLinePad
	_        [0]atomic.Uint64 // aligns the counters on 32-bit machines
	counters counters
	// gate holds the longest frame, or 0 once the port is closed, and above it the
	// queue's detours, so that one load tells whether a burst takes the plain path.
	gate      atomic.Uint32
	maxFrame  int // as loaded for this burst
	cache     *mbuf.Cache
	worker    *workers.Worker // a stand-in, if the cache is no worker's
	receiver  Receiver        // one of these two is set
	sender    Sender
	refusal   DropReason
	discarded amount // during this Send
	end       error

	port  *Port
	index int

	mirror     atomic.Pointer[mirror.Ring] // set while the queue is captured
	dropMirror atomic.Pointer[mirror.Ring] // set while its drops are
	staging    *mirror.Ring                // has copies of the packets of this Send
	hook       atomic.Pointer[rxHook]

	steering *steering               // set before the first detourRules
	sifted   bool                    // the device gave packets, perhaps none for the program, since a Sleeper last looked
	finished atomic.Bool             // its input or its lease has ended
	sleeper  atomic.Pointer[Sleeper] // set while one waits and has not been woken

	// Guarded by port.mu.
	leased  bool
	settled bool   // its driver is gone
	wake    func() // of the Sleeper that watches this queue
	zero    counters
	sent    struct{ packets, bytes uint64 } // the last reading of a SentCounter

	_ cpu.CacheLinePad
}

type amount struct{ packets, bytes int }

// Cache returns the cache to allocate from and free to. That of a transmit
// queue may be of another pool than the port's.
func (q *Queue) Cache() *mbuf.Cache { return q.cache }

// MaxFrame returns the length of the longest frame that the MTU allows.
func (q *Queue) MaxFrame() int { return q.maxFrame }

// Count records n lost packets. A Sender uses Discard instead for those of the
// burst in hand.
func (q *Queue) Count(reason DropReason, n int) { add(&q.counters.drops[reason], n) }

// CountPackets is Count for packets that are whole in their buffers, so that a capture
// of drops can record them. They stay the caller's to free.
func (q *Queue) CountPackets(reason DropReason, bufs ...mbuf.Buf) {
	q.Count(reason, len(bufs))
	if ring := q.dropMirror.Load(); ring != nil {
		ring.Record(int(reason)+1, bufs...)
	}
}

// Discard frees a packet that Send takes but will never send, and counts it
// as dropped instead of sent.
func (q *Queue) Discard(reason DropReason, b mbuf.Buf) {
	if q.staging != nil {
		q.staging.Withdraw(b)
	}
	q.discarded.packets++
	q.discarded.bytes += b.Len()
	q.drop(reason, b)
}

func (q *Queue) drop(reason DropReason, bufs ...mbuf.Buf) {
	q.CountPackets(reason, bufs...)
	q.cache.Free(bufs...)
}

// Refuse says why this Send takes less than the whole burst, if the reason is
// not TxFull.
func (q *Queue) Refuse(reason DropReason) { q.refusal = reason }

// End says that the queue will move nothing after this burst: err is io.EOF at the
// end of a Receiver's input, or else what has failed for good.
func (q *Queue) End(err error) { q.end = err }

// err is RxQueue.Err and TxQueue.Err.
func (q *Queue) err() error {
	switch {
	case q == nil:
		return ErrClosed
	case q.end == io.EOF: //nolint:errorlint // passed on bare, as io.Reader does
		return io.EOF
	case q.end == nil && q.port.closed.Load():
		return q.port.named(ErrClosed)
	case q.end == nil && q.port.stopped.Load():
		return q.port.named(ErrStopped)
	default:
		return q.port.named(q.end)
	}
}

// The parts of Queue.gate. A detour is a reason to leave the plain path.
const (
	frameLimitBits = 1<<28 - 1

	detourMirror = 1 << 28
	detourHook   = 1 << 29
	detourRules  = 1 << 30
)

// begin starts a burst, and reports whether the port is open.
func (q *Queue) begin() bool {
	q.maxFrame = int(q.gate.Load() & frameLimitBits)
	return q.maxFrame != 0
}

// beginPlain starts a burst if the port is open and the queue has no detour,
// and reports whether it did.
func (q *Queue) beginPlain() bool {
	gate := q.gate.Load()
	q.maxFrame = int(gate)
	return gate-1 < frameLimitBits
}

// setFrameLimit needs port.mu.
func (q *Queue) setFrameLimit(limit int) {
	for {
		old := q.gate.Load()
		if q.gate.CompareAndSwap(old, old&^frameLimitBits|uint32(min(limit, frameLimitBits))) {
			return
		}
	}
}

func (q *Queue) setDetour(detour uint32, on bool) {
	if on {
		q.gate.Or(detour)
	} else {
		q.gate.And(^detour)
	}
}

// moved counts a burst.
func (q *Queue) moved(packets, bytes int) {
	q.worker.Moved = true
	add(&q.counters.packets, packets)
	add(&q.counters.bytes, bytes)
}

func (q *Queue) shut() {
	q.setFrameLimit(0)
	if q.wake != nil {
		q.wake()
	}
}
