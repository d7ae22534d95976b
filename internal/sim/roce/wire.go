package roce

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/gopmd/gopmd/packet"
)

// Port is RoCEv2's UDP destination port.
const Port = 4791

const (
	bthLen  = 12
	icrcLen = 4
	udpAt   = packet.IPv4Len
	bthAt   = udpAt + packet.UDPLen

	defaultPartition = 0xffff
)

// opcode is that of the base transport header.
type opcode uint8

// A message's packets have the opcode of its first plus one of the positions below.
const (
	opSendFirst    opcode = 0x00
	opWriteFirst   opcode = 0x06
	opRead         opcode = 0x0c
	opReadFirst    opcode = 0x0d
	opReadMiddle   opcode = 0x0e
	opReadLast     opcode = 0x0f
	opReadOnly     opcode = 0x10
	opAck          opcode = 0x11
	opAtomicAck    opcode = 0x12
	opCompareSwap  opcode = 0x13
	opFetchAdd     opcode = 0x14
	opDatagram     opcode = 0x64
	opDatagramWith opcode = 0x65 // an immediate

	// No encoding of the masked atomics is public. These two, from the range
	// left to manufacturers, mean something only between our models.
	opMaskedCompareSwap opcode = 0xf3
	opMaskedFetchAdd    opcode = 0xf4
)

const (
	first = iota
	middle
	last
	lastWithImmediate
	only
	onlyWithImmediate
)

// parts are the headers that may follow the base one, in wire order.
type parts uint8

const (
	hasDatagram parts = 1 << iota
	hasRemote
	hasAtomic
	hasMasks
	hasAck
	hasOriginal
	hasImmediate
)

var partsOf = map[opcode]parts{
	opSendFirst + first: 0, opSendFirst + middle: 0, opSendFirst + last: 0, opSendFirst + only: 0,
	opSendFirst + lastWithImmediate: hasImmediate, opSendFirst + onlyWithImmediate: hasImmediate,
	opWriteFirst + first: hasRemote, opWriteFirst + middle: 0, opWriteFirst + last: 0, opWriteFirst + only: hasRemote,
	opWriteFirst + lastWithImmediate: hasImmediate, opWriteFirst + onlyWithImmediate: hasRemote | hasImmediate,
	opRead: hasRemote, opReadFirst: hasAck, opReadMiddle: 0, opReadLast: hasAck, opReadOnly: hasAck,
	opAck: hasAck, opAtomicAck: hasAck | hasOriginal,
	opCompareSwap: hasAtomic, opFetchAdd: hasAtomic,
	opMaskedCompareSwap: hasAtomic | hasMasks, opMaskedFetchAdd: hasAtomic | hasMasks,
	opDatagram: hasDatagram, opDatagramWith: hasDatagram | hasImmediate,
}

// Syndromes of the acknowledgement header.
const (
	syndromeAck      = 0x1f // with no credit limit
	syndromeRNR      = 0x20 // plus a timer code
	syndromeSequence = 0x60
	syndromeInvalid  = 0x61
	syndromeAccess   = 0x62
	syndromeFailed   = 0x63
)

// psn is a packet sequence number, of 24 bits.
type psn uint32

const mask24 = 1<<24 - 1

func (p psn) plus(n int) psn { return (p + psn(n)) & mask24 }

// minus is negative if p comes before q.
func (p psn) minus(q psn) int { return int(int32((p-q)<<8) >> 8) }

// pdu is the transport's part of a packet.
type pdu struct {
	opcode     opcode
	solicited  bool
	wantsAck   bool
	qp         uint32 // the destination
	psn        psn
	qkey, from uint32
	remote     Span
	operands   Operands
	syndrome   uint8
	msn        uint32
	original   uint64
	immediate  uint32
	payload    []byte
}

// cursor reads or writes big-endian fields, so that one walk serves both ways.
type cursor struct {
	data    []byte
	writing bool
	short   bool
}

func field[T uint8 | uint32 | uint64 | psn](c *cursor, size int, value *T) {
	var wide [8]byte
	if c.writing {
		binary.BigEndian.PutUint64(wide[:], uint64(*value))
		c.data = append(c.data, wide[8-size:]...)
	} else if c.short = c.short || len(c.data) < size; !c.short {
		c.data = c.data[copy(wide[8-size:], c.data):]
		*value = T(binary.BigEndian.Uint64(wide[:]))
	}
}

// walk covers the headers after the base one.
func (p *pdu) walk(c *cursor) {
	has := partsOf[p.opcode]
	if has&hasDatagram != 0 {
		field(c, 4, &p.qkey)
		field(c, 1, new(uint8))
		field(c, 3, &p.from)
	}
	if has&(hasRemote|hasAtomic) != 0 {
		field(c, 8, &p.remote.Addr)
		field(c, 4, &p.remote.Key)
	}
	if has&hasRemote != 0 {
		field(c, 4, &p.remote.Len)
	}
	if has&hasAtomic != 0 {
		field(c, 8, &p.operands.Value)
		field(c, 8, &p.operands.Compare)
	}
	if has&hasMasks != 0 {
		field(c, 8, &p.operands.ValueMask)
		field(c, 8, &p.operands.CompareMask)
	}
	if has&hasAck != 0 {
		field(c, 1, &p.syndrome)
		field(c, 3, &p.msn)
	}
	if has&hasOriginal != 0 {
		field(c, 8, &p.original)
	}
	if has&hasImmediate != 0 {
		field(c, 4, &p.immediate)
	}
}

func flag(set bool) byte {
	if set {
		return 0x80
	}
	return 0
}

// frame builds a whole Ethernet frame.
func (p *pdu) frame(from, to Address, sourcePort uint16) []byte {
	pad := -len(p.payload) & 3
	c := cursor{data: make([]byte, packet.EthernetLen+bthAt, 128+len(p.payload)), writing: true}
	c.data = append(c.data, byte(p.opcode), flag(p.solicited)|byte(pad<<4), defaultPartition>>8, defaultPartition&0xff, 0)
	field(&c, 3, &p.qp)
	c.data = append(c.data, flag(p.wantsAck))
	field(&c, 3, &p.psn)
	p.walk(&c)
	frame := append(append(c.data, p.payload...), make([]byte, pad+icrcLen)...)

	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to.MAC, Source: from.MAC, Type: packet.EtherTypeIPv4})
	udp := packet.IPv4(ip).Encode(packet.IPv4Fields{Source: from.IP, Destination: to.IP, Protocol: packet.ProtocolUDP, TTL: 64, DontFragment: true})
	packet.UDP(udp).Encode(packet.UDPFields{SourcePort: sourcePort, DestinationPort: Port})
	end := len(ip) - icrcLen
	binary.LittleEndian.PutUint32(ip[end:], icrc(ip[:end]))
	return frame
}

// parse reads an IPv4 packet without options, exactly as long as its header says.
func parse(ip []byte) (p pdu, ok bool) {
	end := len(ip) - icrcLen
	if end < bthAt+bthLen || binary.LittleEndian.Uint32(ip[end:]) != icrc(ip[:end]) {
		return p, false
	}
	bth := ip[bthAt:]
	p = pdu{
		opcode: opcode(bth[0]), solicited: bth[1]&0x80 != 0, wantsAck: bth[8]&0x80 != 0,
		qp: binary.BigEndian.Uint32(bth[4:]) & mask24, psn: psn(binary.BigEndian.Uint32(bth[8:]) & mask24),
	}
	version, pad, partition := bth[1]&0xf, int(bth[1]>>4&3), binary.BigEndian.Uint16(bth[2:])
	c := cursor{data: ip[bthAt+bthLen : end]}
	if p.walk(&c); c.short || len(c.data) < pad || version != 0 || partition|0x8000 != defaultPartition {
		return p, false
	}
	p.payload = c.data[:len(c.data)-pad]
	return p, true
}

// icrc is the invariant CRC: that of the packet with ones in place of a link
// header and of the fields that routers may change.
func icrc(ip []byte) uint32 {
	const linkLen = 8
	var front [linkLen + bthAt + bthLen]byte
	copy(front[linkLen:], ip)
	binary.BigEndian.PutUint64(front[:], 1<<64-1)
	// Type of service, time to live, both checksums, and congestion marks.
	for _, at := range []int{1, 8, 10, 11, udpAt + 6, udpAt + 7, bthAt + 4} {
		front[linkLen+at] = 0xff
	}
	return crc32.Update(crc32.ChecksumIEEE(front[:]), crc32.IEEETable, ip[bthAt+bthLen:])
}
