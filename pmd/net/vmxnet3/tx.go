package vmxnet3

import (
	"fmt"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	// The most descriptors of a frame and of a large packet: VMXNET3_MAX_TXD_PER_PKT and its twin.
	maxDescriptors, maxLargeDescriptors = 16, 24
	maxLargePacket                      = 1<<16 - 1
	minFrame                            = 60 // QEMU's device drops the shortest frames, so they are padded
	reclaimBatch                        = 32
	customerTPID                        = 0x8100
)

// sender is a transmit queue (vmxnet3_tq_xmit). Each packet gets one completion.
type sender struct {
	_ cpu.CacheLinePad
	ring
	completions completions
	pending     int // completions that are due
	frames      int // posted since the device was last told
	device      *device
	// The device says how many frames may wait for its next look at the ring, without a doorbell.
	deferred, threshold *uint32

	// The data ring has room for the start of a packet beside each descriptor.
	data        []byte
	dataAddress uint64
	kit.Staging
	cutter  kit.Cutter
	headers [dataSlotLen]byte
	_       cpu.CacheLinePad
}

func (s *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	if s.pending >= reclaimBatch || len(bufs) == 0 || s.free() < len(bufs)+maxLargeDescriptors {
		s.reclaim(q)
	}
	if !s.device.Up() {
		q.Refuse(ethdev.TxLinkDown)
		return 0
	}
	for n < len(bufs) && s.free() > 0 {
		if count := s.postRun(bufs[n:]); count > 0 {
			n += count
		} else if verdict := s.postOne(q, &bufs[n]); verdict.Settle(q, bufs[n]) {
			n++
		} else {
			break
		}
	}
	if s.frames > 0 {
		deferred := le32(barrier.LoadAcquire32(s.deferred)) + uint32(s.frames)
		if s.frames = 0; deferred < le32(barrier.LoadAcquire32(s.threshold)) {
			barrier.StoreRelease32(s.deferred, le32(deferred))
		} else {
			*s.deferred = 0
			s.notify()
		}
	}
	return n
}

// postRun posts the leading packets that need one descriptor and no offload.
func (s *sender) postRun(bufs []mbuf.Buf) int {
	slot, count := s.Run(s.Next, min(len(bufs), s.free()))
	n := plainPackets(s.descriptors[slot:], bufs[:count], s.device.setup.Pool, generation(s.Next, s.Size(), txGeneration))
	if n > 0 {
		copy(s.Bufs[slot:], bufs[:n])
		s.publish(slot, txGeneration)
		s.Next, s.pending, s.frames = s.Next+uint16(n), s.pending+n, s.frames+n
	}
	return n
}

// plainPackets is postRun's loop.
//
//go:noinline
func plainPackets(descriptors []descriptor, bufs []mbuf.Buf, pool *mbuf.Pool, valid uint32) int {
	descriptors = descriptors[:len(bufs)]
	flags := valid ^ txGeneration
	for i, b := range bufs {
		length := uint32(b.Len())
		if length < minFrame || b.Offloads() != 0 || b.Chained() || b.DataPool() != pool {
			return i
		}
		d := &descriptors[i]
		d.address, d.flags, d.more = le64(b.IOVA()), le32(flags|length), le32(txLast)
		flags = valid
	}
	return len(bufs)
}

// postOne posts any one packet. It may replace *b with a copy, or with what is left to send.
func (s *sender) postOne(q *ethdev.Queue, b *mbuf.Buf) kit.Verdict {
	if !s.tagFits(*b) {
		var ok bool
		if *b, ok = q.Cache().MakeWritable(*b); ok {
			*b, ok = packet.InsertVLAN(q.Cache(), *b)
		}
		if !ok {
			return kit.Drop(ethdev.TxNoBuffer)
		}
	}
	protocol, headers := kit.FindTransport(*b, s.headers[:])
	if headers > dataSlotLen {
		protocol = 0
	}
	verdict, most := kit.Ready, maxDescriptors
	if b.SegmentSize() != 0 {
		if most = maxLargeDescriptors; protocol != packet.ProtocolTCP || !s.canCut(*b, headers) {
			verdict = kit.MustCut
		}
	} else if b.Checksum() == mbuf.ChecksumUnfinished && (protocol == 0 || b.Len() < minFrame) {
		verdict = kit.Finish(q, b)
	}
	if verdict == kit.Ready { // the data ring takes a descriptor
		verdict = kit.Fit(q, b, s.CacheOf(q, s.device.setup.Pool), most-1, s.free()-1)
	}
	switch verdict {
	case kit.Ready:
		s.post(*b, headers)
	case kit.MustCut:
		return s.cutter.Send(q, b, func(frame *mbuf.Buf, _ bool) kit.Verdict { return s.postOne(q, frame) })
	}
	return verdict
}

// tagFits reports whether the device can insert the tag that b holds, if any. It knows
// one TPID, and QEMU's overwrites a tag that the frame has already.
func (s *sender) tagFits(b mbuf.Buf) bool {
	tag, tagged := b.VLAN()
	if !tagged {
		return true
	}
	header := packet.Ethernet(s.headers[:b.CopyTo(s.headers[:packet.EthernetLen], 0)])
	return tag.TPID == customerTPID && header.Type() != customerTPID && header.Type() != 0x88a8
}

// canCut reports whether the device can cut a TCP packet. Linux does not trust it with
// the CWR flag, which only the first frame may have.
func (s *sender) canCut(b mbuf.Buf, headers int) bool {
	const cwr = 0x80
	pool := s.device.setup.Pool
	start, _, _ := b.UnfinishedChecksum()
	b.CopyTo(s.headers[:headers], 0)
	return b.Len() <= maxLargePacket && b.Len()-headers > b.SegmentSize() && headers+b.SegmentSize() >= minFrame &&
		pool.Headroom()+pool.DataRoom() <= lengthMask && packet.TCP(s.headers[start:]).Flags()&cwr == 0
}

// post describes a packet that fits. As in Linux, its start is copied to the data ring,
// so the device finds the headers in one piece, and they can be changed even in a clone.
func (s *sender) post(b mbuf.Buf, headers int) {
	first := s.Slot(s.Next)
	start, frames := s.data[first*dataSlotLen:][:dataSlotLen], 1
	size := b.SegmentSize()
	if size != 0 {
		start = start[:headers]
	}
	copied := b.CopyTo(start, 0)
	clear(start[copied:])
	d := descriptor{address: s.dataAddress + uint64(first*dataSlotLen), flags: txGeneration | uint32(copied)}
	if size != 0 {
		prepareHeaders(start, b)
		d.flags, d.more, frames = d.flags|uint32(size)<<txValueShift, txSegmentation|uint32(headers), (b.Len()-headers+size-1)/size
	} else if from, offset, unfinished := b.UnfinishedChecksum(); unfinished {
		d.flags, d.more = d.flags|uint32(from+offset)<<txValueShift, txChecksum|uint32(from)
	} else if copied < minFrame {
		d.flags = txGeneration | minFrame
	}
	if tag, tagged := b.VLAN(); tagged {
		d.more |= txInsertTag | uint32(tag.TCI)<<tagShift
	}
	for part := b; !part.IsZero(); part = part.Next() {
		length := len(part.Bytes())
		if length > copied {
			s.push(d, mbuf.Buf{})
			d = descriptor{address: part.IOVA() + uint64(copied), flags: uint32(length - copied)}
		}
		copied = max(copied-length, 0)
	}
	d.more |= txLast
	s.push(d, b)
	s.publish(first, txGeneration)
	s.pending, s.frames = s.pending+1, s.frames+frames
}

// push writes the next descriptor, which keeps b. Its generation is wrong if d has txGeneration.
func (s *sender) push(d descriptor, b mbuf.Buf) {
	flags := d.flags ^ generation(s.Next, s.Size(), txGeneration)
	s.descriptors[s.Push(b)] = descriptor{le64(d.address), le32(flags), le32(d.more)}
}

// prepareHeaders does as vmxnet3_prepare_tso to a copy of b's headers: no IPv4 checksum,
// and a pseudo-header without a length. The IP length, which b may omit, is the whole packet's.
func prepareHeaders(headers []byte, b mbuf.Buf) {
	start, _, _ := b.UnfinishedChecksum()
	etherType, ip := packet.Ethernet(headers).Network()
	tcp := packet.TCP(headers[start:])
	if v4, v6 := packet.IPv4(ip), packet.IPv6(ip); etherType == packet.EtherTypeIPv4 {
		v4.SetTotalLen(uint16(b.Len() - start + v4.HeaderLen()))
		v4.SetChecksum(0)
		tcp.SetChecksum(packet.PseudoHeaderSum(v4.Source(), v4.FinalDestination(), packet.ProtocolTCP, 0))
	} else {
		v6.SetPayloadLen(uint16(b.Len() - start))
		tcp.SetChecksum(packet.PseudoHeaderSum(v6.Source(), v6.Destination(), packet.ProtocolTCP, 0))
	}
}

// reclaim frees the packets that the device has sent. They complete in order
// (vmxnet3_unmap_pkt), so the last completion says it all.
func (s *sender) reclaim(q *ethdev.Queue) {
	for s.pending > 0 && s.device.Fault() == nil {
		done := s.completions.ready(s.pending)
		if len(done) == 0 {
			return
		}
		slot := le32(done[len(done)-1].index) & indexMask
		before, held := s.before(slot)
		if !held || s.Bufs[slot].IsZero() {
			s.device.fail(fmt.Errorf("the device completed transmit slot %d, where no packet ends", slot))
			return
		}
		s.Retire(before+1, q.Cache().Free)
		s.completions.next += uint16(len(done))
		s.pending -= len(done)
	}
}
