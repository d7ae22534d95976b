package flow

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/gopmd/gopmd/packet"
)

// This file defines what a rule means. It is written to be read, and is far slower
// than a port.

// Winner returns the index of the rule that acts on a frame, given a port's rules in
// the order in which they were added. It returns -1 if none matches.
func Winner(rules []Rule, frame []byte) int {
	winner := -1
	for i := range rules {
		if (winner < 0 || rules[i].Priority < rules[winner].Priority) && rules[i].Match.Matches(frame) {
			winner = i
		}
	}
	return winner
}

// Queue returns the receive queue to which the rule sends a frame, or false if it
// leaves the choice to the port, or is invalid.
func (r Rule) Queue(frame []byte) (int, bool) {
	r, err := r.Canonical()
	if err != nil || len(r.Queues) == 0 {
		return 0, false
	}
	var hash uint32
	if hasher, err := packet.NewHasher(r.HashKey, r.HashFields); err == nil { // else there is one queue
		hash, _ = hasher.Frame(frame)
	}
	return r.Queues[int(hash%MaxQueues)%len(r.Queues)], true
}

// Matches reports whether a frame, as it is on the wire, matches. An invalid Match
// matches nothing.
func (m Match) Matches(frame []byte) bool {
	const vxlanLen = 8
	m, err := m.Canonical()
	if err != nil {
		return false
	}
	payload, ok := m.Outer.matches(frame)
	if !ok || !m.VXLAN {
		return ok
	}
	if len(payload) < vxlanLen || !holds(m.VNI, binary.BigEndian.Uint32(payload[4:])>>8) {
		return false
	}
	_, ok = m.Inner.matches(payload[vxlanLen:])
	return ok
}

// matches also returns what follows the UDP header, if h compares its ports.
func (h *Headers) matches(frame []byte) (payload []byte, ok bool) {
	if *h == (Headers{}) {
		return nil, true
	}
	if len(frame) < packet.EthernetLen {
		return nil, false
	}
	tag, tci := TagNone, uint16(0)
	etherType, rest := packet.EtherType(binary.BigEndian.Uint16(frame[12:])), frame[packet.EthernetLen:]
	for i := 0; i < MaxTags && tagOf(etherType) != TagNone && len(rest) >= packet.VLANLen; i++ {
		if i == 0 {
			tag, tci = tagOf(etherType), binary.BigEndian.Uint16(rest)
		}
		etherType, rest = packet.EtherType(binary.BigEndian.Uint16(rest[2:])), rest[packet.VLANLen:]
	}
	ok = bytes.Equal(and(frame[:6], h.DstMAC.Mask[:]), h.DstMAC.Value[:]) &&
		bytes.Equal(and(frame[6:12], h.SrcMAC.Mask[:]), h.SrcMAC.Value[:]) &&
		(h.Tag == TagAny || h.Tag == tag) && holds(h.VLAN, tci) && holds(h.EtherType, etherType)
	if !ok || !h.UsesIP() {
		return nil, ok
	}
	read := readIPv6
	if etherType == packet.EtherTypeIPv4 {
		read = readIPv4
	}
	ip, ok := read(rest)
	ok = ok && holdsAddr(h.Src, ip.src) && holdsAddr(h.Dst, ip.dst) && holds(h.TOS, ip.tos) && holds(h.TTL, ip.ttl) &&
		holds(h.Protocol, ip.protocol) && (!h.Fragment.Used() || h.Fragment.Value == ip.fragment)
	if !ok || !h.UsesTransport() {
		return nil, ok
	}
	return h.matchesTransport(ip.payload)
}

func (h *Headers) matchesTransport(data []byte) (payload []byte, ok bool) {
	const tcpLen, otherLen = 20, 8 // TCP's options need not be there
	if len(data) < otherLen || h.Protocol.Value == packet.ProtocolTCP && (len(data) < tcpLen || !holds(h.TCPFlags, packet.TCPFlags(data[13]))) {
		return nil, false
	}
	return data[otherLen:], holds(h.ICMPType, data[0]) && holds(h.ICMPCode, data[1]) &&
		holds(h.SrcPort, binary.BigEndian.Uint16(data)) && holds(h.DstPort, binary.BigEndian.Uint16(data[2:]))
}

type ipHeader struct {
	src, dst, payload []byte
	tos, ttl          uint8
	protocol          packet.Protocol
	fragment          bool
}

func readIPv4(data []byte) (ipHeader, bool) {
	const moreFragmentsAndOffset = 0x3fff
	if len(data) < packet.IPv4Len {
		return ipHeader{}, false
	}
	length := int(data[0]&0xf) * 4
	if data[0]>>4 != 4 || length < packet.IPv4Len || length > len(data) {
		return ipHeader{}, false
	}
	return ipHeader{src: data[12:16], dst: data[16:20], payload: data[length:], tos: data[1], ttl: data[8],
		protocol: packet.Protocol(data[9]), fragment: binary.BigEndian.Uint16(data[6:])&moreFragmentsAndOffset != 0}, true
}

// readIPv6 stops at an extension header that is cut short or is one too many, which
// is then the protocol.
func readIPv6(data []byte) (ipHeader, bool) {
	if len(data) < packet.IPv6Len || data[0]>>4 != 6 {
		return ipHeader{}, false
	}
	ip := ipHeader{src: data[8:24], dst: data[24:40], payload: data[packet.IPv6Len:],
		tos: data[0]<<4 | data[1]>>4, ttl: data[7], protocol: packet.Protocol(data[6])}
	for i := 0; i < MaxExtensions && isExtension(ip.protocol) && !ip.fragment && len(ip.payload) >= 8; i++ {
		length := 8 + 8*int(ip.payload[1])
		if ip.protocol == fragmentHeader {
			length, ip.fragment = 8, true
		}
		if length > len(ip.payload) {
			break
		}
		ip.protocol, ip.payload = packet.Protocol(ip.payload[0]), ip.payload[length:]
	}
	return ip, true
}

// IPv6's extension headers (RFC 8200).
const (
	hopByHopHeader    = 0
	routingHeader     = 43
	fragmentHeader    = 44
	destinationHeader = 60
)

func isExtension(p packet.Protocol) bool {
	return p == hopByHopHeader || p == routingHeader || p == fragmentHeader || p == destinationHeader
}

func tagOf(t packet.EtherType) Tag {
	switch t {
	case packet.EtherTypeVLAN:
		return Tag8021Q
	case packet.EtherTypeQinQ:
		return Tag8021AD
	default:
		return TagNone
	}
}

func holds[T number](f Field[T], value T) bool { return (value^f.Value)&f.Mask == 0 }

func holdsAddr(f Field[netip.Addr], addr []byte) bool {
	return !f.Used() || bytes.Equal(and(addr, f.Mask.AsSlice()), f.Value.AsSlice())
}
