package table

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/gopmd/gopmd/packet"
)

// The parts of FlowKey.rest. The ports lie in its low half as they do on the wire.
const (
	flowProtocolShift          = 32
	flowIPv4            uint64 = 1 << 40
	flowPortsLen               = 4
	flowIPv4AddressesAt        = 12
	flowIPv6AddressesAt        = 8
	flowMappedPrefix    uint64 = 0xffff << 32 // of ::ffff:0:0/96
)

// FlowKey is the protocol, addresses and ports of one direction of an IPv4 or
// IPv6 flow. It holds no pointers, and can be compared with ==.
type FlowKey struct {
	// Whole words travel in registers, and leave no padding to hash around.
	source, destination flowAddr
	rest                uint64
}

// flowAddr is an IPv6 address, or an IPv4 one mapped into IPv6.
type flowAddr struct{ high, low uint64 }

// FlowKeyOf returns the key of an Ethernet frame, looking past VLAN tags, IPv6
// extension headers and authentication headers. The ports are zero unless it is
// TCP, UDP or SCTP. A tunnel's key is that of the outer packet.
// It reports false if the frame is not IP, is cut short before the end of its
// ports, or is a fragment after the first.
func FlowKeyOf(frame []byte) (FlowKey, bool) {
	var (
		source, destination flowAddr
		rest                uint64
		protocol            packet.Protocol
		transport           []byte
	)
	switch kind, network := packet.Ethernet(frame).Network(); kind {
	case packet.EtherTypeIPv4:
		ip := packet.IPv4(network)
		if !ip.Valid() || ip.FragmentOffset() != 0 {
			return FlowKey{}, false
		}
		both := binary.BigEndian.Uint64(ip[flowIPv4AddressesAt:])
		source.low, destination.low = flowMappedPrefix|both>>32, flowMappedPrefix|uint64(uint32(both))
		rest, protocol, transport = flowIPv4, ip.Protocol(), ip.Payload()
		if protocol == packet.ProtocolAH {
			if protocol, transport = ip.Transport(); transport == nil {
				return FlowKey{}, false
			}
		}
	case packet.EtherTypeIPv6:
		ip := packet.IPv6(network)
		if protocol, transport = ip.Transport(); transport == nil || !ip.Valid() {
			return FlowKey{}, false
		}
		source, destination = flowAddrOf(ip[flowIPv6AddressesAt:]), flowAddrOf(ip[flowIPv6AddressesAt+16:])
	default:
		return FlowKey{}, false
	}
	if protocol == packet.ProtocolTCP || protocol == packet.ProtocolUDP || protocol == packet.ProtocolSCTP {
		if len(transport) < flowPortsLen {
			return FlowKey{}, false
		}
		rest |= uint64(binary.BigEndian.Uint32(transport))
	}
	return FlowKey{source, destination, rest | uint64(protocol)<<flowProtocolShift}, true
}

// FlowKeyFrom returns the key that FlowKeyOf finds in such a packet. It is an
// IPv4 key if both addresses are IPv4; those mapped into IPv6 are not. Zones are dropped.
func FlowKeyFrom(protocol packet.Protocol, source, destination netip.AddrPort) FlowKey {
	from, to := source.Addr().As16(), destination.Addr().As16()
	rest := uint64(protocol)<<flowProtocolShift | uint64(source.Port())<<16 | uint64(destination.Port())
	if source.Addr().Is4() && destination.Addr().Is4() {
		rest |= flowIPv4
	}
	return FlowKey{flowAddrOf(from[:]), flowAddrOf(to[:]), rest}
}

// FlowKeyFromIPv4 is FlowKeyFrom for two IPv4 addresses and two ports, as they lie in a packet without options.
func FlowKeyFromIPv4(protocol packet.Protocol, wire *[12]byte) FlowKey {
	both := binary.BigEndian.Uint64(wire[:])
	rest := flowIPv4 | uint64(protocol)<<flowProtocolShift | uint64(binary.BigEndian.Uint32(wire[8:]))
	return FlowKey{flowAddr{low: flowMappedPrefix | both>>32}, flowAddr{low: flowMappedPrefix | uint64(uint32(both))}, rest}
}

// Protocol returns the transport protocol.
func (k FlowKey) Protocol() packet.Protocol { return packet.Protocol(k.rest >> flowProtocolShift) }

// Source returns the sender's address and port.
func (k FlowKey) Source() netip.AddrPort {
	return netip.AddrPortFrom(k.source.addr(k.rest&flowIPv4 != 0), uint16(k.rest>>16))
}

// Destination returns the receiver's address and port.
func (k FlowKey) Destination() netip.AddrPort {
	return netip.AddrPortFrom(k.destination.addr(k.rest&flowIPv4 != 0), uint16(k.rest))
}

// Reverse returns the key of the other direction.
func (k FlowKey) Reverse() FlowKey {
	ports := uint32(k.rest)
	return FlowKey{k.destination, k.source, k.rest>>32<<32 | uint64(ports<<16|ports>>16)}
}

// String returns a form such as "192.0.2.1:4000 > 192.0.2.2:80 protocol 6".
func (k FlowKey) String() string {
	return fmt.Sprintf("%v > %v protocol %d", k.Source(), k.Destination(), k.Protocol())
}

// MarshalText returns the same text as String, so that a key can be logged or be a key in JSON.
func (k FlowKey) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

func flowAddrOf(b []byte) flowAddr {
	return flowAddr{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}
}

func (a flowAddr) addr(isIPv4 bool) netip.Addr {
	if isIPv4 {
		var b [4]byte
		binary.BigEndian.PutUint32(b[:], uint32(a.low))
		return netip.AddrFrom4(b)
	}
	var b [16]byte
	binary.BigEndian.PutUint64(b[:], a.high)
	binary.BigEndian.PutUint64(b[8:], a.low)
	return netip.AddrFrom16(b)
}
