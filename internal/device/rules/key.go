package rules

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
)

// A key holds the fields of a frame at fixed places: the outer headers' and then the
// inner ones'. Its flags say which headers are there, and the other bytes may be stale.
const (
	dstMACAt    = 0
	srcMACAt    = 6
	vlanAt      = 12
	etherTypeAt = 14
	flagsAt     = 16
	tosAt       = 17
	ttlAt       = 18
	protocolAt  = 19
	portsAt     = 20 // or ICMP's type and code
	srcAt       = 24
	dstAt       = 40
	tcpFlagsAt  = 56
	vniAt       = 57

	headersLen = 64
	keyLen     = 2 * headersLen
)

const (
	tagBits     = 3 // a flow.Tag
	hasEthernet = 1 << iota << 1
	hasIP
	isFragment
	hasTransport
	hasVXLAN
)

const (
	tcpLen       = 20
	udpLen       = 8 // and ICMP's
	vxlanLen     = 8
	extensionLen = 8 // the unit of an IPv6 extension header's length

	// deepest is how far into a frame a rule can look.
	deepest = 2*(packet.EthernetLen+flow.MaxTags*packet.VLANLen+packet.IPv6Len+flow.MaxExtensions*256*extensionLen) + udpLen + vxlanLen + tcpLen
)

type headers [headersLen]byte

// fillKey reports whether the frame held all the headers that it announced.
func fillKey(key *[keyLen]byte, frame []byte, tunnels bool) (whole bool) {
	outer, inner := (*headers)(key[:]), (*headers)(key[headersLen:])
	payload, whole := outer.read(frame)
	if !tunnels || outer[flagsAt]&hasTransport == 0 || packet.Protocol(outer[protocolAt]) != packet.ProtocolUDP ||
		binary.BigEndian.Uint16(outer[portsAt+2:]) != flow.VXLANPort {
		return whole
	}
	if len(payload) < vxlanLen {
		return false
	}
	outer[flagsAt] |= hasVXLAN
	copy(outer[vniAt:], payload[4:7])
	_, whole = inner.read(payload[vxlanLen:])
	return whole
}

// read also returns what follows a UDP header.
func (h *headers) read(frame []byte) (payload []byte, whole bool) {
	if len(frame) < packet.EthernetLen {
		h[flagsAt] = 0
		return nil, false
	}
	*(*[12]byte)(h[dstMACAt:]) = [12]byte(frame)
	h[flagsAt] = hasEthernet | byte(flow.TagNone)
	etherType, rest := packet.EtherType(binary.BigEndian.Uint16(frame[12:])), frame[packet.EthernetLen:]
	for i := 0; i < flow.MaxTags && (etherType == packet.EtherTypeVLAN || etherType == packet.EtherTypeQinQ) && len(rest) >= packet.VLANLen; i++ {
		if i == 0 {
			h[flagsAt], h[vlanAt], h[vlanAt+1] = hasEthernet|byte(flow.Tag8021Q), rest[0], rest[1]
			if etherType == packet.EtherTypeQinQ {
				h[flagsAt] = hasEthernet | byte(flow.Tag8021AD)
			}
		}
		etherType, rest = packet.EtherType(binary.BigEndian.Uint16(rest[2:])), rest[packet.VLANLen:]
	}
	binary.BigEndian.PutUint16(h[etherTypeAt:], uint16(etherType))
	switch etherType {
	case packet.EtherTypeIPv4:
		rest = h.readIPv4(rest)
	case packet.EtherTypeIPv6:
		rest, whole = h.readIPv6(rest)
		if !whole {
			return nil, false
		}
	default:
		return nil, len(rest) >= packet.VLANLen
	}
	if h[flagsAt]&isFragment != 0 {
		return nil, true
	}
	if len(rest) >= tcpLen {
		h[tcpFlagsAt] = rest[13]
	} else if len(rest) < udpLen || packet.Protocol(h[protocolAt]) == packet.ProtocolTCP {
		return nil, false
	}
	h[flagsAt] |= hasTransport
	*(*[4]byte)(h[portsAt:]) = [4]byte(rest)
	return rest[udpLen:], true
}

func (h *headers) readIPv4(ip []byte) (payload []byte) {
	const moreFragmentsAndOffset = 0x3fff
	if len(ip) < packet.IPv4Len || ip[0] < 0x45 || ip[0] > 0x4f || int(ip[0]&0xf)*4 > len(ip) {
		return nil
	}
	h[tosAt], h[ttlAt], h[protocolAt] = ip[1], ip[8], ip[9]
	*(*[4]byte)(h[srcAt:]), *(*[4]byte)(h[dstAt:]) = [4]byte(ip[12:]), [4]byte(ip[16:])
	if h[flagsAt] |= hasIP; binary.BigEndian.Uint16(ip[6:])&moreFragmentsAndOffset != 0 {
		h[flagsAt] |= isFragment
	}
	return ip[ip[0]&0xf*4:]
}

func (h *headers) readIPv6(ip []byte) (payload []byte, whole bool) {
	const hopByHop, routing, fragment, destination = 0, 43, 44, 60
	if len(ip) < packet.IPv6Len || ip[0]>>4 != 6 {
		return nil, false
	}
	h[flagsAt] |= hasIP
	h[tosAt], h[ttlAt], h[protocolAt] = ip[0]<<4|ip[1]>>4, ip[7], ip[6]
	*(*[32]byte)(h[srcAt:]) = [32]byte(ip[8:])
	payload = ip[packet.IPv6Len:]
	for range flow.MaxExtensions {
		switch next := h[protocolAt]; {
		case next != hopByHop && next != routing && next != fragment && next != destination:
			return payload, true
		case len(payload) < extensionLen:
			return nil, false
		case next == fragment:
			h[protocolAt] = payload[0]
			h[flagsAt] |= isFragment
			return nil, true
		}
		length := (1 + int(payload[1])) * extensionLen
		if length > len(payload) {
			return nil, false
		}
		h[protocolAt], payload = payload[0], payload[length:]
	}
	return payload, true
}
