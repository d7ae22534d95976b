package gvnicsim

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
)

type txQueue struct {
	ring
	completionSize uint32
	lastReport     uint32 // the value of fetched at the last descriptor completion
	packets        int
}

// send takes up to so many packets, and reports whether there were any.
func (m *Model) send(q *txQueue, most int) bool {
	var done []completion
	n := 0
	for ; n < most && !m.halted && m.waiting(&q.ring, txBells) > 0 && m.cable.Room() > 0; n++ {
		var frames [][]byte
		var err error
		if m.config.DQO {
			frames, err = m.takeDQO(q, &done)
		} else {
			frames, err = m.takeGQI(q)
		}
		if err == nil && (frames == nil || len(frames[0]) < packet.EthernetLen || len(frames[0]) > m.config.MTU+packet.EthernetLen+2*packet.VLANLen) {
			err = errors.New("it is malformed, too short or too long")
		}
		if err != nil {
			m.refuse("the packet that ends at descriptor %d of queue %d: %v", q.fetched, q.id, err)
			return false
		}
		m.cable.Send(frames...)
	}
	if m.config.DQO {
		m.complete(q, done)
	} else if n > 0 {
		m.writeCounter(q)
	}
	return n > 0
}

func (m *Model) writeCounter(q *txQueue) {
	m.write(m.countersAt+4*uint64(firstCounter+q.id), be.AppendUint32(nil, q.fetched))
}

// takeGQI reads struct gve_tx_pkt_desc, and the descriptors that it counts.
func (m *Model) takeGQI(q *txQueue) ([][]byte, error) {
	const standard, tso, segment, metadata, sums, ipv6, leastFirst = 0x00, 0x10, 0x20, 0x30, 1, 2, 182
	available := m.waiting(&q.ring, txBells)
	first, last, data := m.fetch(&q.ring, 16), []byte(nil), []byte(nil)
	if first[3] == 0 || uint32(first[3]) > available {
		return nil, errors.New("the doorbell splits it")
	}
	for i := range first[3] {
		if last = first; i > 0 {
			last = m.fetch(&q.ring, 16)
		}
		if i == 1 && last[0] == metadata {
			continue
		}
		part := make([]byte, be.Uint16(last[6:]))
		if len(part) == 0 || i > 0 && last[0]&^ipv6 != segment {
			return nil, errors.New("a descriptor is empty, or of the wrong type")
		}
		m.inPages(&q.ring, be.Uint64(last[8:]), part, func(iova uint64, p []byte) { copy(p, m.read(iova, len(p))) })
		data = append(data, part...)
	}
	start, field, firstLen := 2*int(first[2]), 2*int(first[1]), int(be.Uint16(first[6:]))
	switch {
	case len(data) != int(be.Uint16(first[4:])):
		return nil, errors.New("its length is not that of its segments")
	case first[0] == tso|sums:
		h := cable.Parse(data)
		if h.Transport != start || field != 16 || h.IP != 2*int(last[1]) || h.V4 == (last[0]&ipv6 != 0) {
			return nil, errors.New("its offsets or its IP version are wrong")
		}
		return cut(data, h, firstLen, int(be.Uint16(last[4:])), 0, len(data)-start) // DPDK's and Linux's
	case firstLen < min(len(data), leastFirst):
		return nil, errors.New("its first segment is too short")
	case first[0] == standard|sums && start+field+2 <= len(data):
		cable.Sum(data[start:], field)
	case first[0] != standard:
		return nil, errors.New("its type, flags or offsets are wrong")
	}
	return [][]byte{data}, nil
}

// cut segments a packet whose checksum field sums a pseudo-header with one of the lengths.
func cut(data []byte, h cable.Headers, headers, mss int, lengths ...int) ([][]byte, error) {
	if h.Transport == 0 || h.Protocol != packet.ProtocolTCP || headers != h.Transport+packet.TCP(data[h.Transport:]).HeaderLen() {
		return nil, errors.New("it is not TCP with headers of the stated length")
	}
	var from, to netip.Addr
	if h.V4 {
		from, to = packet.IPv4(data[h.IP:]).Source(), packet.IPv4(data[h.IP:]).Destination()
	} else {
		from, to = packet.IPv6(data[h.IP:]).Source(), packet.IPv6(data[h.IP:]).Destination()
	}
	return cable.Cut(data, h.Transport, mss, h.V4), require(slices.ContainsFunc(lengths, func(length int) bool {
		return be.Uint16(data[h.Transport+16:])%0xffff == packet.PseudoHeaderSum(from, to, packet.ProtocolTCP, length)%0xffff
	}), "its checksum field is not the pseudo-header's sum")
}

// completion is struct gve_tx_compl_desc.
type completion struct{ kind, value uint16 }

const missed, sent, reinjected, fetched = 1, 2, 3, 4

// takeDQO reads a packet's context and data descriptors, and adds the completions that it earns.
func (m *Model) takeDQO(q *txQueue, done *[]completion) ([][]byte, error) {
	const (
		general, tso, buffer, end, sums, report = 0x4, 0x5 | 1<<5, 0xc, 1 << 5, 1 << 6, 1 << 7
		reportInterval, leastMSS                = 32, 88
	)
	var context, first, d, data []byte
	var ends []int // of each buffer in data
	for first == nil || d[8]&end == 0 {
		if m.waiting(&q.ring, txBells) == 0 {
			return nil, errors.New("the doorbell splits it")
		}
		switch d = m.fetch(&q.ring, 16); {
		case first == nil && d[8] == general:
			continue
		case first == nil && d[8] == tso:
			context = d
			continue
		case first == nil:
			first = d
		}
		size := int(le.Uint16(d[14:]))
		if d[8]&0x1f != buffer || size == 0 || size >= 1<<14 || d[8]&(report|end) == report || (d[8]^first[8])&sums != 0 || le.Uint16(d[12:]) != le.Uint16(first[12:]) {
			return nil, errors.New("a descriptor has a wrong type, size, flag or tag")
		}
		data = append(data, m.read(le.Uint64(d), size)...)
		ends = append(ends, len(data))
	}
	if d[8]&report != 0 {
		if q.fetched-q.lastReport < reportInterval {
			return nil, errors.New("it asks for a descriptor completion too soon")
		}
		q.lastReport = q.fetched
		m.post(q, completion{fetched, uint16(q.fetched % q.size)})
	}
	tag := le.Uint16(d[12:])
	if slices.Contains(*done, completion{sent, tag}) {
		return nil, errors.New("its tag is in use")
	}
	*done = append(*done, completion{sent, tag})

	h := cable.Parse(data)
	if context != nil {
		headers, mss := int(context[6]), int(le.Uint16(context[4:]))
		if d[8]&sums == 0 || mss < leastMSS || int(le.Uint32(context)&0xffffff) != len(data)-headers || !fewBuffers(ends, headers, mss, 9) {
			return nil, errors.New("its context is wrong, or a frame spans too many buffers")
		}
		return cut(data, h, headers, mss, 0)
	}
	if d[8]&sums != 0 && h.Transport != 0 {
		cable.Sum(data[h.Transport:], map[packet.Protocol]int{packet.ProtocolTCP: 16, packet.ProtocolUDP: 6}[h.Protocol])
	}
	return [][]byte{data}, require(len(ends) <= 10, "it has too many buffers")
}

// fewBuffers reports whether each piece of the payload lies in at most so many buffers.
func fewBuffers(ends []int, from, piece, most int) bool {
	for total := ends[len(ends)-1]; from < total; from += piece {
		first, _ := slices.BinarySearch(ends, from+1)
		last, _ := slices.BinarySearch(ends, min(from+piece, total))
		if last-first >= most {
			return false
		}
	}
	return true
}

// complete reports packets last first. Now and then one misses, in either way of saying so, and is reinjected.
func (m *Model) complete(q *txQueue, done []completion) {
	const missEvery, missInTag = 29, 1 << 15
	var late []completion
	for _, c := range slices.Backward(done) {
		if q.packets++; q.packets%missEvery == 0 && !m.config.NoSlowPath {
			late = append(late, completion{reinjected, c.value})
			if m.altMiss && q.packets%2 == 0 {
				c.value |= missInTag
			} else {
				c.kind = missed
			}
		}
		m.post(q, c)
	}
	for _, c := range late {
		m.post(q, c)
	}
}

func (m *Model) post(q *txQueue, c completion) {
	word := uint32(q.id) | uint32(c.kind)<<11 | bit(15, q.written/q.completionSize%2 == 0) | uint32(c.value)<<16
	m.write(q.results+8*uint64(q.written%q.completionSize), le.AppendUint64(nil, uint64(word)))
	q.written++
}
