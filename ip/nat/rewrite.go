package nat

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

var be = binary.BigEndian

// translation is what the packets of one direction get: two addresses and two ports, as on the wire.
type translation [12]byte

func translationTo(source, destination netip.AddrPort) (t translation) {
	*(*[4]byte)(t[:]), *(*[4]byte)(t[4:]) = source.Addr().As4(), destination.Addr().As4()
	be.PutUint32(t[8:], uint32(source.Port())<<16|uint32(destination.Port()))
	return t
}

func (t translation) source() netip.AddrPort {
	return endpoint{[4]byte(t[:]), be.Uint16(t[8:])}.addrPort()
}

func (t translation) destination() netip.AddrPort {
	return endpoint{[4]byte(t[4:]), be.Uint16(t[10:])}.addrPort()
}

// apply rewrites TCP, UDP or a ping.
func (t *translation) apply(b mbuf.Buf, transport int) {
	start, _, unfinished := b.UnfinishedChecksum()
	frame := b.Bytes()
	t.rewrite(frame[packet.EthernetLen:], frame[transport:], unfinished && start == transport)
}

// rewrite needs eight bytes of the transport header, and mends its checksum if that is there. An
// unfinished one covers only the addresses, and is not complemented.
func (t *translation) rewrite(ip, transport []byte, unfinished bool) {
	ip = ip[:packet.IPv4Len]
	addresses := replace(ip[12:], t[:]) + replace(ip[16:], t[4:])
	adjust(ip[10:], addresses)
	field, protocol := 6, packet.Protocol(ip[9])
	if protocol == packet.ProtocolICMP {
		var header [4]byte // the identifier is one port, and the other is 0
		be.PutUint32(header[:], uint32(be.Uint16(t[8:])|be.Uint16(t[10:]))<<16|uint32(be.Uint16(transport[6:])))
		if change := replace(transport[4:], header[:]); !unfinished {
			adjust(transport[2:], change)
		}
		return
	}
	if protocol == packet.ProtocolTCP {
		field = 16
	}
	switch ports := replace(transport, t[8:]); {
	case len(transport) < field+2:
	case unfinished:
		be.PutUint16(transport[field:], fold(uint64(be.Uint16(transport[field:]))+addresses))
	case protocol == packet.ProtocolTCP:
		adjust(transport[field:], addresses+ports)
	case be.Uint16(transport[field:]) != 0: // which says that UDP has none
		if adjust(transport[field:], addresses+ports); be.Uint16(transport[field:]) == 0 {
			be.PutUint16(transport[field:], 0xffff)
		}
	}
}

// identifiers number the packets that a router may yet fragment. Once inside hosts share an
// address, their own numbers would have a receiver join fragments of different datagrams (RFC 7857,
// section 10). Each worker counts by itself, in steps that keep it clear of the others.
type identifiers struct {
	next [1024]uint16 // by destination
	step uint16
}

// neverFragmented is the length that every path is taken to carry.
const neverFragmented = 552

func (ids *identifiers) init(worker, workers int) {
	ids.step = 1 << bits.Len(uint(workers-1))
	for i := range ids.next {
		ids.next[i] = uint16(rand.Uint32())*ids.step + uint16(worker)
	}
}

func (ids *identifiers) renumber(ip packet.IPv4) {
	if !ip.DontFragment() {
		next := &ids.next[be.Uint32(ip[16:])*0x9e3779b1>>22]
		*next += ids.step
		adjust(ip[10:], uint64(^be.Uint16(ip[4:]))+uint64(*next))
		be.PutUint16(ip[4:], *next)
	}
}

// replace copies four bytes, and returns what that adds to a one's complement sum (RFC 1624).
func replace(field, with []byte) uint64 {
	before, after := be.Uint32(field), be.Uint32(with)
	be.PutUint32(field, after)
	return uint64(^before) + uint64(after)
}

func adjust(checksum []byte, change uint64) {
	be.PutUint16(checksum, ^fold(uint64(^be.Uint16(checksum))+change))
}

func fold(sum uint64) uint16 {
	sum = sum>>16 + sum&0xffff
	sum = sum>>16 + sum&0xffff
	return uint16(sum>>16 + sum&0xffff)
}

// applyToError rewrites an ICMP error and the packet that it quotes, which went the other way. It
// reports false if a checksum is wrong (RFC 5508, REQ-3), or the error does not fit one buffer.
func (t translation) applyToError(b mbuf.Buf, transport int, fromInside bool) bool {
	if b.Chained() || !packet.FinishChecksum(b) {
		return false
	}
	ip, message := packet.IPv4(b.Bytes()[packet.EthernetLen:]), packet.ICMP(b.Bytes()[transport:])
	quoted := packet.IPv4(message.Payload())
	if packet.Checksum(message) != 0 || !quoted.ChecksumValid() {
		return false
	}
	back := translationTo(t.destination(), t.source())
	back.rewrite(quoted, quoted.Payload(), false)
	if ip.SetDestination(t.destination().Addr()); fromInside {
		ip.SetSource(t.source().Addr())
	}
	ip.FillChecksum()
	message.FillChecksum(ip.Source(), ip.Destination())
	return true
}
