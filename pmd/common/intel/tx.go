package intel

import (
	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	// shortestSent is the least that the adapters can pad (Linux's ixgbe_xmit_frame).
	shortestSent = 17
	// reportEvery is the most descriptors that DPDK lets pass without one that asks for a report.
	reportEvery = 32
)

// TxFormat says how to write a device's transmit descriptors. A data descriptor's first
// word is an address. The masks and shifts concern its second.
type TxFormat struct {
	Data, End, Report uint64 // set in all; in a packet's last (EOP); to have it written back (RS)
	DoneMask, Done    uint64 // tell that it was written back
	// LengthShift places the buffer's length. TotalShift places that of a packet without
	// offloads; if there is no such field, it equals LengthShift.
	LengthShift, TotalShift uint64

	MaxSegments    int // data descriptors of one frame
	MaxCutSegments int // and of a packet that the device cuts, or 0 if it cuts none
	MaxBuffer      int // bytes of one descriptor, at least those of the longest frame
	MinMSS         int
	// CanCut, if not nil, has the last word on whether the device cuts a packet.
	CanCut func(b mbuf.Buf, o Offloads) bool
	// CanTag, if not nil, says whether the device inserts 802.1Q tags at present.
	CanTag func() bool

	// Describe returns the context descriptor that a packet needs, or a zero one, and
	// the bits for all its data descriptors, with any total length. It gets every packet
	// that leaves the fast path, so o may be zero but for Length.
	Describe func(o Offloads) (context Descriptor, bits uint64)
	// KeepsContext says that a context holds until the next one, so that it need not be
	// repeated. NeedsContext says that the device wants one before even a plain packet.
	KeepsContext, NeedsContext bool
}

// A report is the last descriptor of a burst, whose write-back completes the burst.
type report struct {
	kit.Span
	end uint32 // the position after it
}

// TxQueue is an [ethdev.Sender]. It counts a packet as sent once the device has read it.
type TxQueue struct {
	ledger kit.Ledger
	Ring
	kit.Staging
	slots  kit.Slots
	format TxFormat
	link   *kit.LinkState
	pool   *mbuf.Pool

	batch, sinceReap int // packets that SendPlain is offered between looks at the reports, and so far

	reports        []report
	posted, reaped uint32 // reports, counting for ever
	sent           kit.Totals
	context        Descriptor // the last that the device was given
	cutter         kit.Cutter
	scratch        [maxHeaders]byte
}

var (
	_ ethdev.PlainSender   = (*TxQueue)(nil)
	_ ethdev.SentCounter   = (*TxQueue)(nil)
	_ ethdev.UnsentCounter = (*TxQueue)(nil)
)

// room leaves a slot free, as a tail that reached the head would mean an empty ring.
func (t *TxQueue) room() int { return t.slots.Room() - 1 }

// SendPlain implements [ethdev.PlainSender].
func (t *TxQueue) SendPlain(q *ethdev.Queue, bufs []mbuf.Buf) (bytes int) {
	if t.halted.Load() || !t.link.Up() || t.format.NeedsContext && t.context[1] == 0 {
		return 0
	}
	if t.sinceReap += len(bufs); t.sinceReap >= t.batch {
		t.reap(q)
	}
	if len(bufs) > t.room() {
		return 0
	}
	s := &t.slots
	slot, count := s.Run(s.Next, len(bufs))
	if bytes = gather(t.descriptors[slot:], s.Bufs[slot:], bufs[:count], t.pool, &t.format, q.MaxFrame()); bytes == 0 {
		return 0
	}
	if count < len(bufs) {
		more := gather(t.descriptors, s.Bufs, bufs[count:], t.pool, &t.format, q.MaxFrame())
		if more == 0 {
			return 0
		}
		bytes += more
	}
	for i := reportEvery; i < len(bufs); i += reportEvery {
		t.descriptors[s.Slot(s.Next+uint16(i-1))][1] |= LittleEndian(t.format.Report)
	}
	s.Next += uint16(len(bufs))
	t.descriptors[s.Slot(s.Next-1)][1] |= LittleEndian(t.format.Report)
	t.ledger.Taken += kit.TallyOf(len(bufs), bytes)
	t.publish()
	return bytes
}

// Send implements [ethdev.Sender].
func (t *TxQueue) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	running := !t.halted.Load() || t.resumed(func() { t.rewind(q) })
	if running {
		t.reap(q)
	}
	if !running || !t.link.Up() {
		if q.Refuse(ethdev.TxLinkDown); t.link.Fault() != nil {
			q.End(t.link.Fault())
		}
		return 0
	}
	before := t.slots.Next
	for n < len(bufs) && t.post(q, &bufs[n], kit.TallyOf(1, bufs[n].Len())).Settle(q, bufs[n]) {
		n++
	}
	if t.slots.Next != before {
		t.publish()
	}
	return n
}

// write gives a packet that fits the ring its descriptors. The last one keeps it.
func (t *TxQueue) write(b mbuf.Buf, context Descriptor, bits uint64) {
	f := &t.format
	if context != (Descriptor{}) && (context != t.context || !f.KeepsContext) {
		t.descriptors[t.slots.Push(mbuf.Buf{})].set(context[0], context[1])
		t.context = context
	}
	for part, left := b, b.Len(); left > 0; part = part.Next() {
		length := len(part.Bytes())
		word := f.Data | bits | uint64(length)<<f.LengthShift
		if left -= length; left == 0 {
			t.descriptors[t.slots.Push(b)].set(part.IOVA(), word|f.End|f.Report)
		} else if length > 0 {
			t.descriptors[t.slots.Push(mbuf.Buf{})].set(part.IOVA(), word)
		}
	}
}

func (t *TxQueue) report(n uint32) *report { return &t.reports[int(n)&(len(t.reports)-1)] }

// publish hands the device a burst, whose last descriptor asks for a report.
func (t *TxQueue) publish() {
	r := t.report(t.posted)
	t.ledger.Post(&r.Span)
	barrier.StoreRelease32(&r.end, uint32(t.slots.Next))
	barrier.StoreRelease32(&t.posted, t.posted+1)
	t.ring(t.slots.Slot(t.slots.Next))
}

func (t *TxQueue) done(r *report) bool {
	last := t.slots.Slot(uint16(barrier.LoadAcquire32(&r.end)) - 1)
	return t.descriptors[last].Status()&t.format.DoneMask == t.format.Done
}

// reap frees the bursts that the device has finished with.
func (t *TxQueue) reap(q *ethdev.Queue) {
	var last *report
	for t.sinceReap = 0; t.reaped != t.posted && t.done(t.report(t.reaped)); t.reaped++ {
		last = t.report(t.reaped)
	}
	if last != nil {
		t.ledger.Settle(last.After(), t.reaped)
		t.slots.Retire(int(uint16(last.end)-t.slots.Tail), q.Cache().Free)
	}
}

// rewind empties a ring that the device has forgotten, and counts what it had not sent.
func (t *TxQueue) rewind(q *ethdev.Queue) {
	t.reap(q)
	q.Count(ethdev.TxLinkDown, t.ledger.Abandon(t.ledger.Settled()))
	t.slots.Retire(t.slots.Held(), q.Cache().Free)
	t.slots.Tail, t.slots.Next, t.reaped, t.context = 0, 0, t.posted, Descriptor{}
	t.ledger.Settle(t.ledger.Settled(), t.reaped)
}

// Sent implements [ethdev.SentCounter].
func (t *TxQueue) Sent() (packets, bytes uint64) {
	t.sent.Packets, t.sent.Bytes = t.ledger.Report(func(n uint32, sent kit.Totals) (kit.Totals, bool) {
		for posted := barrier.LoadAcquire32(&t.posted); n != posted && t.done(t.report(n)); n++ {
			sent = sent.UpTo(t.report(n).After())
		}
		return sent, true
	})
	return t.sent.Packets, t.sent.Bytes
}

// Unsent implements [ethdev.UnsentCounter].
func (t *TxQueue) Unsent() int { return int(t.sent.UpTo(t.ledger.Taken).Packets - t.sent.Packets) }
