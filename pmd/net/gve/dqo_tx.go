package gve

import (
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

// gve_desc_dqo.h
const (
	// The second word of struct gve_tx_pkt_desc_dqo. The first is the address.
	dqoData, dqoEnd, dqoSum, dqoReport = 0xc, 1 << 5, 1 << 6, 1 << 7
	dqoTagShift, dqoSizeShift          = 32, 48
	// struct gve_tx_tso_context_desc_dqo
	dqoMSSShift, dqoHeadersShift, dqoLargeContext = 32, 48, 0x5 | 1<<5

	// struct gve_tx_compl_desc
	dqoCompletionLen                          = 8
	dqoTxGeneration, dqoKind                  = 1 << 15, 7 << 11
	dqoMissed, dqoSent, dqoResent, dqoFetched = 1 << 11, 2 << 11, 3 << 11, 4 << 11
	dqoMissedTag                              = 1 << 15

	dqoMostBuffers    = 9  // of a frame's payload; its headers may take another
	dqoReportInterval = 32 // the fewest descriptors between two that ask for dqoFetched
	dqoGap            = 5  // keeps the tail off the cache line that the device is reading

	// missTimeout is when Linux takes a missed packet's tag back (GVE_DEALLOCATE_COMPL_TIMEOUT).
	missTimeout = time.Minute
)

// dqoSender gives each packet a tag, which the device returns in any order. Descriptors
// are freed apart from that, when the device reports how far it has fetched.
type dqoSender struct {
	queue
	offloader
	kit.Staging
	pool          *mbuf.Pool
	descriptors   [][txLen]byte
	next, fetched int // slots
	unreported    int // descriptors since the last that asked for a report

	completions [][dqoCompletionLen]byte
	reaped      int    // a slot
	stale       uint64 // the generation bit of a completion that is not yet written

	inFlight []mbuf.Buf // by tag
	finished []mbuf.Buf // reap's, kept for its capacity
	freeTags []uint16

	// A missed packet has gone to the device's slow path, and completes again when it leaves.
	missedAt  []time.Time // by tag
	missed    int
	nextSweep time.Time
}

func (d *device) newDQOSender(id int) (ethdev.Sender, error) {
	// The completion ring must hold two entries for each packet, and the reports (gve_tx_alloc_ring_dqo).
	size := d.described.txRing
	tags := min((size-size/dqoReportInterval)/2, d.setup.Depth)
	s := &dqoSender{pool: d.setup.Pool, inFlight: make([]mbuf.Buf, tags), finished: make([]mbuf.Buf, tags), missedAt: make([]time.Time, tags)}
	s.link, s.post = &d.LinkState, s.postAny
	for tag := range tags {
		s.freeTags = append(s.freeTags, uint16(tag))
	}
	if err := d.allocQueue(&s.queue, txLen*size, dqoCompletionLen*size); err != nil {
		return nil, err
	}
	s.descriptors, s.completions = entries[[txLen]byte](s.requests.bytes), entries[[dqoCompletionLen]byte](s.results.bytes)
	d.emptiers = append(d.emptiers, func() { mbuf.Free(s.inFlight...) })
	return s, d.createTx(&s.queue, id, noPageList)
}

func (s *dqoSender) wrap(slot int) int { return slot & (len(s.descriptors) - 1) }
func (s *dqoSender) room() int         { return len(s.descriptors) - dqoGap - s.wrap(s.next-s.fetched) }

func (s *dqoSender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	if s.reap(q.Cache()); len(bufs) == 0 || s.down(q) {
		return 0
	}
	start := s.next
	for n < len(bufs) {
		if taken := s.postRun(bufs[n:]); taken > 0 {
			n += taken
		} else if s.sendAny(q, &bufs[n]) {
			n++
		} else {
			break
		}
	}
	if s.next != start {
		if s.unreported += s.wrap(s.next - start); s.unreported >= dqoReportInterval {
			s.descriptors[s.wrap(s.next-1)][8] |= dqoReport
			s.unreported = 0
		}
		s.ring(uint32(s.next))
	}
	return n
}

// postRun posts packets that are one buffer of the port's pool and need no offload, up to the ring's end.
func (s *dqoSender) postRun(bufs []mbuf.Buf) (n int) {
	bufs = bufs[:min(len(bufs), s.room(), len(s.descriptors)-s.next, len(s.freeTags))]
	run, tags, inFlight, pool := s.descriptors[s.next:][:len(bufs)], s.freeTags, s.inFlight, s.pool
	for ; n < len(bufs); n++ {
		b := bufs[n]
		if b.Offloads() != 0 || b.Chained() || b.DataPool() != pool {
			break
		}
		tag := tags[len(tags)-1-n]
		inFlight[tag] = b
		le.PutUint64(run[n][:], b.IOVA())
		le.PutUint64(run[n][8:], dqoData|dqoEnd|uint64(tag)<<dqoTagShift|uint64(b.Len())<<dqoSizeShift)
	}
	s.next, s.freeTags = s.wrap(s.next+n), tags[:len(tags)-n]
	return n
}

// postAny follows gve_tx_add_skb_dqo. Like DPDK, it leaves out the descriptor of metadata.
func (s *dqoSender) postAny(q *ethdev.Queue, b *mbuf.Buf, headers int) kit.Verdict {
	if len(s.freeTags) == 0 {
		return kit.MustWait
	}
	cache, most, room := s.CacheOf(q, s.pool), dqoMostBuffers, s.room()
	if headers > 0 {
		if most, room = len(s.descriptors)/2, room-1; !b.Writable() && !kit.Compact(q, b, cache) {
			return kit.MustCut
		}
	}
	if verdict := kit.Fit(q, b, cache, most, room); verdict != kit.Ready {
		return verdict
	}
	start, field, unfinished := b.UnfinishedChecksum()
	if headers > 0 {
		if !canSegment(*b, headers) {
			return kit.MustCut
		}
		// The device wants a pseudo-header without the length (gve_prep_tso).
		checksum := b.Bytes()[start+field:]
		sum := uint32(be.Uint16(checksum)) + uint32(^uint16(b.Len()-start))
		be.PutUint16(checksum, uint16(sum+sum>>16))
		s.push(uint64(b.Len()-headers)|uint64(b.SegmentSize())<<dqoMSSShift|uint64(headers)<<dqoHeadersShift, dqoLargeContext)
	}
	tag := s.freeTags[len(s.freeTags)-1]
	s.inFlight[tag], s.freeTags = *b, s.freeTags[:len(s.freeTags)-1]
	flags := dqoData | uint64(tag)<<dqoTagShift
	if unfinished {
		flags |= dqoSum
	}
	for part := *b; !part.IsZero(); part = part.Next() {
		if length := len(part.Bytes()); length > 0 {
			s.push(part.IOVA(), flags|uint64(length)<<dqoSizeShift)
		}
	}
	s.descriptors[s.wrap(s.next-1)][8] |= dqoEnd
	return kit.Ready
}

// canSegment reports whether the headers are in the first buffer, each buffer fits
// a descriptor, and no frame would span too many (gve_can_send_tso).
func canSegment(b mbuf.Buf, headers int) bool {
	filled, buffers := -headers, 0 // of the frame that is being made
	for part := b; !part.IsZero(); part = part.Next() {
		length := len(part.Bytes())
		if length > 0 {
			buffers++
		}
		if filled += length; filled < 0 || length > dqoLimit || buffers > dqoMostBuffers {
			return false
		}
		if filled >= b.SegmentSize() {
			filled %= b.SegmentSize()
			buffers = min(filled, 1)
		}
	}
	return true
}

func (s *dqoSender) push(first, second uint64) {
	le.PutUint64(s.descriptors[s.next][:], first)
	le.PutUint64(s.descriptors[s.next][8:], second)
	s.next = s.wrap(s.next + 1)
}

// reap follows gve_clean_tx_done_dqo. It ignores a completion that fits no packet.
func (s *dqoSender) reap(cache *mbuf.Cache) {
	for turns := len(s.completions); turns > 0; turns-- {
		if s.missed == 0 {
			s.reapRun(cache)
		}
		word := acquire(&s.completions[s.reaped][0])
		if word&dqoTxGeneration == s.stale {
			break
		}
		s.complete(cache, word&dqoKind, int(uint16(word>>16)))
		s.advance(1)
	}
	if s.missed > 0 {
		s.sweep(cache, time.Now())
	}
}

func (s *dqoSender) advance(n int) {
	if s.reaped += n; s.reaped == len(s.completions) {
		s.reaped, s.stale = 0, s.stale^dqoTxGeneration
	}
}

// reapRun frees packets that were simply sent, up to the ring's end.
func (s *dqoSender) reapRun(cache *mbuf.Cache) {
	n, free, inFlight, sent := 0, len(s.freeTags), s.inFlight, s.stale^dqoTxGeneration|dqoSent
	run := s.completions[s.reaped:min(s.reaped+len(inFlight)-free, len(s.completions))]
	finished, tags := s.finished[:len(run)], s.freeTags[free:][:len(run)]
	for ; n < len(run); n++ {
		word := acquire(&run[n][0])
		tag := int(uint16(word >> 16))
		if word&(dqoTxGeneration|dqoKind) != sent || tag >= len(inFlight) || inFlight[tag].IsZero() {
			break
		}
		finished[n], inFlight[tag], tags[n] = inFlight[tag], mbuf.Buf{}, uint16(tag)
	}
	if n > 0 {
		cache.Free(finished[:n]...)
		s.freeTags = s.freeTags[:free+n]
		s.advance(n)
	}
}

// complete acts on any completion. Its value is a slot for dqoFetched, and otherwise a tag.
func (s *dqoSender) complete(cache *mbuf.Cache, kind uint64, value int) {
	if kind == dqoSent && value&dqoMissedTag != 0 {
		kind, value = dqoMissed, value&^dqoMissedTag
	}
	switch {
	case kind == dqoFetched:
		if s.wrap(value-s.fetched) <= s.wrap(s.next-s.fetched) {
			s.fetched = s.wrap(value)
		}
	case value >= len(s.inFlight) || s.inFlight[value].IsZero():
	case kind == dqoMissed && s.missedAt[value].IsZero():
		s.missedAt[value] = time.Now()
		s.missed++
	case kind == dqoSent && s.missedAt[value].IsZero(), kind == dqoResent && !s.missedAt[value].IsZero():
		s.release(cache, value)
	}
}

func (s *dqoSender) release(cache *mbuf.Cache, tag int) {
	if !s.missedAt[tag].IsZero() {
		s.missedAt[tag] = time.Time{}
		s.missed--
	}
	cache.Free(s.inFlight[tag])
	s.inFlight[tag], s.freeTags = mbuf.Buf{}, append(s.freeTags, uint16(tag))
}

// sweep gives up on packets that the slow path has dropped, for which no completion comes.
func (s *dqoSender) sweep(cache *mbuf.Cache, now time.Time) {
	if now.Before(s.nextSweep) {
		return
	}
	s.nextSweep = now.Add(time.Second)
	for tag, at := range s.missedAt {
		if !at.IsZero() && now.Sub(at) > missTimeout {
			s.release(cache, tag)
		}
	}
}
