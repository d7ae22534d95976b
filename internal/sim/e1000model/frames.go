package e1000model

import (
	"encoding/binary"
	"slices"

	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
)

// ring is the registers of a queue.
type ring struct {
	*Model
	block int
}

func (m *Model) ring(queue int, sending bool) ring {
	block, step := 0x2800+0x100*queue, 0x1000
	if queue >= 4 {
		block, step = 0xc000+0x40*queue, 0x2000
	}
	if sending {
		block += step
	}
	return ring{m, block}
}

func (r ring) get(register int) uint32 { return r.Registers[r.block+register] }

// waiting returns how many descriptors the device owns.
func (r ring) waiting(control int) uint32 {
	size := r.get(ringLen) / 16
	if size == 0 || r.ID != Intel82574 && r.get(queueControl)&queueIsEnabled == 0 || r.ID != Virtual && r.Registers[control]&2 == 0 {
		return 0
	}
	last := r.doorbells.Read32(r.block + tail)
	r.require(last < size, "a tail outside its ring")
	return (last + size - r.get(head)) % size
}

// next takes a descriptor, and returns it and its address.
func (r ring) next() (first, second, at uint64) {
	d := &r.scratch
	at = uint64(r.get(baseHigh))<<32 + uint64(r.get(baseLow)) + 16*uint64(r.get(head))
	r.check(r.bus.Read(at, d[:]))
	r.Registers[r.block+head] = (r.get(head) + 1) % (r.get(ringLen) / 16)
	return le.Uint64(d[:]), le.Uint64(d[8:]), at
}

func (m *Model) writeBack(at, first, second uint64) {
	d := le.AppendUint64(le.AppendUint64(m.scratch[:0], first), second)
	if m.Corrupt != nil {
		m.Corrupt(d)
	}
	m.check(m.bus.Write(at, d[:8]))
	m.check(m.bus.Write(at+8, d[8:]))
}

// Poll implements [sim.Poller].
func (m *Model) Poll() (worked bool) {
	for queue := range m.contexts {
		for r := m.ring(queue, true); r.waiting(tctl) > 0 && m.Room() > 0; worked = true {
			m.send(r, queue)
		}
	}
	return m.Deliver(64, m.receive) || worked
}

// send takes the descriptors of one packet.
func (m *Model) send(r ring, queue int) {
	const end, addFCS, report, extended = 1 << 24, 1 << 25, 1 << 27, 1 << 29
	context, contextType := &m.contexts[queue], uint64(2)
	if m.ID == Intel82574 {
		context, contextType = &m.contexts[0], 0 // one for both queues
	}
	var data []byte
	for m.require(r.waiting(tctl) > 0, "the tail is inside a packet") {
		address, word, at := r.next()
		if word&extended != 0 && word>>20&15 == contextType {
			*context = [2]uint64{address, word}
			continue
		}
		data = append(data, make([]byte, word&0xffff)...)
		part := data[len(data)-int(word&0xffff):]
		m.check(m.bus.Read(address, part))
		m.require(len(part) > 0 && word&addFCS != 0, "a transmit descriptor that is empty, or asks for no FCS")
		if word&end != 0 && m.require(len(data) >= 17, "too few bytes to pad") {
			for _, frame := range m.finish(data, word, *context) {
				if m.linked() {
					m.Send(append(frame, make([]byte, max(0, 60-len(frame)))...))
				}
			}
		}
		if word&report != 0 {
			m.writeBack(at, 0, 1<<32)
		}
		if word&end != 0 {
			return
		}
	}
}

// finish does a packet's offloads, where its context says.
func (m *Model) finish(data []byte, word uint64, context [2]uint64) [][]byte {
	cut, sum, sumIP, tag := word>>31&1 != 0, word>>41&1 != 0, word>>40&1 != 0, word>>30&1 != 0
	transport, field, v4 := int(context[0]>>9&0x7f+context[0]&0x1ff), 6+10*int(context[1]>>11&1), context[1]>>10&1 != 0
	headers, payload := transport+int(context[1]>>40&0xff), int(word>>46)
	if m.ID == Intel82574 {
		transport, headers, payload = int(context[0]>>32&0xff), int(context[1]>>40&0xff), int(context[1]&0xfffff)
		cut, field, v4 = word>>26&1 != 0, int(context[0]>>40&0xff)-transport, context[1]>>25&1 != 0
		m.require(!tag || m.Registers[ctrl]>>30&1 != 0, "a tag to insert, without CTRL.VME")
	} else {
		m.require(cut || payload == len(data), "PAYLEN is not the frame's length")
	}
	frames := [][]byte{data}
	if cut {
		frames = cable.Cut(data, transport, int(context[1]>>48), v4)
		m.require(frames != nil && sum && sumIP == v4 && headers+payload == len(data), "segmentation of %d bytes by %#x and %#x", len(data), word, context)
	} else if sum && m.require(field > 0 && transport+field+2 <= len(data), "a checksum outside the frame") {
		cable.Sum(data[transport:], field)
	}
	for i := 0; tag && i < len(frames); i++ {
		frames[i] = slices.Insert(frames[i], 12, 0x81, 0, byte(context[0]>>24), byte(context[0]>>16))
	}
	return frames
}

// accepts is the address and VLAN filter. The model's virtual function has none.
func (m *Model) accepts(frame []byte) bool {
	bit := func(table int, n uint16) bool { return m.Registers[table+int(n>>5)*4]>>(n&31)&1 != 0 }
	mode, group := m.Registers[rctl], frame[0]&1 != 0
	if mode&(1<<18) != 0 && frame[12] == 0x81 && frame[13] == 0 && !bit(vfta, binary.BigEndian.Uint16(frame[14:])&0xfff) {
		return false
	}
	for at := ra; at < ra+16*8; at += 8 {
		if high := m.Registers[at+4]; high>>31 != 0 && uint16(high) == le.Uint16(frame[4:]) && m.Registers[at] == le.Uint32(frame) {
			return true
		}
	}
	return m.ID == Virtual || !group && mode&8 != 0 || group && (mode&16 != 0 || bit(mta, le.Uint16(frame[4:])>>4)) ||
		mode&(1<<15) != 0 && packet.MAC(frame) == packet.MAC{255, 255, 255, 255, 255, 255}
}

// newHasher returns nil if a value of MRQC turns RSS off.
func (m *Model) newHasher(control uint32) *packet.Hasher {
	var key []byte
	for i := range 10 {
		key = le.AppendUint32(key, m.Registers[rssKey+4*i])
	}
	bits, mode := [...]int{17, 16, 22, 20, 21, 23}, uint32(2) // in the order of packet.HashFields
	if m.ID == Intel82574 {
		bits, mode = [...]int{17, 16, 32, 20, 18, 32}, 1
	}
	var fields packet.HashFields
	for i, bit := range bits {
		fields |= packet.HashFields(control>>bit&1) << i
	}
	if hasher, err := packet.NewHasher(key, fields); err == nil && control&7 == mode {
		return hasher
	}
	return nil
}

// spread returns a frame's queue, and the first word of its descriptor.
func (m *Model) spread(frame []byte) (queue int, first uint64) {
	if m.hasher == nil {
		return 0, 0
	}
	hash, ok := m.hasher.Frame(frame)
	if !ok {
		return 0, 0
	}
	if queue = int(uint8(m.Registers[reta+int(hash&0x7c)] >> (hash & 3 * 8))); m.ID == Intel82574 {
		queue >>= 7
	}
	return queue, uint64(hash)<<32 | 1
}

func (m *Model) receive(frame []byte) bool {
	if len(frame) < 60 || !m.linked() || !m.accepts(frame) {
		return true
	}
	queue, first := m.spread(frame)
	r := m.ring(queue, false)
	size, legacy := int(r.get(srrctl)&0x7f)<<10, r.get(srrctl)>>25&7 != 1
	if m.ID == Intel82574 {
		size, legacy = 2048>>(m.Registers[rctl]>>16&3), m.Registers[rfctl]&(1<<15) == 0
	}
	if int(r.waiting(rctl))*size < len(frame) {
		return false
	}
	mode := m.Registers[rctl]
	m.require(m.ID == Virtual || mode&(1<<26) != 0 && (mode&(1<<5) != 0 || len(frame) <= 1518), "the FCS or no long frames were asked for")
	verdict := uint64(2) // EOP
	if h := cable.Parse(frame); h.BadIP {
		verdict |= 1 << 30
	} else if h.BadTransport {
		verdict |= 1<<29 | 1<<5
	} else if h.Transport != 0 {
		verdict |= 1 << 5
	}
	for len(frame) > 0 {
		n := min(size, len(frame))
		address, _, at := r.next()
		m.check(m.bus.Write(address, frame[:n]))
		second := uint64(n)<<32 | 1
		if frame = frame[n:]; len(frame) == 0 {
			second |= verdict
		}
		if legacy {
			first, second = address, uint64(n)|second&0xff<<32|second>>24&0xff<<40
		}
		m.writeBack(at, first, second)
	}
	m.Registers[0x4074]++
	return true
}
