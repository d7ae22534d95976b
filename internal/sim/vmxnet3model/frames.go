package vmxnet3model

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
)

type queue struct {
	at             uint64
	rings          [3]ring // the last has completions
	vector         int
	packets, bytes uint64
}

type ring struct {
	base       uint64
	size, used uint32
}

func (r *ring) slot() uint32       { return r.used % r.size }
func (r *ring) generation() uint32 { return 1 - r.used/r.size%2 }
func (r *ring) entry() uint64      { return r.base + 16*uint64(r.slot()) }

type descriptor struct {
	Address     uint64
	Flags, More uint32
}

func (m *Model) loadQueue(q *queue, at uint64, sends bool) bool {
	var conf struct {
		_        [2]uint64
		Bases    [3]uint64
		_        [2]uint64
		Sizes    [3]uint32
		_        uint32
		Vector   uint16
		DataSize uint16
	}
	m.load(at, &conf)
	q.at, q.vector = at, int(conf.Vector)
	for i, size := range conf.Sizes {
		q.rings[i] = ring{base: conf.Bases[i], size: size}
		if !m.require(conf.Bases[i]%512 == 0 && size%32 == 0 && size-1 < 4096<<(i/2), "a ring of %d entries at %#x", size, conf.Bases[i]) {
			return false
		}
	}
	if sends {
		m.store(at+4, []byte{1, 0, 0, 0}) // a doorbell for every packet
		return m.require(conf.Sizes[1] == conf.Sizes[0] && conf.Sizes[2] == conf.Sizes[0] && conf.DataSize == 128, "a transmit queue of %+v", conf)
	}
	m.store(at, []byte{1}) // and for receive buffers
	return m.require(conf.Sizes[2] == conf.Sizes[0]+conf.Sizes[1], "a receive queue of %+v", conf)
}

func (m *Model) Poll() (worked bool) {
	if !m.active {
		return false
	}
	if up := m.Up(); up != m.linked {
		m.linked = up
		m.setEvents(4, 0)
	}
	for i := range m.tx {
		for n := 0; n < 64 && m.Room() > 0 && m.send(&m.tx[i], i); n++ {
			worked = true
		}
	}
	return m.Deliver(64, m.receive) || worked
}

// take returns a ring's next descriptor, if the doorbell has announced it.
func (m *Model) take(r *ring, doorbell, generationBit int) (d descriptor, slot uint32, ok bool) {
	doorbells, _ := barrier.NewRegion(m.doorbells, le) // they are aligned
	if slot = r.slot(); doorbells.Read32(doorbell) == slot {
		return d, slot, false
	}
	m.load(r.entry(), &d)
	ok = m.require(d.Flags>>generationBit&1 == r.generation(), "slot %d was announced with the wrong generation", slot)
	r.used++
	return d, slot, ok
}

func (m *Model) complete(q *queue, words [4]uint32) {
	r := &q.rings[2]
	words[3] |= r.generation() << 31
	raw, _ := binary.Append(nil, le, words) // they have a fixed size
	if m.Corrupt != nil {
		m.Corrupt(raw)
	}
	m.store(r.entry(), raw[:15])
	m.store(r.entry()+15, raw[15:])
	r.used++
	m.bus.Interrupt(q.vector)
}

func (m *Model) send(q *queue, nth int) bool {
	first, slot, ok := m.take(&q.rings[0], 0x600+8*nth, 14)
	if !ok {
		return false
	}
	var frame []byte
	mode, headers, value := first.More>>10&3, int(first.More&1023), int(first.Flags>>18)
	for d, count := first, 1; ; count++ {
		part := make([]byte, (d.Flags-1)&16383+1)
		m.load(d.Address, part)
		if frame = append(frame, part...); d.More&(1<<12) != 0 {
			m.require(d.More&(1<<13) != 0 && (count <= 16 || mode == 3 && count <= 24), "a packet of %d descriptors, ending in %+v", count, d)
			break
		}
		if d, slot, ok = m.take(&q.rings[0], 0x600+8*nth, 14); !m.require(ok, "a packet without an end") {
			return false
		}
	}
	frames := [][]byte{frame}
	switch {
	case mode == 2 && m.require(headers < value && value+2 <= min(len(frame), 1024), "a checksum from %d at %d", headers, value):
		cable.Sum(frame[headers:], value-headers)
	case mode == 3 && m.require(headers <= int(first.Flags&16383), "headers in several descriptors"):
		frames = m.cut(frame, headers, value)
	}
	for _, frame := range frames {
		if first.More&(1<<15) != 0 {
			frame = slices.Insert(slices.Clip(frame), 12, 0x81, 0, byte(first.More>>24), byte(first.More>>16))
		}
		q.packets, q.bytes = q.packets+1, q.bytes+uint64(len(frame))
		m.Send(frame)
	}
	m.complete(q, [4]uint32{slot})
	return true
}

func (m *Model) cut(frame []byte, headers, size int) [][]byte {
	h := cable.Parse(frame)
	if !m.require(h.Protocol == packet.ProtocolTCP && h.Transport > 0 && size > 0, "segmentation of %+v", h) {
		return nil
	}
	tcp, v4, v6 := packet.TCP(frame[h.Transport:]), packet.IPv4(frame[h.IP:]), packet.IPv6(frame[h.IP:])
	source, destination := v6.Source(), v6.Destination()
	if h.V4 {
		source, destination = v4.Source(), v4.FinalDestination()
	}
	m.require(headers == h.Transport+tcp.HeaderLen() && (!h.V4 || v4.Checksum() == 0) &&
		tcp.Checksum() == packet.PseudoHeaderSum(source, destination, packet.ProtocolTCP, 0), "headers that are not ready for segmentation: %x", frame[:headers])
	return cable.Cut(frame, h.Transport, size, h.V4)
}

func (m *Model) passes(frame []byte) bool {
	mode, to := m.shared.RxMode, packet.MAC(frame)
	if id := binary.BigEndian.Uint32(frame[12:]); mode&16 == 0 && id>>16 == 0x8100 && m.shared.VLANs[id&4095/32]>>(id%32)&1 == 0 {
		return false
	}
	switch {
	case mode&16 != 0:
		return true
	case to[0]&1 == 0:
		return mode&1 != 0 && to == m.station
	case bytes.Count(to[:], []byte{0xff}) == len(to):
		return mode&4 != 0
	}
	return mode&8 != 0 || mode&2 != 0 && slices.ContainsFunc(slices.Collect(slices.Chunk(m.groups, 6)), func(group []byte) bool { return bytes.Equal(group, to[:]) })
}

// receive reports false if the frame must wait for buffers.
func (m *Model) receive(frame []byte) bool {
	if len(frame) < 60 {
		frame = append(slices.Clip(frame), make([]byte, 60-len(frame))...)
	}
	if len(frame) > int(m.shared.MTU)+22 || !m.passes(frame) {
		return true
	}
	var hash, hashType uint32
	nth := 0
	if m.hasher != nil {
		if h, ok := m.hasher.Frame(frame); ok {
			hash, hashType, nth = h, 1, int(m.rss.Table[h%uint32(m.rss.TableSize)])
		}
	}
	q := &m.rx[nth]
	rings, skips := q.rings, m.Skip > 0 && q.packets%uint64(m.Skip) == 0
	var parts []descriptor
	var done [][4]uint32
	for room := 0; room < len(frame); {
		from := min(len(parts), 1)
		if peek := rings[0]; from == 1 { // Linux has body buffers in the first ring too
			if d, _, ok := m.take(&peek, 0x800+8*nth, 31); ok && d.Flags&(1<<14) != 0 {
				from = 0
			}
		}
		d, slot, ok := m.take(&rings[from], 0x800+0x200*from+8*nth, 31)
		index, body, length := slot|uint32(nth+from*len(m.rx))<<16, d.Flags&(1<<14) != 0, min(int(d.Flags&16383), len(frame)-room)
		switch {
		case !ok || !m.require(d.Flags&16383 >= 128 && (body || from == 0), "a receive buffer of %+v in ring %d", d, from):
			return false
		case len(parts) == 0 && body:
		case skips:
			if skips = false; q.packets%2 == 0 {
				done = append(done, [4]uint32{index | 3<<14, 0, 0, 3 << 24})
			}
		default:
			done = append(done, [4]uint32{index | flag(room == 0, 15), 0, uint32(length), 3 << 24})
			parts, room = append(parts, descriptor{Address: d.Address, Flags: uint32(length)}), room+length
		}
	}
	h, last := cable.Parse(frame), &done[len(done)-1]
	last[0], last[1] = last[0]|1<<14|hashType<<26|flag(h.IP == 0 || m.shared.Features&1 == 0, 30), hash
	last[3] |= flag(h.Transport > 0 && !h.BadTransport, 16) | flag(h.Transport > 0 && h.Protocol == packet.ProtocolUDP, 17) |
		flag(h.Transport > 0 && h.Protocol == packet.ProtocolTCP, 18) | flag(h.V4 && !h.BadIP, 19) | flag(h.IP > 0 && !h.V4, 20) | flag(h.V4, 21) | flag(h.Fragment, 22)
	q.rings, q.packets, q.bytes = rings, q.packets+1, q.bytes+uint64(len(frame))
	for _, part := range parts {
		m.store(part.Address, frame[:part.Flags])
		frame = frame[part.Flags:]
	}
	for _, words := range done {
		m.complete(q, words)
	}
	return true
}
