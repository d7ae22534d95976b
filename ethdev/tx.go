package ethdev

import "github.com/gopmd/gopmd/mbuf"

// TxQueue is a lease on a transmit queue. One goroutine at a time may use it.
type TxQueue struct {
	sending      guard
	buffering    guard
	q            *Queue      // nil once released
	plain        PlainSender // nil if the driver is none
	inSoftware   mbuf.Offload
	cutsTunnels  bool
	minFrame     int
	frames       [64]mbuf.Buf // cut from one large packet
	buffered     int
	emptyFlushes uint8
	buffer       [64]mbuf.Buf
}

// Send takes a prefix of bufs and returns its length; the caller keeps the
// rest. It never blocks, and returns 0 once the port is closed.
//
// A packet that can never be sent, such as one over the MTU, is taken, freed
// and counted as dropped. Offloads that the device lacks are done in software,
// which may replace handles in bufs: read the rest from bufs again. The first
// of them may be what remains of a large packet whose first frames have left. A bond
// may also reorder bufs, though never within a flow.
//
// Sending an empty burst lets the driver free buffers that have gone out.
func (tx *TxQueue) Send(bufs []mbuf.Buf) int { return tx.send(bufs, false) }

// SendOrDrop is Send, but also frees the packets that were not taken and counts
// them as dropped. It returns how many Send took.
func (tx *TxQueue) SendOrDrop(bufs []mbuf.Buf) int { return tx.send(bufs, true) }

// send makes no call but the driver's for a short burst of ready packets that is
// taken whole: calls are most of what such a burst costs.
func (tx *TxQueue) send(bufs []mbuf.Buf, orDrop bool) (n int) {
	const longBurst = 8 // from which Summarize is faster than a loop
	q := tx.q
	if debugging {
		tx.sending.enter(q)
		defer tx.sending.leave()
	}
	if q == nil || !q.beginPlain() {
		return tx.sendUnusual(bufs, orDrop)
	}
	if tx.plain != nil && len(bufs) > 0 {
		if bytes := tx.plain.SendPlain(q, bufs); bytes > 0 {
			q.moved(len(bufs), bytes)
			return len(bufs)
		}
	}
	var all mbuf.Summary
	if len(bufs) >= longBurst {
		all = mbuf.Summarize(bufs)
	} else {
		all.Shortest = tx.minFrame
		for _, b := range bufs {
			n := b.Len()
			all = mbuf.Summary{Bytes: all.Bytes + n, Shortest: min(all.Shortest, n), Longest: max(all.Longest, n), Offloads: all.Offloads | b.Offloads()}
		}
	}
	if tx.needsWork(all) {
		return tx.sendUnusual(bufs, orDrop)
	}
	q.refusal, q.discarded = TxFull, amount{}
	if n = q.sender.Send(q, bufs); n == len(bufs) && n > 0 && q.discarded.packets == 0 {
		q.moved(n, all.Bytes)
		return n
	}
	q.countSent(bufs, n, all.Bytes)
	if orDrop && n < len(bufs) {
		q.drop(q.refusal, bufs[n:]...)
	}
	return n
}

// needsWork reports whether some packets cannot go to the driver as they are.
func (tx *TxQueue) needsWork(all mbuf.Summary) bool {
	return all.Longest > tx.q.maxFrame || all.Shortest < tx.minFrame || all.Offloads&(tx.inSoftware|mbuf.OffloadSegmentation) != 0
}

// sendUnusual is send on a queue that is released, closed or captured, or for
// packets that need work.
func (tx *TxQueue) sendUnusual(bufs []mbuf.Buf, orDrop bool) (n int) {
	q := tx.q
	if q == nil {
		if orDrop {
			mbuf.Free(bufs...)
		}
		return 0
	}
	if q.refusal = TxLinkDown; q.begin() {
		q.refusal = TxFull
		if all := mbuf.Summarize(bufs); len(bufs) > 0 && tx.needsWork(all) {
			n = tx.sendPreparing(bufs)
		} else {
			n = q.transmitMirrored(bufs, all.Bytes)
		}
	}
	if orDrop && n < len(bufs) {
		q.drop(q.refusal, bufs[n:]...)
	}
	return n
}

// Buffer takes one packet, to be sent with others by the next Flush, or when 64
// are waiting. It suits a loop that picks an output for each packet. Send does
// not wait for buffered packets.
func (tx *TxQueue) Buffer(b mbuf.Buf) {
	if debugging {
		tx.buffering.enter(tx.q)
		defer tx.buffering.leave()
	}
	tx.buffer[tx.buffered] = b
	if tx.buffered++; tx.buffered == len(tx.buffer) {
		tx.flush()
	}
}

// Flush gives the buffered packets to SendOrDrop. It is nearly free when there
// are none, so call it at the end of every turn of the loop: now and then it
// also lets the driver free buffers that have gone out.
func (tx *TxQueue) Flush() {
	if tx.buffered == 0 {
		if tx.emptyFlushes++; tx.emptyFlushes != 0 { // all but one in 256
			return
		}
	}
	tx.flush()
}

func (tx *TxQueue) flush() {
	tx.SendOrDrop(tx.buffer[:tx.buffered])
	tx.buffered = 0
}

// Err returns nil while packets may still leave. Once the output has failed for
// good, as a full disk or a deleted interface has, it returns the cause; on a closed
// port that is ErrClosed. A link that is merely down is no error.
func (tx *TxQueue) Err() error { return tx.q.err() }

// Release flushes the queue and ends the lease. It may be called more than once.
func (tx *TxQueue) Release() {
	if tx.buffered > 0 {
		tx.flush()
	}
	if tx.q != nil {
		tx.q.release()
		tx.q, tx.plain = nil, nil // a worker holds tx until it returns, and must not hold the driver
	}
}

// transmit offers the driver ready packets of that total length, and counts
// those that it sends.
func (q *Queue) transmit(bufs []mbuf.Buf, bytes int) int {
	q.discarded = amount{}
	n := q.sender.Send(q, bufs)
	q.countSent(bufs, n, bytes)
	return n
}

// countSent counts the n packets that the driver took of a burst of that total
// length, less those that it discarded.
func (q *Queue) countSent(bufs []mbuf.Buf, n, bytes int) {
	if n > 0 {
		q.moved(n-q.discarded.packets, bytes-mbuf.Summarize(bufs[n:]).Bytes-q.discarded.bytes)
	}
}
