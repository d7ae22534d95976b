package gve

import (
	"fmt"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// struct gve_rx_compl_desc_dqo in gve_desc_dqo.h: a word about the frame, a word of
// status, and the hash.
const (
	dqoRxLen, dqoStatusAt, dqoIDAt, dqoHashAt = 32, 8, 12, 16

	dqoExtension, dqoError   = 1 << 9, 1 << 10
	dqoTypeShift, dqoTypes   = 16, 1024
	dqoLengthShift, dqoLimit = 32, 1<<14 - 1
	dqoRxGeneration          = 1 << 46

	dqoLast, dqoChecked     = 1 << 1, 1 << 3
	dqoBadIP, dqoBadSegment = 1<<4 | 1<<6, 1 << 5

	// dqoBatch is how many buffers Linux posts for each doorbell. The device needs at least 8.
	dqoBatch = 32
	// A buffer's size is a multiple of 128 (DPDK's gve_ethdev.h), and Linux's is the largest here.
	dqoBufferStep, dqoMinBuffer, dqoMaxBuffer = 128, 1024, 2048
)

// packetKinds says, for each of the device's packet types, what the device knows of such a packet.
type packetKinds [dqoTypes]struct{ hashed, summed bool }

// readKinds follows gve_adminq_get_ptype_map_dqo.
func (d *device) readKinds() error {
	const ipv4, ipv6, tcp, udp = 2, 3, 2, 3
	if err := d.run("reading packet types", opGetPacketTypes, fields{}.u64(2*dqoTypes).u64(d.scratch.iova)); err != nil {
		return err
	}
	d.kinds = new(packetKinds)
	for i := range d.kinds {
		network, transport := d.scratch.bytes[2*i], d.scratch.bytes[2*i+1]
		d.kinds[i].hashed = network == ipv4 || network == ipv6
		d.kinds[i].summed = d.kinds[i].hashed && (transport == tcp || transport == udp)
	}
	return nil
}

// dqoReceiver posts buffers under ids, which the device returns in any order.
type dqoReceiver struct {
	queue
	offers, completions [][dqoRxLen]byte
	offered, next       int    // slots in those
	stale               uint64 // the generation bit of a completion that is not yet written

	posted     []mbuf.Buf // by id
	freeIDs    []uint16
	bufferSize int
	port       uint16
	kinds      *packetKinds

	partial kit.Partial
	length  int // of the frame so far, or -1 if it is being dropped
	fresh   [dqoBatch]mbuf.Buf
}

func (d *device) newDQOReceiver(id int) (ethdev.Receiver, error) {
	size, pool := d.described.rxRing, d.setup.Pool
	if pool.DataRoom() < dqoMinBuffer {
		return nil, fmt.Errorf("the device needs larger buffers: give the pool a DataRoom of at least %d", dqoMinBuffer)
	}
	// A full ring would look empty. The completion ring, of the same size, cannot overflow either.
	count := min(d.setup.Depth, size-dqoBatch)
	r := &dqoReceiver{posted: make([]mbuf.Buf, count), bufferSize: min(pool.DataRoom()&^(dqoBufferStep-1), dqoMaxBuffer), port: d.setup.Port, kinds: d.kinds}
	for id := range count {
		r.freeIDs = append(r.freeIDs, uint16(id))
	}
	if err := d.allocQueue(&r.queue, dqoRxLen*size, dqoRxLen*size); err != nil {
		return nil, err
	}
	r.offers, r.completions = entries[[dqoRxLen]byte](r.requests.bytes), entries[[dqoRxLen]byte](r.results.bytes)
	if err := d.createRx(&r.queue, id, noPageList, r.bufferSize); err != nil {
		return nil, err
	}
	d.emptiers = append(d.emptiers, func() { mbuf.Free(r.posted...) }, r.partial.Discard)
	cache := pool.NewCache()
	defer cache.Close()
	if !r.refill(cache) {
		return nil, fmt.Errorf("the pool lacks %d buffers to fill a ring: use a larger pool or fewer descriptors", count)
	}
	return r, nil
}

// refill posts buffers in whole batches, and reports whether the pool had enough.
func (r *dqoReceiver) refill(cache *mbuf.Cache) (enough bool) {
	before := r.offered
	for len(r.freeIDs) >= dqoBatch {
		if n := cache.AllocPackets(r.fresh[:], r.port, 0); n < dqoBatch {
			cache.Free(r.fresh[:n]...)
			break
		}
		left, posted := len(r.freeIDs)-dqoBatch, r.posted
		ids, run := (*[dqoBatch]uint16)(r.freeIDs[left:]), (*[dqoBatch][dqoRxLen]byte)(r.offers[r.offered:])
		for i, b := range &r.fresh { // struct gve_rx_desc_dqo
			posted[ids[i]] = b
			le.PutUint16(run[i][:], ids[i])
			le.PutUint64(run[i][8:], b.IOVA())
		}
		r.freeIDs, r.offered = r.freeIDs[:left], (r.offered+dqoBatch)&(len(r.offers)-1)
	}
	if r.offered != before {
		r.ring(uint32(r.offered))
	}
	return len(r.freeIDs) < dqoBatch
}

func (r *dqoReceiver) pending() bool {
	return acquire(&r.completions[r.next][0])&dqoRxGeneration != r.stale
}

func (r *dqoReceiver) advance(n int) {
	if r.next += n; r.next == len(r.completions) {
		r.next, r.stale = 0, r.stale^dqoRxGeneration
	}
}

func (r *dqoReceiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	for turns := len(r.completions); n < len(bufs) && turns > 0 && r.pending(); turns-- {
		if taken, length := r.takeRun(bufs[n:], min(q.MaxFrame(), r.bufferSize)); taken > 0 {
			n, bytes = n+taken, bytes+length
		} else if b := r.takeAny(q); !b.IsZero() {
			bufs[n] = b
			n, bytes = n+1, bytes+b.Len()
		}
	}
	if len(r.freeIDs) >= dqoBatch && !r.refill(q.Cache()) {
		q.Count(ethdev.RxNoBuffer, 1)
	}
	return n, bytes
}

// takeRun takes good frames that fill one buffer each, up to the ring's end.
func (r *dqoReceiver) takeRun(bufs []mbuf.Buf, longest int) (n, bytes int) {
	if r.length != 0 {
		return 0, 0
	}
	free := len(r.freeIDs)
	bufs = bufs[:min(len(bufs), len(r.completions)-r.next, len(r.posted)-free)]
	run, ids := r.completions[r.next:][:len(bufs)], r.freeIDs[free:][:len(bufs)]
	for ; n < len(bufs); n++ {
		c := &run[n]
		word := acquire(&c[0])
		length, status, id := int(word>>dqoLengthShift&dqoLimit), c[dqoStatusAt], int(le.Uint16(c[dqoIDAt:]))
		if (word^r.stale)&(dqoRxGeneration|dqoError) != dqoRxGeneration || status&dqoLast == 0 ||
			length < packet.EthernetLen || length > longest || id >= len(r.posted) || r.posted[id].IsZero() {
			break
		}
		b := r.posted[id]
		r.posted[id], bufs[n], ids[n], bytes = mbuf.Buf{}, b, uint16(id), bytes+length
		b.SetLen(length)
		kind := r.kinds[word>>dqoTypeShift%dqoTypes]
		if hash := le.Uint32(c[dqoHashAt:]); kind.hashed && hash != 0 {
			b.SetRSSHash(hash)
		}
		if kind.summed {
			b.SetChecksum(dqoChecksum(word, status))
		}
	}
	r.freeIDs = r.freeIDs[:free+n]
	r.advance(n)
	return n, bytes
}

// dqoChecksum follows gve_rx_skb_csum.
func dqoChecksum(word uint64, status uint8) mbuf.Checksum {
	switch {
	case status&(dqoChecked|dqoBadIP) != dqoChecked || word&dqoExtension != 0:
		return mbuf.ChecksumUnknown
	case status&dqoBadSegment != 0:
		return mbuf.ChecksumBad
	}
	return mbuf.ChecksumGood
}

// takeAny takes the next completion, which is pending, and returns the frame if that ends a good one.
func (r *dqoReceiver) takeAny(q *ethdev.Queue) (b mbuf.Buf) {
	c := r.completions[r.next]
	r.advance(1)
	word, status, id := le.Uint64(c[:]), c[dqoStatusAt], int(le.Uint16(c[dqoIDAt:]))
	if id < len(r.posted) && !r.posted[id].IsZero() {
		b, r.posted[id], r.freeIDs = r.posted[id], mbuf.Buf{}, append(r.freeIDs, uint16(id))
	}
	length := int(word >> dqoLengthShift & dqoLimit)
	if r.length < 0 || b.IsZero() || word&dqoError != 0 || length == 0 || length > r.bufferSize || r.length+length > dqoLimit {
		if r.length >= 0 {
			q.Count(ethdev.RxError, 1)
		}
		q.Cache().Free(b)
		r.partial.Discard()
		if r.length = -1; status&dqoLast != 0 {
			r.length = 0
		}
		return mbuf.Buf{}
	}
	b.SetLen(length)
	r.partial.Add(b)
	if r.length += length; status&dqoLast == 0 {
		return mbuf.Buf{}
	}
	r.length = 0
	return r.partial.Finish(q, func(b mbuf.Buf) bool { // the last completion speaks for the frame
		kind := r.kinds[word>>dqoTypeShift%dqoTypes]
		if hash := le.Uint32(c[dqoHashAt:]); kind.hashed && hash != 0 {
			b.SetRSSHash(hash)
		}
		if kind.summed {
			b.SetChecksum(dqoChecksum(word, status))
		}
		return true
	})
}

func (r *dqoReceiver) Arm(q *ethdev.Queue) (fd int, ready bool) {
	if fd = -1; r.refill(q.Cache()) { // no interrupt tells of buffers returning to the pool
		fd = r.unmask()
	}
	return fd, r.pending()
}
