package gve

import (
	"fmt"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// The first 8 bytes of struct gve_tx_pkt_desc and gve_tx_seg_desc in gve_desc.h, as a
// number. The other 8 are an offset in the page list.
const (
	txLen = 16 // in both formats

	gqiChecksum, gqiLarge            = 0x01 << 56, 0x10 << 56
	gqiPayload, gqiPayloadIPv6       = 0x20 << 56, 0x02 << 56
	gqiFieldShift, gqiTransportShift = 48, 40 // offsets in 16-bit words, as is the next
	gqiNetworkShift                  = 48
	gqiCountShift                    = 32
	gqiLengthShift, gqiMSSShift      = 16, 16

	cacheLine = 64
)

// gqiSender copies packets into a page list, which it uses as a FIFO. A packet starts on a
// cache line, and does not wrap around the end.
type gqiSender struct {
	queue
	offloader
	descriptors [][txLen]byte
	next, done  uint32 // count descriptors
	counters    barrier.Region
	counter     int // the offset in counters at which the device counts done
	fifo        []byte
	head        int // where the next packet goes
}

func (d *device) newGQISender(id int) (_ ethdev.Sender, err error) {
	s := new(gqiSender)
	s.link, s.post = &d.LinkState, s.postAny
	if err := d.allocQueue(&s.queue, txLen*d.described.txRing, 0); err != nil {
		return nil, err
	}
	if s.fifo, err = d.registerPages(id, d.described.txPages); err != nil {
		return nil, err
	}
	s.descriptors = entries[[txLen]byte](s.requests.bytes)
	if err := d.createTx(&s.queue, id, id); err != nil {
		return nil, err
	}
	index := be.Uint32(s.resources.bytes[4:])
	if index >= uint32(d.described.counters) {
		return nil, fmt.Errorf("the device gave a queue counter %d, but has only %d", index, d.described.counters)
	}
	s.counter = 4 * int(index)
	s.counters, err = barrier.NewRegion(d.counters.bytes, be)
	return s, err
}

func (s *gqiSender) slot(position uint32) int { return int(position) & (len(s.descriptors) - 1) }
func (s *gqiSender) room() int                { return len(s.descriptors) - int(s.next-s.done) }

func (s *gqiSender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	if done := s.counters.Read32(s.counter); done-s.done <= s.next-s.done { // ignore a count of what was never sent
		s.done = done
	}
	if len(bufs) == 0 || s.down(q) {
		return 0
	}
	start := s.next
	for n < len(bufs) {
		if taken := s.postRun(bufs[n:]); taken > 0 {
			q.Cache().Free(bufs[n:][:taken]...)
			n += taken
		} else if s.sendAny(q, &bufs[n]) {
			n++
		} else {
			break
		}
	}
	if s.next != start {
		s.ring(s.next)
	}
	return n
}

// reserve returns where the free bytes that follow head end. It first moves head to the start
// of the FIFO, if need bytes fit only there. Head never catches up with the oldest packet.
func (s *gqiSender) reserve(need int) (end int) {
	if s.next == s.done {
		s.head = 0
		return len(s.fifo)
	}
	oldest := int(min(be.Uint64(s.descriptors[s.slot(s.done)][8:]), uint64(len(s.fifo))))
	if s.head > oldest {
		if s.head+need <= len(s.fifo) || need > oldest-cacheLine {
			return len(s.fifo)
		}
		s.head = 0
	}
	return max(oldest-cacheLine, 0)
}

func lineUp(offset int) int { return (offset + cacheLine - 1) &^ (cacheLine - 1) }

// postRun copies packets that have one segment and need no offload, up to the ring's end.
func (s *gqiSender) postRun(bufs []mbuf.Buf) (n int) {
	slot, end := s.slot(s.next), s.reserve(bufs[0].Len())
	bufs = bufs[:min(len(bufs), s.room(), len(s.descriptors)-slot)]
	n, s.head = copyPackets(bufs, s.descriptors[slot:], s.fifo[:end], s.head)
	s.next += uint32(n)
	return n
}

func copyPackets(bufs []mbuf.Buf, run [][txLen]byte, fifo []byte, at int) (n, head int) {
	run = run[:len(bufs)]
	for i, b := range bufs {
		frame := b.Bytes()
		end := at + len(frame)
		if b.Offloads() != 0 || b.Chained() || end > len(fifo) {
			return i, at
		}
		be.PutUint64(run[i][:], 1<<gqiCountShift|uint64(len(frame))*(1<<gqiLengthShift|1))
		be.PutUint64(run[i][8:], uint64(at))
		if isSmall(len(frame)) {
			copySmall(&fifo[at], frame)
		} else {
			copy(fifo[at:], frame)
		}
		at = lineUp(end)
	}
	return len(bufs), at
}

// postAny follows gve_tx_add_skb_copy: a large packet has one descriptor for its headers,
// and one for its payload.
func (s *gqiSender) postAny(q *ethdev.Queue, b *mbuf.Buf, headers int) kit.Verdict {
	length := b.Len()
	need, count, first := length, 1, uint64(length)
	if headers > 0 {
		need, count, first = lineUp(headers)+length-headers, 2, gqiLarge|uint64(headers)
	}
	if need > len(s.fifo) {
		return kit.MustCut
	}
	if end := s.reserve(need); s.head+need > end || s.room() < count {
		return kit.MustWait
	}
	if start, field, unfinished := b.UnfinishedChecksum(); unfinished {
		first |= gqiChecksum | uint64(field/2)<<gqiFieldShift | uint64(start/2)<<gqiTransportShift
	}
	s.push(first|uint64(count)<<gqiCountShift|uint64(length)<<gqiLengthShift, s.head)
	frame := s.fifo[s.head:][:need]
	if b.CopyTo(frame[:uint16(first)], 0); headers > 0 {
		network := packet.EthernetLen
		if packet.EtherType(u16(frame, network-2)) == packet.EtherTypeVLAN {
			network += packet.VLANLen
		}
		second := gqiPayload | uint64(network/2)<<gqiNetworkShift | uint64(b.SegmentSize())<<gqiMSSShift | uint64(length-headers)
		if packet.EtherType(u16(frame, network-2)) == packet.EtherTypeIPv6 {
			second |= gqiPayloadIPv6
		}
		s.push(second, s.head+lineUp(headers))
		b.CopyTo(frame[lineUp(headers):], headers)
	}
	s.head = lineUp(s.head + need)
	q.Cache().Free(*b)
	return kit.Ready
}

func (s *gqiSender) push(word uint64, offset int) {
	slot := s.slot(s.next)
	be.PutUint64(s.descriptors[slot][:], word)
	be.PutUint64(s.descriptors[slot][8:], uint64(offset))
	s.next++
}
