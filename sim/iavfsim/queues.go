package iavfsim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
)

// This file moves frames. Descriptors are those of Linux's iavf_type.h.

type queue struct {
	base            uint64
	size, head      uint32
	buffer, longest int // for receiving
	enabled         bool
	vector          *int
}

// Indexes of struct iavf_eth_stats. The counts of unicasts, multicasts and broadcasts follow the bytes.
const rxBytes, rxDiscards, txBytes, txErrors = 0, 4, 6, 11

const fcsLen, paddedLen = 4, 60

func (m *Model) count(bytesAt int, frame []byte) {
	kind := 1 + int(frame[0]&1)
	if packet.MAC(frame) == broadcast {
		kind = 3
	}
	m.stats[bytesAt] += uint64(len(frame) + fcsLen)
	m.stats[bytesAt+kind]++
}

func padded(frame []byte) []byte { return append(frame, make([]byte, max(0, paddedLen-len(frame)))...) }

// stop is what the detection of a malicious driver does.
func (m *Model) stop(q *queue, err error) {
	q.enabled = false
	m.object("a queue has stopped: %w", err)
}

// offered returns how many descriptors a queue has been given.
func (m *Model) offered(q *queue, tail uint32) uint32 {
	if tail >= q.size {
		m.stop(q, fmt.Errorf("its tail is %d, in a ring of %d", tail, q.size))
		return 0
	}
	return (tail + q.size - q.head) % q.size
}

// receive reports false to keep a frame waiting.
func (m *Model) receive(frame []byte) bool {
	if frame = padded(frame); !m.admits(frame) {
		return true
	}
	h, index := cable.Parse(frame), 0
	hash, hashed := m.hash(frame, h)
	last, status := make([]byte, 32), describe(h)
	if hashed {
		index, status = int(m.table[hash%tableLen]), status|3<<12
		le.PutUint32(last[4:], hash)
	}
	q, data := &m.rx[index], frame
	if !q.enabled {
		return true
	} else if len(frame)+fcsLen > q.longest {
		m.stats[rxDiscards]++
		return true
	}
	if tci, tagged := vlanOf(frame); tagged && m.strip[m.tag()] {
		if data = slices.Concat(frame[:12], frame[16:]); m.tag() == inner {
			status |= 1 << 2
			le.PutUint16(last[2:], tci)
		} else {
			last[16] = 1
			le.PutUint16(last[22:], tci)
		}
	}
	parts := (len(data) + q.buffer - 1) / q.buffer
	switch tail := m.tails.Read32(qrxTail1+4*index) &^ pick[uint32](m, 0, 7); { // see ice_release_rx_desc
	case q.vector == nil:
		m.stop(q, errors.New("it has no vector, and so its descriptors would not be written back"))
	case parts > 5:
		m.stop(q, fmt.Errorf("a frame needs %d buffers", parts))
	case int(m.offered(q, tail)) >= parts:
		m.scatter(q, data, last, status)
		m.count(rxBytes, frame)
		m.raise(*q.vector)
	case m.config.Lossy:
		m.stats[rxDiscards]++
	default:
		return false
	}
	return true
}

// describe returns the status, errors and type of a frame's last descriptor.
func describe(h cable.Headers) uint64 {
	const endOfFrame, checked, badIP, badTransport = 1 << 1, 1 << 3, 1 << 22, 1 << 23
	if h.IP == 0 {
		return endOfFrame | 1<<30
	}
	kind, status := uint64(23), uint64(endOfFrame|checked)
	if h.Fragment {
		kind = 22
	} else if h.Transport != 0 {
		kind = map[packet.Protocol]uint64{packet.ProtocolUDP: 24, packet.ProtocolTCP: 26}[h.Protocol]
	}
	if !h.V4 {
		kind += 66
	}
	if h.BadIP {
		status |= badIP
	}
	if h.BadTransport {
		status |= badTransport
	}
	return status | kind<<30
}

func (m *Model) scatter(q *queue, data, last []byte, status uint64) {
	for len(data) > 0 {
		at, d, n := q.base+32*uint64(q.head), make([]byte, 32), min(len(data), q.buffer)
		if m.bus.Read(at, d) != nil || d[8]&1 != 0 || m.bus.Write(le.Uint64(d), data[:n]) != nil {
			m.stop(q, fmt.Errorf("the receive descriptor %x has no buffer", d))
			return
		}
		word := 1 | uint64(n)<<38
		if clear(d); n == len(data) {
			d, word = last, word|status
		}
		le.PutUint64(d[8:], word)
		q.enabled, q.head, data = m.writeBack(at, d, 8), (q.head+1)%q.size, data[n:]
	}
}

// Of a transmit descriptor's second word.
const (
	typeData, typeContext, typeDone    = 0, 1, 15
	endOfPacket, reportStatus, withTag = 1 << 4, 1 << 5, 1 << 7
	insertCRC                          = 1 << 6
	contextTSO, contextTag             = 1 << 4, 1 << 6
)

// outgoing is a packet, as its descriptors give it.
type outgoing struct {
	data           []byte
	buffers        []int // their lengths
	context, first uint64
	outerTag       uint16
	reports        []uint64 // the addresses of descriptors to write back
}

func (m *Model) transmit(index int) (worked bool) {
	q := &m.tx[index]
	for turn := 0; turn < 64 && q.enabled && m.cable.Room() > 0; turn++ {
		offered := m.offered(q, m.tails.Read32(qtxTail1+4*index))
		if offered == 0 {
			break
		}
		p, err := m.gather(q, offered)
		var frames [][]byte
		if err == nil {
			frames, err = p.frames()
		}
		if err != nil {
			m.stop(q, err)
			break
		}
		for _, frame := range frames {
			m.emit(&p, frame)
		}
		for _, at := range p.reports {
			q.enabled = m.bus.Write(at+8, []byte{typeDone}) == nil
		}
		if worked = true; q.vector != nil && len(p.reports) > 0 {
			m.raise(*q.vector)
		}
	}
	return worked
}

func (m *Model) gather(q *queue, offered uint32) (p outgoing, _ error) {
	for range offered {
		at, d := q.base+16*uint64(q.head), make([]byte, 16)
		if err := m.bus.Read(at, d); err != nil {
			return p, err
		}
		q.head = (q.head + 1) % q.size
		word := le.Uint64(d[8:])
		if word&15 == typeContext && p.data == nil {
			p.context, p.outerTag = word, le.Uint16(d[4:])
			continue
		}
		buffer := make([]byte, word>>34&0x3fff)
		if word&15 != typeData || word&insertCRC == 0 || len(buffer) == 0 || m.bus.Read(le.Uint64(d), buffer) != nil {
			return p, fmt.Errorf("the transmit descriptor %x", d)
		}
		if p.data == nil {
			p.first = word
		}
		if p.data, p.buffers = append(p.data, buffer...), append(p.buffers, len(buffer)); word&reportStatus != 0 {
			p.reports = append(p.reports, at)
		}
		if word&endOfPacket != 0 {
			return p, nil
		}
	}
	return p, errors.New("its tail is inside a packet")
}

// frames does a packet's offloads, after checking the limits that Linux's and DPDK's drivers keep to.
func (p *outgoing) frames() ([][]byte, error) {
	const maxBuffers, tcp, udp, v6, v4WithSum = 8, 1, 3, 1, 3
	network, transport := p.first>>9&3, p.first>>12&3
	ipAt := int(p.first>>16&0x7f) * 2
	start := ipAt + int(p.first>>23&0x7f)*4
	headers := start + int(p.first>>30&15)*4
	if len(p.data) < 17 || transport != 0 && (network == 0 || headers > len(p.data) || headers < start+8 || transport == tcp && headers < start+20) {
		return nil, fmt.Errorf("a packet of %d bytes, with the command %#x", len(p.data), p.first)
	}
	if transport != 0 && (start < ipAt+20 || (p.data[ipAt]>>4 == 6) != (network == v6)) {
		return nil, fmt.Errorf("the command %#x does not describe the headers %x", p.first, p.data[:headers])
	}
	if p.context&contextTSO == 0 {
		if len(p.buffers) > maxBuffers || len(p.data)+fcsLen > longestFrame {
			return nil, fmt.Errorf("a frame of %d bytes in %d buffers", len(p.data), len(p.buffers))
		}
		if transport == tcp || transport == udp {
			cable.Sum(p.data[start:], map[uint64]int{tcp: 16, udp: 6}[transport])
		}
		return [][]byte{p.data}, nil
	}
	size := int(p.context >> 50)
	if transport != tcp || network != v6 && network != v4WithSum || size < 64 || size > 9668 || int(p.context>>30&0x3ffff) != len(p.data)-headers {
		return nil, fmt.Errorf("segmentation of %d bytes with the context %#x and the command %#x", len(p.data), p.context, p.first)
	}
	for from := headers; from < len(p.data); from += size {
		if n := p.spanned(0, headers) + p.spanned(from, from+size); n > maxBuffers {
			return nil, fmt.Errorf("a segment in %d buffers", n)
		}
	}
	addresses := p.data[ipAt+12:][:8]
	if network == v6 {
		addresses = p.data[ipAt+8:][:32]
	}
	if seed := p.data[start+16:]; packet.Checksum(slices.Concat(addresses, []byte{0, 6, ^seed[0], ^seed[1]})) != 0 {
		return nil, errors.New("a packet to be cut lacks the sum of its pseudo-header without the length")
	}
	frames := cable.Cut(p.data, start, size, network != v6)
	if frames == nil || network != v6 && packet.IPv4(p.data[ipAt:]).Checksum() != 0 {
		return nil, fmt.Errorf("a packet to be cut has the headers %x", p.data[:headers])
	}
	return frames, nil
}

// spanned returns how many buffers hold a range of the packet.
func (p *outgoing) spanned(from, to int) (n int) {
	at := 0
	for _, length := range p.buffers {
		if at < to && at+length > from {
			n++
		}
		at += length
	}
	return n
}

func (m *Model) emit(p *outgoing, frame []byte) {
	insert := func(tci uint16) {
		frame = slices.Insert(frame, 12, binary.BigEndian.AppendUint16([]byte{0x81, 0}, tci)...)
	}
	if p.first&withTag != 0 {
		insert(uint16(p.first >> 48))
	}
	if p.context&contextTag != 0 && m.insertOuter {
		insert(p.outerTag)
	}
	if frame = padded(frame); m.config.SpoofCheck && !m.addresses[packet.MAC(frame[6:])] {
		m.stats[txErrors]++
		return
	}
	m.count(txBytes, frame)
	m.cable.Send(frame)
}
