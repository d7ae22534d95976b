package reassembly

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	hopByHop, routing, fragmentHeader, destinationOptions = 0, 43, 44, 60

	unit      = 8 // of offsets and extension headers
	maxLength = 65535
	notECT    = 0 // the ECN field's values
	congested = 3
)

// key tells datagrams apart. It has no pointer and no padding.
type key struct {
	source, destination [16]byte
	id                  uint32
	port, vlan          uint16
	version, protocol   uint16
}

// fragment is what a fragment's headers say. Positions are in the frame.
type fragment struct {
	key
	network, data  int
	nextHeader     int // IPv6: the byte that names the fragment header
	offset, length int
	more           bool
	ecn            uint8
}

// IsFragment reports whether a frame, with any VLAN tags, is a fragment of an IPv4 or IPv6 datagram.
func IsFragment(frame []byte) bool {
	var f fragment
	return f.parse(frame)
}

// parse reports whether frame is a fragment. Its lengths are yet to be checked.
func (f *fragment) parse(frame packet.Ethernet) bool {
	kind, ip := frame.Network()
	if f.network = len(frame) - len(ip); f.network >= packet.EthernetLen+packet.VLANLen {
		f.vlan = binary.BigEndian.Uint16(frame[packet.EthernetLen:]) & 0xfff
	}
	switch v4, v6 := packet.IPv4(ip), packet.IPv6(ip); {
	case kind == packet.EtherTypeIPv4 && v4.IsFragment() && v4.Valid():
		copy(f.source[:], ip[12:16])
		copy(f.destination[:], ip[16:20])
		f.version, f.protocol, f.id, f.ecn = 4, uint16(v4.Protocol()), uint32(v4.ID()), v4.TOS()&congested
		f.data, f.offset, f.more = f.network+v4.HeaderLen(), v4.FragmentOffset(), v4.MoreFragments()
		f.length = int(binary.BigEndian.Uint16(ip[2:])) - v4.HeaderLen()
		return true
	case kind == packet.EtherTypeIPv6 && v6.Valid():
		return f.parseIPv6(v6)
	}
	return false
}

func (f *fragment) parseIPv6(ip packet.IPv6) bool {
	for names, at := 6, packet.IPv6Len; at+unit <= len(ip); names, at = at, at+unit*(1+int(ip[at+1])) {
		switch ip[names] {
		case hopByHop, routing, destinationOptions:
		case fragmentHeader:
			word := binary.BigEndian.Uint16(ip[at+2:])
			f.source, f.destination = [16]byte(ip[8:]), [16]byte(ip[24:])
			f.version, f.id, f.ecn = 6, binary.BigEndian.Uint32(ip[at+4:]), ip.TrafficClass()&congested
			f.nextHeader, f.data, f.offset, f.more = f.network+names, f.network+at+unit, int(word&^7), word&1 != 0
			f.length = packet.IPv6Len + int(binary.BigEndian.Uint16(ip[4:])) - at - unit
			return true
		default:
			return false
		}
	}
	return false
}

// sound reports whether b holds the fragment whole, and a datagram could have it.
func (f *fragment) sound(b mbuf.Buf) bool {
	return f.length > 0 && f.data+f.length <= b.Len() && f.offset+f.length <= maxLength && (!f.more || f.length%unit == 0) && b.SegmentSize() == 0
}

// makeWhole turns a first fragment, to which the other data is chained, into the datagram.
// It reports false if that would be too long, or a fragment in its turn.
func (f *fragment) makeWhole(b mbuf.Buf, ecn uint8) bool {
	frame := b.Bytes()
	if length := b.Len() - f.network; f.version == 4 {
		ip := packet.IPv4(frame[f.network:])
		ip[6], ip[7] = 0, 0 // it may have to be cut again, whatever its flags said
		ip.SetTotalLen(uint16(length))
		ip.SetTOS(ip.TOS()&^congested | ecn)
		ip.FillChecksum()
		return length <= maxLength
	}
	frame[f.nextHeader] = frame[f.data-unit]
	copy(frame[unit:], frame[:f.data-unit])
	b.TrimFront(unit)
	ip, length := packet.IPv6(b.Bytes()[f.network:]), b.Len()-f.network-packet.IPv6Len
	ip.SetPayloadLen(uint16(length))
	ip.SetTrafficClass(ip.TrafficClass()&^congested | ecn)
	return length <= maxLength && !IsFragment(b.Bytes())
}
