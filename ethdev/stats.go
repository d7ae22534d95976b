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

	dropReasons
)

var dropNames = [dropReasons]string{"rx_missed", "rx_error", "rx_too_long", "rx_no_buffer",
	"tx_full", "tx_link_down", "tx_too_long", "tx_malformed", "tx_no_buffer", "tx_error"}

// String returns a name such as "tx_full".
func (r DropReason) String() string {
	if r >= dropReasons {
		return fmt.Sprintf("DropReason(%d)", uint8(r))
	}
	return dropNames[r]
}

// MarshalText returns the same name as String.
func (r DropReason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// Stats is a reading of counters. Each packet given to a transmit queue and not
// handed back is in TxPackets or in TxDropped; one that is cut into frames in
// software counts once for each. One that the device turns out to have lost
// moves from the first to the second, so TxPackets and TxBytes can fall:
// allow for that when subtracting readings. Telemetry and metrics do.
type Stats struct {
	RxPackets uint64 `json:"rx_packets"`
	RxBytes   uint64 `json:"rx_bytes"`
	TxPackets uint64 `json:"tx_packets"`
	TxBytes   uint64 `json:"tx_bytes"`
	RxMissed  uint64 `json:"rx_missed"`
	RxErrors  uint64 `json:"rx_errors"` // RxError and RxTooLong
	RxNoBuf   uint64 `json:"rx_nombuf"`
	TxDropped uint64 `json:"tx_dropped"` // all the Tx reasons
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

// Retract moves packets of that total length, which an earlier Send took and the
// device then lost, from the count of those sent to that of a drop reason.
func (q *Queue) Retract(reason DropReason, packets, bytes int) {
	add(&q.counters.packets, -packets)
	add(&q.counters.bytes, -bytes)
	q.Count(reason, packets)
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

// sinceReset returns what q has counted since the last reset. It needs port.mu.
func (q *Queue) sinceReset() counters {
	now := q.counters.load()
	// What was sent before the reset may have been retracted since.
	now.packets -= min(q.zero.packets, now.packets)
	now.bytes -= min(q.zero.bytes, now.bytes)
	for r := range now.drops {
		now.drops[r] -= q.zero.drops[r]
	}
	return now
}

func (t *tally) addQueue(q *Queue) { t.add(q, q.sinceReset()) }

// add adds a reading of q.
func (t *tally) add(q *Queue, c counters) {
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
		case RxMissed:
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
	var t tally
	p.eachQueue(t.addQueue)
	return p.withDeviceDrops(t)
}

// steadyStats is Stats and every QueueStats for monitors; see package steady.
func (p *Port) steadyStats() (total Stats, queues []Stats) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var whole tally
	parts := make([]tally, max(len(p.rx), len(p.tx)))
	p.eachQueue(func(q *Queue) {
		c := q.sinceReset()
		c.packets, c.bytes = max(c.packets, q.shownPackets), max(c.bytes, q.shownBytes)
		q.shownPackets, q.shownBytes = c.packets, c.bytes
		whole.add(q, c)
		parts[q.index].add(q, c)
	})
	for i := range parts {
		queues = append(queues, parts[i].stats())
	}
	return p.withDeviceDrops(whole), queues
}

func (p *Port) withDeviceDrops(t tally) Stats {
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
	p.eachQueue(func(q *Queue) {
		if q.index == index {
			t.addQueue(q)
		}
	})
	return t.stats()
}

// ResetStats sets the counters to zero. Queues may be running.
func (p *Port) ResetStats() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.eachQueue(func(q *Queue) { q.zero, q.shownPackets, q.shownBytes = q.counters.load(), 0, 0 })
	p.readDeviceDrops()
	p.lostAtReset = p.lost
}

func (p *Port) readDeviceDrops() {
	if d, ok := p.device.(DropCounter); ok && !p.closed {
		for r, n := range d.Drops() {
			p.lost[r] = max(p.lost[r], n) // one below lostAtReset would wrap around
		}
	}
}
