package ethdev

import "github.com/gopmd/gopmd/mbuf"

// TxQueue is a lease on a transmit queue. One goroutine at a time may use it.
type TxQueue struct {
	q            *Queue // nil once released
	inSoftware   mbuf.Offload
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
// of them may be what remains of a large packet whose first frames have left.
//
// Sending an empty burst lets the driver free buffers that have gone out.
func (tx *TxQueue) Send(bufs []mbuf.Buf) int {
	q := tx.q
	if q == nil {
		return 0
	}
	if !q.beginPlain() {
		return tx.sendMirrored(bufs)
	}
	q.refusal = TxFull
	all := mbuf.Summarize(bufs)
	if tx.needsWork(all, len(bufs)) {
		return tx.sendPreparing(bufs)
	}
	return q.transmit(bufs, all.Bytes)
}

// needsWork reports whether some of n packets cannot go to the driver as they are.
func (tx *TxQueue) needsWork(all mbuf.Summary, n int) bool {
	return all.Longest > tx.q.maxFrame || all.Offloads&(tx.inSoftware|mbuf.OffloadSegmentation) != 0 || all.Shortest < tx.minFrame && n > 0
}

// SendOrDrop is Send, but also frees the packets that were not taken and counts
// them as dropped. It returns how many Send took.
func (tx *TxQueue) SendOrDrop(bufs []mbuf.Buf) int {
	n := tx.Send(bufs)
	if n == len(bufs) {
		return n
	}
	if tx.q == nil {
		mbuf.Free(bufs...)
	} else {
		tx.q.drop(tx.q.refusal, bufs[n:]...)
	}
	return n
}

// Buffer takes one packet, to be sent with others by the next Flush, or when 64
// are waiting. It suits a loop that picks an output for each packet. Send does
// not wait for buffered packets.
func (tx *TxQueue) Buffer(b mbuf.Buf) {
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

// Release flushes the queue and ends the lease. It may be called more than once.
func (tx *TxQueue) Release() {
	if tx.buffered > 0 {
		tx.flush()
	}
	if tx.q != nil {
		tx.q.release()
		tx.q = nil
	}
}

// transmit offers the driver ready packets of that total length, and counts
// those that it sends.
func (q *Queue) transmit(bufs []mbuf.Buf, bytes int) int {
	q.discarded.packets, q.discarded.bytes = 0, 0
	n := q.sender.Send(q, bufs)
	if n > 0 {
		q.worker.Moved = true
		add(&q.counters.packets, n-q.discarded.packets)
		add(&q.counters.bytes, bytes-mbuf.Summarize(bufs[n:]).Bytes-q.discarded.bytes)
	}
	return n
}
