package ena

import (
	"math"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// From ena_eth_io_defs.h.
const (
	txCompletionLen = 8
	// metaFlags start a struct ena_eth_io_tx_meta_desc: valid, extended, stored, metadata and first.
	metaFlags = 1<<14 | 1<<20 | 1<<21 | 1<<23 | isFirst
	// The second word of struct ena_eth_io_tx_desc.
	dontFragment, cut, sumL3, sumL4, partialSum = 1 << 4, 1 << 7, 1 << 13, 1 << 14, 1 << 17
	maxMSS                                      = 1<<14 - 1
)

var badTxID = &failure{resetTxID, "the device completed a send that it did not have"}

// A descriptor is its two halves, without the phase.
type descriptor [2]uint64

// withID spreads a request's id over the first half of a descriptor.
func withID(id uint16) uint64 { return uint64(id)<<54 | uint64(id>>10)<<16 | wantsCompletion }

type request struct {
	_       [0]atomic.Uint64 // aligns worth on 32-bit machines
	worth   kit.Tally        // what it counts as once sent; 0 unless the device has it
	buf     mbuf.Buf
	entries uint32
}

type sender struct {
	_ cpu.CacheLinePad
	ring
	kit.Staging
	can      abilities
	pool     *mbuf.Pool
	cq       [][txCompletionLen / 4]uint32
	requests []request // by id
	room     uint32    // entries
	rung     uint32    // the tail at the last doorbell
	count    kit.Ledger
	span     kit.Span

	llq    barrier.Region
	entry  [wideEntry]byte // is put together here
	descs  [maxDescriptors]descriptor
	sent   [64]mbuf.Buf
	cutter kit.Cutter
	_      cpu.CacheLinePad
}

var _ interface {
	ethdev.SentCounter
	ethdev.UnsentCounter
} = (*sender)(nil)

func newSender(d *device, number, depth int) *sender {
	s := &sender{pool: d.setup.Pool, requests: make([]request, depth)}
	s.cq = shm.View[[txCompletionLen / 4]uint32](s.init(d, number, depth), 0, depth)
	return s
}

func (s *sender) start() error {
	const direction = 1
	s.can, s.room, s.rung = s.device.can, s.depth-1, 0
	_, at, err := s.create(direction, txCompletionLen, noVector, s.can.entryLen != 0)
	if err == nil && s.can.entryLen != 0 {
		s.llq, err = s.device.mapLLQ(at, int(s.depth)*s.can.entryLen)
	}
	return err
}

func (s *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) (n int) {
	if !s.inUse.TryLock() {
		q.Refuse(ethdev.TxLinkDown)
		return 0
	}
	if s.reap(q.Cache()); !s.device.Up() {
		q.Refuse(ethdev.TxLinkDown)
		bufs = nil
	}
	for n < len(bufs) {
		if count := s.postPlain(bufs[n:]); count > 0 {
			n += count
		} else if s.post(q, &bufs[n], kit.TallyOf(1, bufs[n].Len())).Settle(q, bufs[n]) {
			n++
		} else {
			break
		}
	}
	s.ringDoorbell()
	s.inUse.Unlock()
	return n
}

func (s *sender) ringDoorbell() {
	if s.rung == s.tail {
		return
	}
	if s.count.Post(&s.span); s.can.entryLen != 0 {
		barrier.WCFlush()
	}
	s.doorbell.write(s.tail & 0xffff)
	s.rung = s.tail
}

// postPlain posts packets for as long as each has one segment and needs nothing done,
// short of the ring's end. They take an entry each.
func (s *sender) postPlain(bufs []mbuf.Buf) (n int) {
	if int(s.tail-s.rung) >= s.can.burst {
		s.ringDoorbell()
	}
	slot := s.tail & (s.depth - 1)
	bufs = bufs[:min(len(bufs), int(min(s.room, s.depth-slot)), s.can.burst-int(s.tail-s.rung))]
	ids, phase, taken := s.free[len(s.free)-len(bufs):], uint64(s.phase(s.tail)), s.count.Taken
	for _, b := range bufs {
		if b.Offloads() != 0 || b.Chained() || b.DataPool() != s.pool {
			break
		}
		id, worth := ids[len(ids)-1-n], kit.TallyOf(1, b.Len())
		s.keep(id, b, worth, 1)
		if s.can.entryLen == 0 {
			desc := &s.sq[int(slot)+n]
			le.PutUint64(desc[:], withID(id)|phase|isFirst|isLast|uint64(b.Len()))
			le.PutUint64(desc[8:], b.IOVA())
		} else {
			s.pushPlain(int(slot)+n, b, withID(id)|isLast, phase)
		}
		n, taken = n+1, taken+worth
	}
	s.free, s.tail, s.room, s.count.Taken = s.free[:len(s.free)-n], s.tail+uint32(n), s.room-uint32(n), taken
	return n
}

func (s *sender) keep(id uint16, b mbuf.Buf, worth kit.Tally, entries uint32) {
	r := &s.requests[id]
	r.buf, r.entries = b, entries
	barrier.StoreRelease64(&r.worth, worth)
}

// pushPlain writes the LLQ entry of a packet of one segment.
func (s *sender) pushPlain(slot int, b mbuf.Buf, control, phase uint64) {
	*(*[narrowEntry]byte)(s.entry[:]) = [narrowEntry]byte{}
	clear(s.entry[narrowEntry:s.can.entryLen])
	pushed := copy(s.entry[pushedAt:s.can.entryLen], b.Bytes())
	desc, address := (*[descLen]byte)(s.entry[:]), uint64(pushed)<<56
	if rest := b.Len() - pushed; rest > 0 {
		control, address = control|uint64(rest), address|(b.IOVA()+uint64(pushed))
	}
	if s.can.alwaysMeta {
		le.PutUint64(desc[:], metaFlags|phase)
		desc = (*[descLen]byte)(s.entry[descLen:])
	} else {
		control |= isFirst
	}
	le.PutUint64(desc[:], control|phase)
	le.PutUint64(desc[8:], address)
	s.push(slot)
}

// push copies the entry to the device, after a barrier as in ena_com_write_bounce_buffer_to_dev.
func (s *sender) push(slot int) {
	barrier.WCStart()
	s.llq.CopyRelaxed(slot*s.can.entryLen, s.entry[:s.can.entryLen])
}

// post posts any packet, which it may replace. Once sent, that counts as worth.
func (s *sender) post(q *ethdev.Queue, b *mbuf.Buf, worth kit.Tally) kit.Verdict {
	if s.room < maxDescriptors {
		return kit.MustWait
	}
	control, meta := s.offloads(q, *b)
	v, most := kit.Ready, s.can.txDescriptors-1 // metadata takes one
	if control == 0 && b.SegmentSize() != 0 {
		v = kit.MustCut
	} else if control == 0 && b.Offloads() != 0 {
		v = kit.Finish(q, b)
	}
	if v == kit.Ready {
		v = kit.Fit(q, b, s.CacheOf(q, s.pool), most, most)
	}
	switch v {
	case kit.Ready:
		s.write(*b, control, meta, worth)
	case kit.MustCut: // the packet counts once, with its last frame, and so do its headers
		payload := kit.TallyOf(0, b.SegmentSize())
		return s.cutter.Send(q, b, func(frame *mbuf.Buf, last bool) kit.Verdict {
			if last {
				return s.post(q, frame, kit.TallyOf(1, frame.Len()))
			}
			return s.post(q, frame, payload)
		})
	}
	return v
}

// offloads follows ena_tx_csum. control is 0 if the packet needs none, or the device cannot do them.
func (s *sender) offloads(q *ethdev.Queue, b mbuf.Buf) (control uint64, meta descriptor) {
	const cwr = 0x80
	meta, headers := descriptor{metaFlags}, s.entry[:s.can.entryLen] // an LLQ entry must hold all of them
	if len(headers) == 0 {
		headers = s.entry[:narrowEntry]
	}
	protocol, length := kit.FindTransport(b, headers[pushedAt:])
	if length == 0 || length > len(headers[pushedAt:]) {
		return 0, meta
	}
	headers = headers[:b.CopyTo(headers[:length], 0)]
	transportAt, _, _ := b.UnfinishedChecksum()
	kind, ip := packet.Ethernet(headers).Network()
	ipAt, mss := len(headers)-len(ip), b.SegmentSize()
	control, sums, cuts := protoIPv6|dontFragment, uint32(canSumIPv6), uint32(canCutIPv6)
	if kind == packet.EtherTypeIPv4 {
		if control, sums, cuts = protoIPv4, canSumIPv4, canCutIPv4; packet.IPv4(ip).DontFragment() {
			control |= dontFragment
		}
	}
	lengths := uint64(transportAt-ipAt) | uint64(ipAt)<<8
	switch {
	case mss == 0 && s.can.offloads&sums != 0 && protocol == packet.ProtocolTCP:
		return control | protoTCP | sumL4 | partialSum, descriptor{metaFlags, lengths}
	case mss == 0 && s.can.offloads&sums != 0:
		return control | protoUDP | sumL4 | partialSum, descriptor{metaFlags, lengths}
	case mss == 0 || s.can.offloads&cuts == 0 || protocol != packet.ProtocolTCP:
	case mss > maxMSS || length+mss > q.MaxFrame() || b.Len() <= length+mss || b.Len()-ipAt > math.MaxUint16:
	case control&dontFragment == 0: // DPDK's eth_ena_prep_pkts says that this needs another kind of checksum
	case packet.TCP(headers[transportAt:]).Flags()&cwr != 0 && s.can.offloads&canCutCE == 0:
	default:
		if kind == packet.EtherTypeIPv4 {
			control |= sumL3
		}
		return control | protoTCP | sumL4 | cut, descriptor{metaFlags | uint64(mss>>10)<<16, lengths | uint64(length-transportAt)/4<<16 | uint64(mss&0x3ff)<<22}
	}
	return 0, meta
}

// write follows ena_com_prepare_tx, for a packet that fits.
func (s *sender) write(b mbuf.Buf, control uint64, meta descriptor, worth kit.Tally) {
	descs, first, pushed, perEntry := s.descs[:0], 0, 0, 1
	if control != 0 || s.can.alwaysMeta {
		descs, first = append(descs, meta), 1
	}
	if clear(s.entry[:]); s.can.entryLen != 0 {
		pushed, perEntry = b.CopyTo(s.entry[pushedAt:s.can.entryLen], 0), s.can.entryLen/descLen
	}
	for part, skip := b, pushed; !part.IsZero(); part = part.Next() {
		if length := len(part.Bytes()); length > skip {
			descs = append(descs, descriptor{uint64(length - skip), part.IOVA() + uint64(skip)})
		}
		skip = max(skip-len(part.Bytes()), 0)
	}
	if len(descs) == first { // it is all in the entry
		descs = append(descs, descriptor{})
	}
	id := s.free[len(s.free)-1]
	descs[0][0] |= isFirst
	descs[first][0] |= withID(id) | control<<32
	descs[first][1] |= uint64(pushed) << 56
	descs[len(descs)-1][0] |= isLast

	fit := min(perEntry, pushedAt/descLen) // in the first entry
	entries := 1 + (len(descs)-fit+perEntry-1)/perEntry
	if int(s.tail-s.rung)+entries > s.can.burst {
		s.ringDoorbell()
	}
	s.keep(id, b, worth, uint32(entries))
	s.free, s.room, s.count.Taken = s.free[:len(s.free)-1], s.room-uint32(entries), s.count.Taken+worth
	for ; len(descs) > 0; descs, fit = descs[min(fit, len(descs)):], perEntry {
		for i, desc := range descs[:min(fit, len(descs))] {
			le.PutUint64(s.entry[i*descLen:], desc[0]|uint64(s.phase(s.tail)))
			le.PutUint64(s.entry[i*descLen+8:], desc[1])
		}
		if slot := s.tail & (s.depth - 1); s.can.entryLen == 0 {
			s.sq[slot] = [descLen]byte(s.entry[:])
		} else {
			s.push(int(slot))
			clear(s.entry[:])
		}
		s.tail++
	}
}
