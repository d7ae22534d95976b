package enasim

import (
	"slices"

	"github.com/gopmd/gopmd/packet"
)

// From ena_admin_defs.h.
const (
	opCreateSQ, opDestroySQ, opCreateCQ, opDestroyCQ = 1, 2, 3, 4
	opGetFeature, opSetFeature, opGetStats           = 8, 9, 11

	featureAttributes, featureHints, featureLLQ, featureQueues = 1, 3, 4, 7
	featureHashFunction, featureOffloads, featureTable         = 10, 11, 12
	featureMTU, featureHashInput, featureEvents                = 14, 18, 26
	featureLink, featureHost                                   = 27, 28

	statusUnsupported, statusIllegal = 3, 5

	directionTx, directionRx      = 1, 2
	inHost, inDevice              = 1, 3
	noMetaCaching, limitBurst     = 1, 2
	toeplitz                      = 1 << 1
	hashAddresses, hashPorts      = 0x0c, 0x3c
	keyLen, tableLog, hashCtrlLen = 40, 7, 256
)

// command is struct ena_admin_aq_entry.
type command []byte

func (c command) word(at int) int       { return int(le.Uint16(c[at:])) }
func (c command) address(at int) uint64 { return le.Uint64(c[at:]) }

// buffer returns the control buffer's address, or 0 unless it has that length.
func (c command) buffer(length int) uint64 {
	if le.Uint32(c[4:]) != uint32(length) || c[3]&6 == 0 {
		return 0
	}
	return c.address(8)
}

func (m *Model) serveCommands() {
	depth := m.adminDepth(regAQCaps)
	if depth == 0 || depth != m.adminDepth(regACQCaps) || int(uint16(m.regs[regAQDoorbell/4])-m.commands) > depth {
		m.refuse("the admin doorbell %d does not fit the admin rings", m.regs[regAQDoorbell/4])
		return
	}
	for ; m.commands != uint16(m.regs[regAQDoorbell/4]) && !m.failing(IgnoresCommands, FatalError); m.commands++ {
		at := uint64(int(m.commands) % depth * adminEntry)
		c, reply := command(m.read(m.address(regAQBase)+at, adminEntry)), make([]byte, adminEntry)
		body, status := m.serve(c)
		if status == statusIllegal || c[3]&1 != phase(m.commands, depth) {
			m.refuse("the command %x is illegal", []byte(c))
		}
		copy(reply, c[:2])
		reply[2], reply[3] = status, phase(m.commands, depth)
		le.PutUint16(reply[6:], m.commands+1)
		copy(reply[8:], body)
		m.publish(m.address(regACQBase)+at, reply, 0)
		m.interruptAdmin()
	}
}

func verdict(legal bool) byte {
	if legal {
		return 0
	}
	return statusIllegal
}

func (m *Model) serve(c command) (body []byte, status byte) {
	switch index := c.word(4); c[2] {
	case opCreateCQ:
		return m.createCQ(c)
	case opCreateSQ:
		return m.createSQ(c)
	case opDestroySQ:
		m.note("destroy SQ")
		if index >= maxQueues || m.sqs[index] == nil || m.sqs[index].direction != c[6]>>5 {
			return nil, statusIllegal
		}
		m.sqs[index].cq.used, m.sqs[index] = false, nil
		return nil, 0
	case opDestroyCQ:
		m.note("destroy CQ")
		if index >= maxQueues || m.cqs[index] == nil || m.cqs[index].used {
			return nil, statusIllegal
		}
		m.cqs[index] = nil
		return nil, 0
	case opGetFeature, opSetFeature:
		if m.features()>>c[17]&1 == 0 {
			return nil, statusIllegal
		} else if c[2] == opSetFeature {
			return nil, verdict(m.setFeature(c))
		}
		m.note("get feature %d", c[17])
		return m.getFeature(c)
	case opGetStats:
		m.note("get statistics %d", c[16])
		if l := m.lost(); c[16] == 0 {
			return pack(m.sent.bytes, m.sent.packets, m.received.bytes, m.received.packets, l.RxDrops, l.TxDrops), 0
		} else if c[16] == 2 {
			return pack(l.BandwidthIn, l.BandwidthOut, l.PacketRate, l.ConnectionTracking, l.LinkLocal), 0
		}
		return nil, statusUnsupported
	}
	return nil, statusIllegal
}

func validDepth(depth, most int) bool { return depth >= 128 && depth <= most && depth&(depth-1) == 0 }

// createCQ numbers from the top, and createSQ from the bottom, to expose a driver that confuses them.
func (m *Model) createCQ(c command) ([]byte, byte) {
	cq := &completions{depth: c.word(6), vector: int32(le.Uint32(c[8:])), base: c.address(12)}
	m.note("create CQ: flags %#x, %d words, interrupts %t", c[4], c[5], cq.vector >= 0)
	for index := maxQueues - 1; index >= maxQueues-2*m.config.Pairs; index-- {
		if m.cqs[index] == nil {
			m.cqs[index], cq.entryLen = cq, 4*int(c[5])
			return pack(uint32(index|cq.depth<<16), 0, 0, uint32(unmasksAt+4*index)),
				verdict(validDepth(cq.depth, maxDepth) && (c[5] == 2 || c[5] == 4) && int(cq.vector) <= m.config.Pairs && cq.base%4096 == 0)
		}
	}
	return nil, statusIllegal
}

func (m *Model) createSQ(c command) ([]byte, byte) {
	sq := &submissions{direction: c[4] >> 5, depth: c.word(10), base: c.address(12)}
	m.note("create SQ: direction %d, policies %#x, flags %#x", sq.direction, c[6], c[7])
	index, cq, most := slices.Index(m.sqs[:2*m.config.Pairs], nil), c.word(8), maxDepth
	if index < 0 || cq >= maxQueues || m.cqs[cq] == nil || m.cqs[cq].used {
		return nil, statusIllegal
	}
	placed := c[6] == inHost && sq.base != 0 && sq.base%64 == 0 // the header asks for a page, but DPDK gives less
	if c[6] == inDevice && sq.direction == directionTx && m.entryLen != 0 {
		placed, most, sq.llq = sq.base == 0, llqSpan/m.entryLen, m.llq[index*llqSpan:][:llqSpan]
		clear(sq.llq)
	}
	if sq.cq = m.cqs[cq]; !placed || c[7] != 1 || !validDepth(sq.depth, min(most, sq.cq.depth)) || sq.direction-1 > 1 || sq.cq.entryLen != 8*int(sq.direction) {
		return nil, statusIllegal
	}
	if sq.doorbell = m.mapped(doorbellsAt + 4*index); sq.doorbell != nil {
		*sq.doorbell, sq.cq.register = 0, m.mapped(unmasksAt+4*cq)
		*sq.cq.register = 0
	}
	m.sqs[index], sq.cq.used = sq, true
	return pack(uint32(index), uint32(doorbellsAt+4*index), uint32(index*llqSpan)), 0
}

func (m *Model) features() uint32 {
	features := uint32(1<<featureAttributes | 1<<featureHints | 1<<featureQueues | 1<<featureOffloads | 1<<featureTable |
		1<<featureMTU | 1<<featureEvents | 1<<featureLink | 1<<featureHost)
	if !m.config.NoLLQ {
		features |= 1 << featureLLQ
	}
	if !m.config.NoHash {
		features |= 1<<featureHashFunction | 1<<featureHashInput
	}
	return features
}

// offloads is the tx word of struct ena_admin_feature_offload_desc.
func (m *Model) offloads() uint32 {
	if m.config.NoOffloads {
		return 0x03
	}
	return 0x7f
}

func (m *Model) eventGroups() uint32 {
	groups := uint32(1<<groupLink | 1<<groupFatal | 1<<groupWarning | 1<<groupNotification | 1<<groupResetRequest)
	if !m.config.NoKeepAlive {
		groups |= 1 << groupKeepAlive
	}
	return groups
}

func (m *Model) getFeature(c command) (body []byte, status byte) {
	const eniStatistics = 1
	switch pairs := uint32(m.config.Pairs); c[17] {
	case featureAttributes:
		return slices.Concat(pack(0, 1, m.features(), eniStatistics, 48, 48), m.config.MAC[:], []byte{0, 0}, pack[uint32](maxMTU)), 0
	case featureHints:
		return m.hints(), 0
	case featureLLQ:
		var recommended, accelerations uint16 = 1, noMetaCaching | limitBurst
		if m.config.WideLLQ {
			recommended = 4
		}
		if m.config.NoAcceleration {
			accelerations = 0
		}
		return append(pack(pairs, maxLLQDepth), pack(1, 0, 1|4, 0, 2, 0, 2, 0, recommended<<8|uint16(min(c[18], 1)), 0, accelerations, m.config.Burst)...), 0
	case featureQueues:
		return pack(1, pairs, pairs, pairs, pairs, maxDepth, maxDepth, maxDepth, maxDepth, maxHeader, maxDescriptors<<16|maxDescriptors), verdict(c[18] == 1)
	case featureOffloads:
		return pack(m.offloads(), 0xf, 0xf), 0
	case featureEvents:
		return pack(m.eventGroups(), m.groups), 0
	case featureLink:
		return pack[uint32](25000, 0x10, 2), 0
	case featureHashFunction:
		if to := c.buffer(8 + keyLen); to != 0 {
			m.write(to, append(pack[uint32](keyLen/4, 0), reversed(m.key)...))
		}
		return pack[uint32](toeplitz, toeplitz, 0), 0
	case featureHashInput:
		if to := c.buffer(hashCtrlLen); to != 0 {
			m.write(to, slices.Repeat([]byte{0x3f, 0, 0, 0}, len(m.selected)))
			for i, fields := range m.selected {
				m.write(to+64+4*uint64(i), pack(uint32(fields)))
			}
		}
		return pack[uint16](6, 0), 0
	case featureTable:
		for i := 0; i < len(m.table) && c.buffer(4<<tableLog) != 0; i++ {
			m.write(c.address(8)+4*uint64(i), pack(uint32(m.table[i])))
		}
		return pack[uint16](tableLog, tableLog, tableLog), 0
	}
	return nil, statusIllegal
}

func (m *Model) setFeature(c command) (legal bool) {
	switch value := le.Uint32(c[20:]); c[17] {
	case featureHost:
		info := m.read(c.address(20), 196)
		m.note("set host: system %d, specification %#x, features %#x", le.Uint32(info), le.Uint16(info[184:]), le.Uint32(info[192:]))
		m.rxOffset = info[192]&2 != 0
		return info[172] >= 2 // the driver's major version
	case featureMTU:
		m.note("set MTU %d", value)
		m.mtu, m.largestMTU = int(value), max(m.largestMTU, int(value))
		return value >= 128 && value <= maxMTU
	case featureEvents:
		m.groups = le.Uint32(c[24:])
		m.note("set events %#x", m.groups)
		return m.groups&^m.eventGroups() == 0
	case featureLLQ:
		m.note("set LLQ: header %d, size %d, descriptors %d, stride %d, acceleration %d", c.word(30), c.word(34), c.word(38), c.word(42), c.word(48))
		if m.entryLen = map[int]int{1: 128, 4: 256}[c.word(34)]; !m.config.NoAcceleration {
			m.accelerate = uint16(c.word(48))
		}
		return m.entryLen != 0 && c.word(30) == 1 && c.word(38) == 2 && c.word(42) == 2
	case featureHashFunction:
		m.note("set hash function %d", le.Uint32(c[24:]))
		key := m.read(c.buffer(8+keyLen), 8+keyLen)
		m.key = reversed(key[8:]) // as DPDK's ena_reorder_rss_hash_key has it
		m.rehash()
		return le.Uint32(c[24:]) == toeplitz && le.Uint32(key) == keyLen/4
	case featureHashInput:
		control := command(m.read(c.buffer(hashCtrlLen), hashCtrlLen))
		for i := range m.selected {
			m.selected[i] = uint16(control.word(64 + 4*i))
		}
		m.note("set hash input: sort %d, fields %x", c.word(22), m.selected[:8])
		m.rehash()
		return true
	case featureTable:
		m.note("set table of 2^%d", c.word(24))
		entries := command(m.read(c.buffer(4<<tableLog), 4<<tableLog))
		m.table, legal = make([]uint16, 1<<tableLog), c.word(24) == tableLog && le.Uint32(c[28:]) == 1<<32-1
		for i := range m.table {
			index := entries.word(4 * i)
			m.table[i] = uint16(index % maxQueues)
			legal = legal && index < maxQueues && m.sqs[index] != nil && m.sqs[index].direction == directionRx
		}
	}
	return legal
}

func reversed(key []byte) []byte {
	key = slices.Clone(key)
	slices.Reverse(key)
	return key
}

// rehash follows enum ena_admin_flow_hash_proto. Sorting the input is not modelled.
func (m *Model) rehash() {
	var fields packet.HashFields
	for i, kind := range []packet.HashFields{packet.HashTCPv4, packet.HashUDPv4, packet.HashTCPv6, packet.HashUDPv6, packet.HashIPv4, packet.HashIPv6} {
		if i < 4 && m.selected[i] == hashPorts || i >= 4 && m.selected[i]&hashAddresses != 0 {
			fields |= kind
		}
	}
	m.hasher, _ = packet.NewHasher(m.key, fields) // nil if there are no fields
}
