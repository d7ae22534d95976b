package gve

import (
	"fmt"
	"math/bits"
	"sort"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// struct gve_rx_desc in gve_desc.h. Its last 8 bytes are the status: from the top, two
// bytes that are not used here, the sum, the length, and the flags with the sequence number.
const (
	gqiRxLen, gqiHashAt, gqiStatusAt = 64, 48, 56
	gqiSumAt, gqiFlagsAt             = 58, 62

	gqiSequence                   = 7 // counts from 1 to 7
	gqiFragment, gqiIPv4, gqiIPv6 = 1 << 6, 1 << 7, 1 << 8
	gqiTCP, gqiUDP                = 1 << 9, 1 << 10
	gqiError, gqiContinues        = 1 << 11, 1 << 13
	gqiPad, gqiBufferSize         = 2, 2048
	gqiMostBuffers                = 16 // of one frame, which is more than the MTU needs
)

// checkPages sees that the device will take all the page lists.
func (d *device) checkPages() error {
	if pages := d.setup.TxQueues*d.described.txPages + d.setup.RxQueues*d.described.rxRing; uint64(pages) > d.described.maxPages {
		return fmt.Errorf("the queues need %d registered pages, and the device allows %d: use fewer queues or descriptors", pages, d.described.maxPages)
	}
	return nil
}

// registerPages makes a page list, which the device sees as one run of bytes.
func (d *device) registerPages(id, pages int) ([]byte, error) {
	block, err := d.allocBlock(pages * pageSize)
	if err != nil {
		return nil, err
	}
	for i := range pages {
		be.PutUint64(d.scratch.bytes[8*i:], block.IOVA(i*pageSize))
	}
	return block.Bytes()[:pages*pageSize], d.run("registering pages", opRegisterPageList, fields{}.u32(id).u32(pages).u64(d.scratch.iova).u64(pageSize))
}

// gqiReceiver copies frames out of a page list. Slot n always has page n.
type gqiReceiver struct {
	queue
	descriptors [][gqiRxLen]byte
	pages       [][pageSize]byte
	next        uint32 // counts the descriptors taken
	sequence    uint64 // that the next will have
	port        uint16
	partial     kit.Partial
}

func (d *device) newGQIReceiver(id int) (ethdev.Receiver, error) {
	r, size, pageList := &gqiReceiver{sequence: 1, port: d.setup.Port}, d.described.rxRing, d.maxTx+id
	if err := d.allocQueue(&r.queue, 8*size, gqiRxLen*size); err != nil {
		return nil, err
	}
	pages, err := d.registerPages(pageList, size)
	if err != nil {
		return nil, err
	}
	r.descriptors, r.pages = entries[[gqiRxLen]byte](r.results.bytes), entries[[pageSize]byte](pages)
	for slot := range size {
		be.PutUint64(r.requests.bytes[8*slot:], uint64(slot)*pageSize)
	}
	if err := d.createRx(&r.queue, id, pageList, gqiBufferSize); err != nil {
		return nil, err
	}
	r.ring(uint32(size))
	return r, nil
}

func (r *gqiReceiver) slot(position uint32) int { return int(position) & (len(r.descriptors) - 1) }

func gqiStatus(descriptor *[gqiRxLen]byte) uint64 {
	return bits.ReverseBytes64(acquire(&descriptor[gqiStatusAt]))
}

func following(sequence uint64) uint64 {
	if sequence == gqiSequence {
		return 1
	}
	return sequence + 1
}

func (r *gqiReceiver) sequenceAt(ahead int) uint64 {
	return (r.sequence+uint64(ahead)-1)%gqiSequence + 1
}

// written reports whether the device has written a descriptor, so many after the next.
func (r *gqiReceiver) written(ahead int) bool {
	return gqiStatus(&r.descriptors[r.slot(r.next+uint32(ahead))])&gqiSequence == r.sequenceAt(ahead)
}

func (r *gqiReceiver) advance(n int) {
	r.next, r.sequence = r.next+uint32(n), r.sequenceAt(n)
}

func (r *gqiReceiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	start := r.next
	for n < len(bufs) && int(r.next-start) < len(r.descriptors) && r.written(0) {
		if taken, length := r.takeRun(q, bufs[n:]); taken > 0 {
			n, bytes = n+taken, bytes+length
		} else if b, ok := r.takeAny(q); !ok {
			break
		} else if !b.IsZero() {
			bufs[n] = b
			n, bytes = n+1, bytes+b.Len()
		}
	}
	if r.next != start {
		kit.AfterCompletion() // the copies end before the device has the pages again
		r.ring(r.next + uint32(len(r.descriptors)))
	}
	return n, bytes
}

// takeRun takes good frames that fill one page and one buffer each, up to the ring's end.
func (r *gqiReceiver) takeRun(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	slot := r.slot(r.next)
	run := r.descriptors[slot:min(slot+len(bufs), len(r.descriptors))]
	// This count is a guess, as the device may write its descriptors in any order.
	if n = len(run); !r.written(n - 1) {
		n = sort.Search(n, func(i int) bool { return !r.written(i) })
	}
	bufs = bufs[:q.Cache().AllocPackets(bufs[:n], r.port, 0)]
	n, bytes = copyFrames(bufs, run, r.pages[slot:], r.sequence, min(q.MaxFrame(), q.Cache().Pool().DataRoom(), gqiBufferSize-gqiPad))
	if gqiDecode(bufs[:n], run); n < len(bufs) {
		q.Cache().Free(bufs[n:]...)
	}
	r.advance(n)
	return n, bytes
}

// copyFrames fills bufs, until it meets a descriptor that is not that of a good, whole frame.
func copyFrames(bufs []mbuf.Buf, run [][gqiRxLen]byte, pages [][pageSize]byte, sequence uint64, longest int) (n, bytes int) {
	run, pages = run[:len(bufs)], pages[:len(bufs)]
	for i, b := range bufs {
		status := gqiStatus(&run[i])
		length := int(uint16(status>>16)) - gqiPad
		if status&(gqiSequence|gqiError|gqiContinues) != sequence || length < packet.EthernetLen || length > longest {
			return i, bytes
		}
		if to, from := b.SetLen(length), pages[i][gqiPad:]; isSmall(length) {
			copySmall(&to[0], from[:length])
		} else {
			copy(to, from)
		}
		sequence, bytes = following(sequence), bytes+length
	}
	return len(bufs), bytes
}

// takeAny takes or drops the next frame, whatever it is like. It reports false if
// the frame must wait, for the rest of its descriptors or for buffers.
func (r *gqiReceiver) takeAny(q *ethdev.Queue) (b mbuf.Buf, ok bool) {
	n, good, first := 0, true, r.descriptors[r.slot(r.next):]
	for pad, more := gqiPad, true; more; pad = 0 {
		slot := r.slot(r.next + uint32(n))
		status := gqiStatus(&r.descriptors[slot])
		if status&gqiSequence != r.sequenceAt(n) {
			r.partial.Discard()
			return b, false
		}
		n++
		length := int(uint16(status >> 16))
		good = good && status&gqiError == 0 && length >= pad && length <= gqiBufferSize && n < gqiMostBuffers
		if good && !r.partial.AddCopy(q, r.port, r.pages[slot][pad:length]) {
			r.partial.Discard()
			q.Count(ethdev.RxNoBuffer, 1)
			return b, false
		}
		more = status&gqiContinues != 0 && n < gqiMostBuffers
	}
	if r.advance(n); !good {
		r.partial.Discard()
		q.Count(ethdev.RxError, 1)
		return b, true
	}
	return r.partial.Finish(q, func(b mbuf.Buf) bool {
		gqiDecode([]mbuf.Buf{b}, first)
		return true
	}), true
}

// gqiDecode gives packets their hashes and the state of their checksums. The device does not
// check those: it sums all that follows the Ethernet header (gve_rx in gve_rx.c).
func gqiDecode(bufs []mbuf.Buf, run [][gqiRxLen]byte) {
	const ip = packet.EthernetLen
	run = run[:len(bufs)]
	for i, b := range bufs {
		descriptor := &run[i]
		flags, sum := be.Uint16(descriptor[gqiFlagsAt:]), uint64(be.Uint16(descriptor[gqiSumAt:]))
		if flags&gqiFragment != 0 || flags&(gqiIPv4|gqiIPv6) == 0 {
			continue
		}
		if hash := be.Uint32(descriptor[gqiHashAt:]); hash != 0 {
			b.SetRSSHash(hash)
		}
		frame := b.Bytes()
		if flags&(gqiTCP|gqiUDP) == 0 || sum == 0 || len(frame) < ip+packet.IPv4Len+packet.UDPLen {
			continue
		}
		// Make it the sum of the pseudo-header and the segment. A tag, an option or padding leaves it unknown.
		switch start, length := be.Uint32(frame[ip-2:]), b.Len()-ip; {
		case start>>8 == 0x0800_45 && int(be.Uint16(frame[ip+2:])) == length: // a sound header adds nothing
			sum += uint64(be.Uint32(frame[ip+12:])) + uint64(be.Uint32(frame[ip+16:])) + uint64(frame[ip+9]) + uint64(length-packet.IPv4Len)
		case start>>12 == 0x86dd_6 && int(be.Uint16(frame[ip+4:])) == length-packet.IPv6Len &&
			(frame[ip+6] == byte(packet.ProtocolTCP) || frame[ip+6] == byte(packet.ProtocolUDP)): // the addresses and the length are in it
			sum += uint64(^be.Uint32(frame[ip:])) + uint64(^be.Uint16(frame[ip+6:])) + uint64(frame[ip+6])
		default:
			continue
		}
		if sum%0xffff == 0 {
			b.SetChecksum(mbuf.ChecksumGood)
		}
	}
}

func (r *gqiReceiver) Arm(*ethdev.Queue) (fd int, ready bool) {
	fd = r.unmask()
	return fd, r.written(0)
}
