package gvnicsim

import (
	"slices"

	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
)

// ring is a queue of either direction.
type ring struct {
	id, block         int
	size              uint32
	pages             []uint64 // with GQI
	requests, results uint64
	fetched, written  uint32 // count the entries of those
}

// waiting returns how many requests a doorbell has announced. GQI's counts up for ever, and DQO's is a slot.
func (m *Model) waiting(r *ring, bells int) uint32 {
	value := m.doorbells.Read32(4 * (bells + r.id))
	switch {
	case m.config.DQO && value < r.size:
		return (value - r.fetched) % r.size
	case !m.config.DQO && value-r.fetched <= r.size:
		return value - r.fetched
	}
	m.refuse("doorbell %d got %d, after %d requests in a ring of %d", bells+r.id, value, r.fetched, r.size)
	return 0
}

func (m *Model) fetch(r *ring, size int) []byte {
	r.fetched++
	return m.read(r.requests+uint64((r.fetched-1)%r.size)*uint64(size), size)
}

// inPages calls f for each part of data, with its address, if it lies at an offset in the page list.
func (m *Model) inPages(r *ring, offset uint64, data []byte, f func(iova uint64, part []byte)) {
	if size := uint64(len(r.pages)) * page; offset > size || offset+uint64(len(data)) > size {
		m.refuse("%d bytes at %#x lie outside the page list of queue %d", len(data), offset, r.id)
		return
	}
	for len(data) > 0 {
		n := min(len(data), page-int(offset%page))
		f(r.pages[offset/page]+offset%page, data[:n])
		offset, data = offset+uint64(n), data[n:]
	}
}

type rxQueue struct {
	ring
	bufferSize int
	stock      [][]byte // DQO's buffer descriptors, fetched and not yet used
	drops      [statistics]uint64
}

// receive delivers or drops a frame, or reports false if it must wait for buffers.
func (m *Model) receive(frame []byte) bool {
	q := m.rx[0]
	hash, hashed := m.hasher.Frame(frame)
	if hashed {
		q = m.rx[m.queueOf(hash)]
	}
	deliver := m.deliverGQI
	if m.config.DQO {
		deliver = m.deliverDQO
	}
	switch {
	case q == nil, m.halted, len(frame) < packet.EthernetLen:
	case len(frame) > m.config.MTU+packet.EthernetLen+2*packet.VLANLen:
		m.drop(q, overMRU)
	case deliver(q, frame, cable.Parse(frame), hash):
		m.events[q.block] = true
	case m.config.Lossy:
		m.drop(q, noBuffers)
	default:
		return false
	}
	return true
}

// deliverGQI writes struct gve_rx_desc.
func (m *Model) deliverGQI(q *rxQueue, frame []byte, h cable.Headers, hash uint32) bool {
	const pad, flagsFrom = 2, 3
	parts := slices.Collect(slices.Chunk(append(make([]byte, pad), frame...), q.bufferSize))
	if m.waiting(&q.ring, rxBells) < uint32(len(parts)) {
		return false
	}
	for _, part := range parts {
		offset := be.Uint64(m.fetch(&q.ring, 8))
		if offset%uint64(q.bufferSize) != 0 {
			m.refuse("a receive buffer at %#x is not half a page", offset)
		}
		m.inPages(&q.ring, offset, part, m.write)
	}
	flags := bit(3, h.Fragment) | bit(4, h.V4) | bit(5, h.IP != 0 && !h.V4) |
		bit(6, h.Transport != 0 && h.Protocol == packet.ProtocolTCP) | bit(7, h.Transport != 0 && h.Protocol == packet.ProtocolUDP)
	for i, part := range slices.Backward(parts) { // so that a driver sees only whole frames
		position, descriptor := q.written+uint32(i), make([]byte, 64)
		be.PutUint32(descriptor[48:], hash)
		if i == 0 && h.Transport != 0 {
			be.PutUint16(descriptor[58:], ^packet.Checksum(frame[packet.EthernetLen:]))
		}
		be.PutUint16(descriptor[60:], uint16(len(part)))
		be.PutUint16(descriptor[62:], uint16((flags|bit(10, i < len(parts)-1))<<flagsFrom|(position%7+1)))
		m.publish(q.results+uint64(position%q.size)*64, descriptor, 56)
	}
	q.written = (q.written + uint32(len(parts))) % (7 * q.size)
	return true
}

// restock fetches a few buffers, to be used last first.
func (m *Model) restock(q *rxQueue) bool {
	const few = 5
	before := len(q.stock)
	for range min(few, m.waiting(&q.ring, rxBells)) {
		q.stock = append(q.stock, m.fetch(&q.ring, 32))
	}
	slices.Reverse(q.stock[before:])
	return len(q.stock) > before
}

// deliverDQO writes struct gve_rx_compl_desc_dqo.
func (m *Model) deliverDQO(q *rxQueue, frame []byte, h cable.Headers, hash uint32) bool {
	parts := slices.Collect(slices.Chunk(frame, q.bufferSize))
	for len(q.stock) < len(parts) {
		if !m.restock(q) {
			return false
		}
	}
	l3, l4 := l3Other, l4Other
	if h.V4 {
		l3 = l3IPv4
	} else if h.IP != 0 {
		l3 = l3IPv6
	}
	if h.Transport != 0 && h.Protocol == packet.ProtocolTCP {
		l4 = l4TCP
	} else if h.Transport != 0 {
		l4 = l4UDP
	}
	for i, part := range parts {
		buffer, c := q.stock[i], make([]byte, 32)
		m.write(le.Uint64(buffer[8:]), part)
		c[0], c[8] = 1, 1 // the descriptor's kind, and that it is done
		le.PutUint16(c[4:], uint16(uint32(len(part))|bit(14, q.written/q.size%2 == 0)))
		copy(c[12:14], buffer)
		if i == len(parts)-1 {
			c[8] |= byte(bit(1, true) | bit(3, h.IP != 0) | bit(4, h.BadIP) | bit(5, h.BadTransport))
			le.PutUint16(c[2:], uint16(ptype(l3, l4)))
			le.PutUint32(c[16:], hash)
		}
		m.publish(q.results+uint64(q.written%q.size)*32, c, 0)
		q.written++
	}
	q.stock = q.stock[len(parts):]
	return true
}
