package enasim

import (
	"slices"
	"sync/atomic"

	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
)

// From ena_eth_io_defs.h.
const (
	descLen = 16

	isMeta, phaseShift, isFirst, isLast, wantsCompletion = 1 << 23, 24, 1 << 26, 1 << 27, 1 << 28
	txZeros, txOffloadZeros                              = 1<<22 | 1<<25 | 7<<29, 0xf << 18
	metaRequired                                         = 1<<14 | 1<<20 | 1<<21 | isFirst
	dontFragment, tso, sumL3, sumL4, partialSum          = 1 << 4, 1 << 7, 1 << 13, 1 << 14, 1 << 17
	protoIPv4, protoIPv6, protoTCP, protoUDP             = 8, 11, 12, 13
	badL3, badL4, fragment, checkedL4, usedBuffer        = 1 << 13, 1 << 14, 1 << 15, 1 << 16, 1 << 30
)

const (
	// burst bounds the work of a poll on one ring.
	burst = 64
	// shuffle is how many receive buffers are taken at once, to be used last first.
	shuffle = 3
)

type completions struct {
	base            uint64
	depth, entryLen int
	tail            uint16
	vector          int32
	register        *uint32 // that unmasks, if it is mapped
	used            bool    // by a submission queue
	armed, pending  bool
}

func (cq *completions) unmask(value uint32) { cq.armed = value>>30&1 != 0 }

type submissions struct {
	direction  byte
	base       uint64
	llq        []byte
	depth      int
	cq         *completions
	doorbell   *uint32 // if it is mapped
	head, tail uint16
	meta       []byte // the last one
	stash      []rxBuffer
}

type rxBuffer struct {
	address    uint64
	length, id int
}

// ring takes a doorbell's value. Those in mapped memory overwrite each other, so bursts cannot be checked there.
func (m *Model) ring(sq *submissions, tail uint16) {
	if int(tail-sq.head) >= sq.depth {
		m.refuse("the doorbell %d overruns a ring of %d at %d", tail, sq.depth, sq.head)
	} else if sq.llq != nil && sq.doorbell == nil && m.accelerate&limitBurst != 0 && int(tail-sq.tail)*m.entryLen > int(m.config.Burst) {
		m.refuse("a burst of %d entries", tail-sq.tail)
	}
	sq.tail = tail
}

// Poll implements [sim.Poller].
func (m *Model) Poll() (worked bool) {
	if m.sendEvents(); m.failing(FatalError) {
		return false
	}
	for _, sq := range m.sqs[:2*m.config.Pairs] {
		if sq != nil && sq.doorbell != nil {
			m.ring(sq, uint16(load(sq.doorbell)))
			if atomic.SwapUint32(sq.cq.register, 0) != 0 {
				sq.cq.armed = true
			}
		}
		if sq != nil && sq.direction == directionTx && sq.head != sq.tail && !m.failing(StopsSending) && m.send(sq) {
			worked = true
		}
	}
	worked = m.end.Deliver(burst, m.receive) || worked
	// A driver that shares a vector between two queues unmasks it through one of them.
	for _, cq := range m.cqs {
		if cq != nil && cq.armed && cq.vector >= 0 {
			for _, other := range m.cqs {
				if other != nil && other.vector == cq.vector && other.pending {
					cq.armed, other.pending = false, false
				}
			}
			if !cq.armed {
				m.bus.Interrupt(int(cq.vector))
			}
		}
	}
	return worked
}

// complete adds the phase to the first word of a completion, which has it in bit 24.
func (m *Model) complete(cq *completions, words ...uint32) {
	words[0] |= uint32(phase(cq.tail, cq.depth)) << phaseShift
	m.publish(cq.base+uint64(int(cq.tail)%cq.depth*cq.entryLen), pack(words...), 0)
	cq.tail, cq.pending = cq.tail+1, true
}

// take returns the next entry of a ring, and the phase that it should have.
func (m *Model) take(sq *submissions) (entry []byte, expected byte) {
	slot, expected := int(sq.head)%sq.depth, phase(sq.head, sq.depth)
	if sq.head++; sq.llq != nil {
		return slices.Clone(sq.llq[slot*m.entryLen:][:m.entryLen]), expected
	}
	return m.read(sq.base+uint64(slot*descLen), descLen), expected
}

func (m *Model) send(sq *submissions) bool {
	var ids []uint32
	for sq.head != sq.tail && len(ids) < burst && m.end.Room() > 0 && !m.failing(FatalError) {
		descs, pushed := m.descriptors(sq)
		if descs == nil {
			break
		}
		first := descs[0]
		data := pushed[:min(len(pushed), int(first[15]))]
		for _, desc := range descs {
			if length := int(le.Uint16(desc)); length > 0 {
				data = append(data, m.read(le.Uint64(desc[8:])&(1<<48-1), length)...)
			} else if len(descs) > 1 || len(data) == 0 {
				m.refuse("an empty descriptor, %x", desc)
			}
		}
		if sq.llq != nil && int(first[15]) != min(len(data), len(pushed)) || sq.llq == nil && first[15] > maxHeader || len(data) < packet.EthernetLen {
			m.refuse("a header of %d bytes in a packet of %d", first[15], len(data))
		}
		for _, frame := range m.offload(data, le.Uint32(first[4:]), sq.meta, len(pushed)) {
			if len(frame) > longestFrame(m.largestMTU) {
				m.refuse("a frame of %d bytes with an MTU of %d", len(frame), m.mtu)
			}
			m.sent.packets, m.sent.bytes = m.sent.packets+1, m.sent.bytes+uint64(len(frame))
			m.end.Send(frame)
		}
		id := le.Uint32(first[4:])>>22 | le.Uint32(first)>>16&0x3f<<10
		if ids = append(ids, id); int(id) >= sq.depth {
			m.refuse("request %d in a ring of %d", id, sq.depth)
		}
	}
	for _, id := range slices.Backward(ids) {
		m.complete(sq.cq, id, uint32(sq.head)<<16)
	}
	return len(ids) > 0
}

func longestFrame(mtu int) int { return mtu + packet.EthernetLen + 2*packet.VLANLen }

// descriptors takes a packet's, and keeps its metadata. In an LLQ the first entry has two
// descriptors and then the start of the frame, and later entries have only descriptors.
func (m *Model) descriptors(sq *submissions) (descs [][]byte, pushed []byte) {
	var entry []byte
	var expected byte
	for count, fresh := 0, false; count < maxDescriptors; count++ {
		if len(entry) == 0 && sq.head == sq.tail {
			break
		} else if len(entry) == 0 {
			if entry, expected = m.take(sq); count == 0 && sq.llq != nil {
				entry, pushed = entry[:2*descLen], entry[2*descLen:]
			}
		}
		desc, flags := entry[:descLen], le.Uint32(entry)
		switch entry = entry[descLen:]; {
		case byte(flags>>phaseShift&1) != expected, flags&txZeros != 0, flags&isFirst != 0 != (count == 0):
		case flags&isMeta != 0 && flags&(metaRequired|isLast) == metaRequired:
			sq.meta, fresh = desc, true
			continue
		case flags&isMeta != 0, len(descs) == 0 && flags&wantsCompletion == 0, le.Uint32(desc[4:])&txOffloadZeros != 0:
		case sq.llq != nil && m.accelerate&noMetaCaching != 0 && !fresh:
		default:
			if descs = append(descs, desc); flags&isLast != 0 {
				return descs, pushed
			}
			continue
		}
		m.refuse("descriptor %d of a packet is %x", count, desc)
		return nil, nil
	}
	m.refuse("a packet has no last descriptor before the doorbell, or over %d", maxDescriptors)
	return nil, nil
}

// protocols returns the fields that descriptors of both directions have.
func protocols(h cable.Headers) (fields uint32) {
	if h.V4 {
		fields = protoIPv4
	} else if h.IP != 0 {
		fields = protoIPv6
	}
	if h.Transport != 0 && h.Protocol == packet.ProtocolTCP {
		fields |= protoTCP << 8
	} else if h.Transport != 0 {
		fields |= protoUDP << 8
	}
	return fields
}

// offload returns the frames that a packet becomes. pushed is how much of it an LLQ entry holds.
func (m *Model) offload(data []byte, control uint32, meta []byte, pushed int) (frames [][]byte) {
	if control&(tso|sumL3|sumL4) == 0 {
		return [][]byte{data}
	}
	h := cable.Parse(data)
	if meta != nil && h.Transport != 0 && control&0x1f0f == protocols(h) && int(meta[9]) == h.IP && h.IP+int(meta[8]) == h.Transport {
		transport, field, length := data[h.Transport:], 6, packet.UDPLen
		if h.Protocol == packet.ProtocolTCP {
			field, length = 16, packet.TCP(transport).HeaderLen()
		}
		switch mss := int(le.Uint32(meta[8:])>>22 | le.Uint32(meta)>>16&0xf<<10); {
		case m.config.NoOffloads && (!h.V4 || control&tso != 0), pushed != 0 && h.Transport+min(length, packet.TCPLen) > pushed: // Linux may leave options out
		case h.V4 && packet.IPv4(data[h.IP:]).DontFragment() != (control&dontFragment != 0):
		case control&(tso|sumL3|sumL4|partialSum) == sumL4|partialSum:
			cable.Sum(transport, field)
			frames = [][]byte{data}
		case control&(tso|sumL4|partialSum) == tso|sumL4 && control&sumL3 != 0 == h.V4 && field == 16 && 4*int(meta[10]&0x3f) == length:
			frames = cable.Cut(data, h.Transport, mss, h.V4)
		}
	}
	if frames == nil {
		m.refuse("the offloads %#x and metadata %x do not fit the packet %x", control, meta, data[:min(len(data), 128)])
	}
	return frames
}

// receive delivers or drops a frame, or reports false if it must wait for buffers.
func (m *Model) receive(frame []byte) bool {
	var hash uint32
	if m.hasher != nil {
		hash, _ = m.hasher.Frame(frame)
	}
	var sq *submissions
	if m.table != nil {
		sq = m.sqs[m.table[hash%uint32(len(m.table))]]
	} else if i := slices.IndexFunc(m.sqs[:], func(sq *submissions) bool { return sq != nil && sq.direction == directionRx }); i >= 0 {
		sq = m.sqs[i]
	}
	if sq == nil || sq.direction != directionRx || len(frame) < packet.EthernetLen || len(frame) > longestFrame(m.mtu) {
		m.locked(func() { m.losses.RxDrops++ })
		return true
	}
	count, offset := 0, 0
	if m.rxOffset && len(frame)%8 == 7 { // now and then
		offset = 8
	}
	for room := -offset; room < len(frame); count++ {
		if count == len(sq.stash) && !m.restock(sq) {
			return false
		}
		room += sq.stash[count].length
	}
	m.received.packets, m.received.bytes = m.received.packets+1, m.received.bytes+uint64(len(frame))
	status, findings := uint32(usedBuffer|isFirst), inspect(frame)
	for _, b := range sq.stash[:count] {
		n := min(len(frame), b.length-offset)
		m.write(b.address+uint64(offset), frame[:n])
		if frame = frame[n:]; len(frame) == 0 {
			status |= isLast | findings
		}
		m.complete(sq.cq, status, uint32(n|b.id<<16), hash, uint32(offset<<16))
		status, offset = usedBuffer, 0
	}
	sq.stash = sq.stash[count:]
	return true
}

func inspect(frame []byte) uint32 {
	h := cable.Parse(frame)
	status := protocols(h)
	for flag, set := range map[uint32]bool{badL3: h.BadIP, badL4: h.BadTransport, fragment: h.Fragment && h.V4, checkedL4: h.Transport != 0} {
		if set {
			status |= flag
		}
	}
	return status
}

// restock adds to a receive ring's stash, and reports whether it could.
func (m *Model) restock(sq *submissions) bool {
	const flags, smallest = 0x1c, 1400 // first, last and a completion; DPDK's ENA_RX_BUF_MIN_SIZE
	before := len(sq.stash)
	for len(sq.stash) < before+shuffle && sq.head != sq.tail {
		desc, expected := m.take(sq)
		b := rxBuffer{le.Uint64(desc[8:]), int(le.Uint16(desc)), int(le.Uint16(desc[4:]))}
		if desc[3] != flags|expected || desc[2]|desc[6]|desc[7] != 0 || b.address>>48 != 0 || b.length < smallest || b.id >= sq.depth {
			m.refuse("a receive descriptor is %x", desc)
			return false
		}
		sq.stash = append(sq.stash, b)
	}
	slices.Reverse(sq.stash[before:])
	return len(sq.stash) > before
}
