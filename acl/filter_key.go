package acl

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/packet"
)

// The offsets in a Filter's keys, and their lengths.
const (
	protocolAt, hasPortsAt, portsAt, addressesAt = 0, 1, 2, 6

	ipv4KeyLen, ipv6KeyLen = addressesAt + 2*4, addressesAt + 2*16
)

// keyOf writes a frame's key to key4 or key6 and returns its length, or 0 if it has none.
func keyOf(frame, key4, key6 []byte) int {
	var key, transport []byte
	var protocol packet.Protocol
	var laterFragment bool
	switch kind, network := packet.Ethernet(frame).Network(); {
	case kind == packet.EtherTypeIPv4 && packet.IPv4(network).Valid():
		ip := packet.IPv4(network)
		if protocol, transport = ip.Protocol(), ip.Payload(); protocol == packet.ProtocolAH {
			protocol, transport = ip.Transport()
		}
		key, laterFragment = key4[:ipv4KeyLen], ip.FragmentOffset() != 0
		*(*[8]byte)(key[addressesAt:]) = [8]byte(ip[12:])
	case kind == packet.EtherTypeIPv6 && packet.IPv6(network).Valid():
		ip := packet.IPv6(network)
		protocol, transport = ip.Transport()
		key, laterFragment = key6[:ipv6KeyLen], transport == nil && isLaterFragment(ip)
		*(*[32]byte)(key[addressesAt:]) = [32]byte(ip[8:])
	default:
		return 0
	}
	key[protocolAt], key[hasPortsAt] = byte(protocol), 0
	switch {
	case laterFragment:
	case transport == nil, hasPorts(protocol) && len(transport) < 4:
		return 0
	case hasPorts(protocol):
		key[hasPortsAt] = 1
		*(*[4]byte)(key[portsAt:]) = [4]byte(transport)
	}
	return len(key)
}

func hasPorts(p packet.Protocol) bool {
	return p == packet.ProtocolTCP || p == packet.ProtocolUDP || p == packet.ProtocolSCTP
}

// IPv6 extension headers (RFC 8200).
const hopByHop, routing, fragment, destinationOptions packet.Protocol = 0, 43, 44, 60

func isExtension(p packet.Protocol) bool {
	return p == hopByHop || p == routing || p == fragment || p == destinationOptions || p == packet.ProtocolAH
}

// isLaterFragment tells a fragment after the first from a packet that is cut short.
func isLaterFragment(ip packet.IPv6) bool {
	for next, rest := ip.NextHeader(), ip.Payload(); isExtension(next) && len(rest) >= 8; {
		n := 8
		switch next {
		case fragment:
			if binary.BigEndian.Uint16(rest[2:])>>3 != 0 {
				return true
			}
		case packet.ProtocolAH:
			n += 4 * int(rest[1])
		default:
			n += 8 * int(rest[1])
		}
		next, rest = packet.Protocol(rest[0]), rest[min(n, len(rest)):]
	}
	return false
}
