package ixgbesim

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
)

var be = binary.BigEndian

const (
	descriptorSize   = 16
	minFrame, fcs    = 60, 4
	tagAt, dot1Q     = 12, 0x8100
	mostDescriptors  = 40
	longestBuffer    = 1 << 14
	longestWithFCS   = 9728
	shortestUnpadded = 17

	// cmd_type_len and olinfo_status.
	dtypMask, dtypContext, dtypData         = 0xf << 20, 2 << 20, 3 << 20
	cmdEOP, cmdIFCS, cmdRS                  = 1 << 24, 1 << 25, 1 << 27
	cmdDEXT, cmdVLE, cmdTSE                 = 1 << 29, 1 << 30, 1 << 31
	optCC, optIXSM, optTXSM, optPaylenShift = 1 << 7, 1 << 8, 1 << 9, 14
)

// context is a context descriptor.
type context struct {
	valid, v4, tcp         bool
	macLen, ipLen, l4, mss int
	tci                    uint16
}

// descriptor returns the address of one in a queue's ring.
func (m *Model) descriptor(queue int, index uint32) uint64 {
	return uint64(m.get(queue+baseHigh))<<32 + uint64(m.get(queue+baseLow)) + uint64(index)*descriptorSize
}

// available returns how many descriptors a queue's driver has handed over, and the size of its ring.
func (m *Model) available(queue int) (n, size uint32) {
	size, end := m.get(queue+length)/descriptorSize, m.tail(queue)
	if end >= size {
		m.object("the queue at %#x has a tail of %d in a ring of %d", queue, end, size)
		return 0, size
	}
	return (end + size - m.get(queue+head)%size) % size, size
}

func (m *Model) transmit(n int) (worked bool) {
	queue := m.txQueue(n)
	if m.get(queue+dctl)&enabled == 0 || !m.config.Virtual && m.get(dmatxctl)&1 == 0 || m.config.Virtual && !m.pf.clear {
		return false
	}
	for i := 0; i < 64 && m.end.Room() > 0 && m.Err() == nil && m.sendOne(n, queue); i++ {
		worked = true
	}
	if worked {
		m.signal(n, 1)
	}
	return worked
}

// sendOne sends the packet at the head, if all of it is there.
func (m *Model) sendOne(n, queue int) bool {
	count, size := m.available(queue)
	var data []byte
	var command, options uint32 // of the first data descriptor
	var reports []uint64
	for i := range count {
		var d [descriptorSize]byte
		at := m.descriptor(queue, (m.get(queue+head)+i)%size)
		if m.bus.Read(at, d[:]) != nil {
			m.object("transmit queue %d has a ring that cannot be read", n)
			return false
		}
		word, more := le.Uint32(d[8:]), le.Uint32(d[12:])
		if word&(cmdDEXT|dtypMask) == cmdDEXT|dtypContext && data == nil {
			lengths := le.Uint32(d[:])
			m.contexts[n][more>>4&1] = context{true, word&(1<<10) != 0, word>>11&3 == 1,
				int(lengths >> 9 & 0x7f), int(lengths & 0x1ff), int(more >> 8 & 0xff), int(more >> 16), uint16(lengths >> 16)}
			continue
		}
		part := make([]byte, uint16(word))
		if word&(cmdDEXT|dtypMask) != cmdDEXT|dtypData || len(part) == 0 || len(part) > longestBuffer || i >= mostDescriptors || m.bus.Read(le.Uint64(d[:]), part) != nil {
			m.object("transmit queue %d cannot use %x as descriptor %d of a packet", n, d, i)
			return false
		}
		if data == nil {
			command, options = word, more
		}
		if data = append(data, part...); word&cmdRS != 0 {
			reports = append(reports, at+12)
		}
		if word&cmdEOP != 0 {
			m.emit(m.offload(data, command, options, m.contexts[n][options>>4&1]))
			m.set(queue+head, (m.get(queue+head)+i+1)%size)
			return !slices.ContainsFunc(reports, func(at uint64) bool { return m.bus.Write(at, []byte{1, 0, 0, 0}) != nil })
		}
	}
	return false
}

// offload returns the frames that a packet becomes.
func (m *Model) offload(data []byte, command, options uint32, c context) (frames [][]byte) {
	start, field, payload := c.macLen+c.ipLen, 6, len(data)
	if c.tcp {
		field = 16
	}
	if command&cmdTSE != 0 {
		payload -= start + c.l4
	}
	switch summed := options&(optIXSM|optTXSM) != 0; {
	case command&cmdIFCS == 0 || len(data) < shortestUnpadded || int(options>>optPaylenShift) != payload:
		m.object("a packet of %d bytes has the command %#x and the options %#x", len(data), command, options)
	case (summed || command&(cmdVLE|cmdTSE) != 0 || options&optCC != 0) && !c.valid:
		m.object("a packet refers to a context that was never written")
	case summed && (c.macLen < packet.EthernetLen || c.ipLen < packet.IPv4Len || start+field+2 > len(data)):
		m.object("a packet of %d bytes does not fit its context, %+v", len(data), c)
	case command&cmdTSE != 0:
		if frames = cable.Cut(data, start, c.mss, c.v4); frames == nil || !templateFits(data, options, c) {
			m.object("a packet cannot be cut with the options %#x and the context %+v: %.80x", options, c, data)
		}
	default:
		if options&optIXSM != 0 {
			cable.Sum(data[c.macLen:start], 10)
		}
		if frames = [][]byte{data}; options&optTXSM != 0 {
			cable.Sum(data[start:], field)
		}
	}
	for i := 0; command&cmdVLE != 0 && i < len(frames); i++ {
		frames[i] = tagged(frames[i], c.tci)
	}
	return frames
}

// templateFits reports whether the checksums of a packet to cut are what the adapter adds to.
func templateFits(data []byte, options uint32, c context) bool {
	ip := data[c.macLen:]
	var from, to netip.Addr
	if c.v4 {
		from, to = packet.IPv4(ip).Source(), packet.IPv4(ip).Destination()
	} else {
		from, to = packet.IPv6(ip).Source(), packet.IPv6(ip).Destination()
	}
	return c.tcp && options&optTXSM != 0 && c.v4 == (options&optIXSM != 0) && (!c.v4 || be.Uint16(ip[10:]) == 0) && c.l4 == int(ip[c.ipLen+12]>>4)*4 &&
		be.Uint16(ip[c.ipLen+16:])%0xffff == packet.PseudoHeaderSum(from, to, packet.ProtocolTCP, 0)%0xffff
}

func tagged(frame []byte, tci uint16) []byte {
	return slices.Concat(frame[:tagAt], be.AppendUint32(nil, dot1Q<<16|uint32(tci)), frame[tagAt:])
}

func padded(frame []byte) []byte { return append(frame, make([]byte, max(minFrame-len(frame), 0))...) }

func (m *Model) emit(frames [][]byte) {
	packets, bytes := gptc, gotc
	if m.config.Virtual {
		packets, bytes = vfgptc, vfgotc
	}
	for _, frame := range frames {
		if m.config.PortVLAN != 0 {
			frame = tagged(frame, m.config.PortVLAN)
		}
		if frame = padded(frame); len(frame)+fcs > longestWithFCS {
			m.object("a frame of %d bytes was sent", len(frame))
		}
		m.count(packets, 1)
		m.count(bytes, len(frame)+fcs)
		m.end.Send(frame)
	}
}
