package gve

import (
	"fmt"
	"math/bits"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// struct gve_rx_desc in gve_desc.h. Its last 8 bytes are the status: from the top, two
// bytes that are not used here, the sum, the length, and the flags with the sequence number.
const (
	gqiRxLen, gqiHashAt, gqiStatusAt = 64, 48, 56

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
	pages       []byte
	next        uint32 // counts the descriptors taken
	sequence    uint64 // that the next will have
	port        uint16
	partial     kit.Partial
}

func (d *device) newGQIReceiver(id int) (_ ethdev.Receiver, err error) {
	r, size, pageList := &gqiReceiver{sequence: 1, port: d.setup.Port}, d.described.rxRing, d.maxTx+id
	if err := d.allocQueue(&r.queue, 8*size, gqiRxLen*size); err != nil {
		return nil, err
	}
	if r.pages, err = d.registerPages(pageList, size); err != nil {
		return nil, err
	}
	r.descriptors = entries[[gqiRxLen]byte](r.results.bytes)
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

func (r *gqiReceiver) pending() bool {
	return gqiStatus(&r.descriptors[r.slot(r.next)])&gqiSequence == r.sequence
}

func (r *gqiReceiver) advance(n int) {
	r.next, r.sequence = r.next+uint32(n), (r.sequence+uint64(n)-1)%gqiSequence+1
}

func (r *gqiReceiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	start := r.next
	for n < len(bufs) && int(r.next-start) < len(r.descriptors) && r.pending() {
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
		barrier.FromDevice() // the copies end before the device has the pages again
		r.ring(r.next + uint32(len(r.descriptors)))
	}
	return n, bytes
}

// takeRun takes good frames that fill one page and one buffer each, up to the ring's end.
func (r *gqiReceiver) takeRun(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	slot, sequence := r.slot(r.next), r.sequence
	run := r.descriptors[slot:min(slot+len(bufs), len(r.descriptors))]
	for n < len(run) && gqiStatus(&run[n])&(gqiSequence|gqiError|gqiContinues) == sequence {
		n, sequence = n+1, following(sequence)
	}
	bufs = bufs[:q.Cache().AllocPackets(bufs[:n], r.port, 0)]
	longest := min(q.MaxFrame(), q.Cache().Pool().DataRoom(), gqiBufferSize-gqiPad)
	n, bytes = copyFrames(bufs, run, r.pages[slot*pageSize:], longest)
	if n < len(bufs) {
		q.Cache().Free(bufs[n:]...)
	}
	r.advance(n)
	return n, bytes
}

// copyFrames fills bufs, until it meets a frame that is too short or too long.
func copyFrames(bufs []mbuf.Buf, run [][gqiRxLen]byte, pages []byte, longest int) (n, bytes int) {
	run = run[:len(bufs)]
	for i, b := range bufs {
		status := be.Uint64(run[i][gqiStatusAt:])
		length := int(uint16(status>>16)) - gqiPad
		if length < packet.EthernetLen || length > longest {
			return i, bytes
		}
		frame := b.SetLen(length)
		copy(frame, pages[i*pageSize+gqiPad:][:length])
		gqiDecode(b, frame, status, be.Uint32(run[i][gqiHashAt:]))
		bytes += length
	}
	return len(bufs), bytes
}

// takeAny takes or drops the next frame, whatever it is like. It reports false if
// the frame must wait, for the rest of its descriptors or for buffers.
func (r *gqiReceiver) takeAny(q *ethdev.Queue) (b mbuf.Buf, ok bool) {
	var first uint64
	n, good := 0, true
	for sequence, pad, more := r.sequence, gqiPad, true; more; sequence, pad = following(sequence), 0 {
		slot := r.slot(r.next + uint32(n))
		status := gqiStatus(&r.descriptors[slot])
		if status&gqiSequence != sequence {
			r.partial.Discard()
			return b, false
		}
		if n++; n == 1 {
			first = status
		}
		length := int(uint16(status >> 16))
		good = good && status&gqiError == 0 && length >= pad && length <= gqiBufferSize && n < gqiMostBuffers
		if good && !r.partial.AddCopy(q, r.port, r.pages[slot*pageSize:][pad:length]) {
			r.partial.Discard()
			q.Count(ethdev.RxNoBuffer, 1)
			return b, false
		}
		more = status&gqiContinues != 0 && n < gqiMostBuffers
	}
	hash := be.Uint32(r.descriptors[r.slot(r.next)][gqiHashAt:])
	if r.advance(n); !good {
		r.partial.Discard()
		q.Count(ethdev.RxError, 1)
		return b, true
	}
	return r.partial.Finish(q, func(b mbuf.Buf) bool {
		gqiDecode(b, b.Bytes(), first, hash)
		return true
	}), true
}

// gqiDecode gives a packet its hash and the state of its checksum. The device does not
// check that: it sums all that follows the Ethernet header (gve_rx in gve_rx.c).
func gqiDecode(b mbuf.Buf, frame []byte, status uint64, hash uint32) {
	if status&gqiFragment != 0 || status&(gqiIPv4|gqiIPv6) == 0 {
		return
	}
	if hash != 0 {
		b.SetRSSHash(hash)
	}
	const ip = packet.EthernetLen
	sum := uint64(uint16(status >> 32))
	if status&(gqiTCP|gqiUDP) == 0 || sum == 0 || len(frame) < ip+packet.IPv4Len+packet.UDPLen {
		return
	}
	// Make it the sum of the pseudo-header and the segment. A tag, an option or padding leaves it unknown.
	switch start, length := be.Uint32(frame[ip-2:]), b.Len()-ip; {
	case start>>8 == 0x0800_45 && int(be.Uint16(frame[ip+2:])) == length: // a sound header adds nothing
		sum += uint64(be.Uint32(frame[ip+12:])) + uint64(be.Uint32(frame[ip+16:])) + uint64(frame[ip+9]) + uint64(length-packet.IPv4Len)
	case start>>12 == 0x86dd_6 && int(be.Uint16(frame[ip+4:])) == length-packet.IPv6Len &&
		(frame[ip+6] == byte(packet.ProtocolTCP) || frame[ip+6] == byte(packet.ProtocolUDP)): // the addresses and the length are in it
		sum += uint64(^be.Uint32(frame[ip:])) + uint64(^be.Uint16(frame[ip+6:])) + uint64(frame[ip+6])
	default:
		return
	}
	if sum%0xffff == 0 {
		b.SetChecksum(mbuf.ChecksumGood)
	}
}

func (r *gqiReceiver) Arm(*ethdev.Queue) (fd int, ready bool) {
	fd = r.unmask()
	return fd, r.pending()
}
