package ethdev

import (
	"fmt"

	"github.com/gopmd/gopmd/barrier"
)

// DropReason says why a packet was lost.
type DropReason uint8

// The reasons. More may follow, of either direction, so do not tell the
// direction from the number.
const (
	RxMissed  DropReason = iota // the device had no room for it
	RxError                     // it was malformed
	RxTooLong                   // it was over the MTU
	// RxNoBuffer counts the times that the pool was empty. The packet may
	// still be waiting in the device.
	RxNoBuffer
	TxFull      // given to SendOrDrop while the queue was full
	TxLinkDown  // given to SendOrDrop while the link was down or the port closed
	TxTooLong   // over the MTU, or more than the device's ring can hold
	TxMalformed // shorter than a header, or with an offload that does not fit it
	TxNoBuffer  // finishing it took buffers that the pool did not have
	TxError     // the device or the kernel refused it

	RxRuleDrop    // a flow rule dropped it
	RxUnmatched   // the port is isolated, and no flow rule matched it
	RxHandoffFull // a flow rule in software sent it to a queue that had no room
	RxFilterDrop  // software removed it for the port's Filter; a device does so without counting
	RxLinkDown    // it came while the program had set the link down

	dropReasons
)

var dropNames = [dropReasons]string{"rx_missed", "rx_error", "rx_too_long", "rx_no_buffer",
	"tx_full", "tx_link_down", "tx_too_long", "tx_malformed", "tx_no_buffer", "tx_error",
	"rx_rule_drop", "rx_unmatched", "rx_handoff_full", "rx_filter_drop", "rx_link_down"}

// DropReasons returns every reason, for a report that lists those at zero too.
func DropReasons() []DropReason {
	all := make([]DropReason, dropReasons)
	for r := range dropReasons {
		all[r] = r
	}
	return all
}

// String returns a name such as "tx_full".
func (r DropReason) String() string {
	if r >= dropReasons {
		return fmt.Sprintf("DropReason(%d)", uint8(r))
	}
	return dropNames[r]
}

// MarshalText returns the same name as String.
func (r DropReason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// Stats is a reading of counters, which fall only at [Port.ResetStats]. Each packet
// given to a transmit queue and not handed back ends in TxPackets or in TxDropped,
// never both; one that is cut into frames in software counts once for each. A
// device that reports on packets later counts them when it has reported.
type Stats struct {
	RxPackets uint64 `json:"rx_packets"`
	RxBytes   uint64 `json:"rx_bytes"`
	TxPackets uint64 `json:"tx_packets"`
	TxBytes   uint64 `json:"tx_bytes"`
	RxMissed  uint64 `json:"rx_missed"` // RxMissed and RxHandoffFull
	RxErrors  uint64 `json:"rx_errors"` // RxError and RxTooLong
	RxNoBuf   uint64 `json:"rx_nombuf"`
	TxDropped uint64 `json:"tx_dropped"` // all the Tx reasons
	// RxFiltered counts what the program asked not to receive, which is no loss.
	RxFiltered uint64 `json:"rx_filtered"`
	// Drops has the reasons that have occurred.
	Drops map[DropReason]uint64 `json:"-"`
}

// counters belong to one queue. Only its goroutine writes them, so an ordered
// store does in place of an atomic addition.
type counters struct {
	packets, bytes uint64
	drops          [dropReasons]uint64
}

func add(counter *uint64, n int) {
	barrier.StoreRelease64(counter, *counter+uint64(n)) // pairs with load
}

func (c *counters) load() counters {
	now := counters{packets: barrier.LoadAcquire64(&c.packets), bytes: barrier.LoadAcquire64(&c.bytes)}
	for r := range now.drops {
		now.drops[r] = barrier.LoadAcquire64(&c.drops[r])
	}
	return now
}

// tally is a sum of counters.
type tally struct {
	Stats
	drops [dropReasons]uint64
}

// readSent needs port.mu.
func (q *Queue) readSent() {
	if s, ok := q.sender.(SentCounter); ok && !q.settled {
		packets, bytes := s.Sent()
		q.sent.packets, q.sent.bytes = max(q.sent.packets, packets), max(q.sent.bytes, bytes)
	}
}

// total returns what q has counted since the port was opened. It needs port.mu.
func (q *Queue) total() counters {
	now := q.counters.load()
	if _, ok := q.sender.(SentCounter); ok {
		q.readSent()
		now.packets, now.bytes = q.sent.packets, q.sent.bytes
	}
	return now
}

// sinceReset is total since the last reset.
func (q *Queue) sinceReset() counters { return q.total().minus(q.zero) }

func (c counters) minus(other counters) counters {
	c.packets -= other.packets
	c.bytes -= other.bytes
	for r := range c.drops {
		c.drops[r] -= other.drops[r]
	}
	return c
}

func (t *tally) addQueue(q *Queue) {
	c := q.sinceReset()
	packets, bytes := &t.RxPackets, &t.RxBytes
	if q.sender != nil {
		packets, bytes = &t.TxPackets, &t.TxBytes
	}
	*packets += c.packets
	*bytes += c.bytes
	for r, n := range c.drops {
		t.drops[r] += n
	}
}

func (t *tally) stats() Stats {
	s := t.Stats
	s.Drops = map[DropReason]uint64{}
	for r := range dropReasons {
		n := t.drops[r]
		if n == 0 {
			continue
		}
		s.Drops[r] = n
		switch r {
		case RxRuleDrop, RxUnmatched, RxFilterDrop, RxLinkDown:
			s.RxFiltered += n
		case RxMissed, RxHandoffFull:
			s.RxMissed += n
		case RxError, RxTooLong:
			s.RxErrors += n
		case RxNoBuffer:
			s.RxNoBuf += n
		default:
			s.TxDropped += n
		}
	}
	return s
}

// Stats returns the port's counters since it was opened or last reset.
func (p *Port) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.retired
	p.eachQueue(t.addQueue)
	p.readDeviceDrops()
	for r := range dropReasons {
		t.drops[r] += p.lost[r] - p.lostAtReset[r]
	}
	return t.stats()
}

// QueueStats returns the counters of the receive and the transmit queue with
// that index. Drops inside the device belong to no queue.
func (p *Port) QueueStats(index int) Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	var t tally
	for _, queues := range [][]*Queue{p.rx, p.tx} {
		if index >= 0 && index < len(queues) {
			t.addQueue(queues[index])
		}
	}
	return t.stats()
}

// ResetStats sets the counters to zero. Queues may be running.
func (p *Port) ResetStats() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.eachQueue(func(q *Queue) { q.zero = q.total() })
	p.readDeviceDrops()
	p.lostAtReset, p.retired = p.lost, tally{}
	p.resetDeviceCounters()
}

func (p *Port) readDeviceDrops() {
	if d, ok := p.device.(DropCounter); ok && p.running() {
		for r, n := range d.Drops() {
			p.lost[r] = max(p.lost[r], p.lostBefore[r]+n) // one below lostAtReset would wrap around
		}
	}
}
