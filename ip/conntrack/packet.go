package conntrack

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/reassembly"
	"github.com/gopmd/gopmd/table"
)

// State is what a packet is to the table.
type State uint8

// The states.
const (
	// Untracked is anything but TCP, UDP, a ping or an ICMP error about those. So is a fragment, or a
	// packet whose transport header is not whole in its first segment.
	Untracked State = iota
	New             // it belongs to no connection
	Original        // it goes the way of the packet that opened its connection
	Reply
)

// Packet is what [Table.Track] found out about a packet.
type Packet[V any] struct {
	// Key has a ping's identifier as the port of the host that asks, and 0 as the other's.
	Key   table.FlowKey
	State State
	// Related says that it is an ICMP error. Its Key is then the reverse of the quoted packet's.
	Related bool
	// CanOpen says that it is none of an ICMP error, an answer to a ping and a TCP reset.
	CanOpen bool
	flags   packet.TCPFlags
	isPing  bool // or its answer
	// Transport is where its TCP, UDP or ICMP header starts.
	Transport int
	Value     V // that of its direction, in the states Original and Reply
}

// KeyOf returns a frame's key, and where its transport header starts. It reports false if the frame is
// [Untracked] or an ICMP error.
//
//go:noinline
func KeyOf(frame []byte) (key table.FlowKey, transport int, ok bool) {
	var p Packet[struct{}] // which would move to the heap if this were inlined in another package
	p.parse(frame)
	return p.Key, p.Transport, p.State == New && !p.Related
}

// ipHeader is what tracking reads of either version.
type ipHeader struct {
	source, destination netip.Addr
	protocol            packet.Protocol
	transport           []byte // nil in a fragment after the first
	at                  int
}

func (h *ipHeader) parse(ip []byte, isIPv4 bool) {
	if v4, v6 := packet.IPv4(ip), packet.IPv6(ip); isIPv4 && v4.Valid() && v4.FragmentOffset() == 0 {
		*h = ipHeader{v4.Source(), v4.Destination(), v4.Protocol(), v4.Payload(), v4.HeaderLen()}
	} else if !isIPv4 && v6.Valid() {
		h.source, h.destination = v6.Source(), v6.Destination()
		h.protocol, h.transport = v6.Transport()
		h.at = packet.IPv6Len + len(v6.Payload()) - len(h.transport)
	}
}

// key needs only the eight bytes that an ICMP error quotes.
func (h *ipHeader) key() (key table.FlowKey, isAnswer, ok bool) {
	if len(h.transport) < packet.UDPLen {
		return key, false, false
	}
	source, destination := binary.BigEndian.Uint16(h.transport), binary.BigEndian.Uint16(h.transport[2:])
	switch m, icmp4, icmp6 := packet.ICMP(h.transport), h.isICMP() && h.source.Is4(), h.isICMP() && h.source.Is6(); {
	case h.protocol == packet.ProtocolTCP, h.protocol == packet.ProtocolUDP:
	case icmp4 && m.Type() == packet.ICMPEchoRequest, icmp6 && m.Type() == packet.ICMPv6EchoRequest:
		source, destination = m.ID(), 0
	case icmp4 && m.Type() == packet.ICMPEchoReply, icmp6 && m.Type() == packet.ICMPv6EchoReply:
		source, destination, isAnswer = 0, m.ID(), true
	default:
		return key, false, false
	}
	return table.FlowKeyFrom(h.protocol, netip.AddrPortFrom(h.source, source), netip.AddrPortFrom(h.destination, destination)), isAnswer, true
}

func (h *ipHeader) isICMP() bool {
	return h.protocol == packet.ProtocolICMP && h.source.Is4() || h.protocol == packet.ProtocolICMPv6 && h.source.Is6()
}

func (h *ipHeader) isError() bool {
	const unreachable, timeExceeded, parameterProblem, lastError6 = 3, 11, 12, 4
	kind := packet.ICMP(h.transport).Type()
	if !h.isICMP() || len(h.transport) < packet.ICMPLen {
		return false
	}
	return h.source.Is6() && kind >= 1 && kind <= lastError6 || h.source.Is4() && (kind == unreachable || kind == timeExceeded || kind == parameterProblem)
}

// parse leaves the packet Untracked or New.
func (p *Packet[V]) parse(frame packet.Ethernet) {
	*p = Packet[V]{}
	if p.parsePlain(frame) {
		return
	}
	kind, ip := frame.Network()
	if kind != packet.EtherTypeIPv4 && kind != packet.EtherTypeIPv6 || reassembly.IsFragment(frame) {
		return
	}
	var h, quoted ipHeader
	h.parse(ip, kind == packet.EtherTypeIPv4)
	key, isAnswer, ok := h.key()
	switch tcp := packet.TCP(h.transport); {
	case h.protocol == packet.ProtocolTCP:
		ok, p.flags = len(tcp) >= packet.TCPLen, tcp.Flags()
	case h.isError():
		quoted.parse(h.transport[packet.ICMPLen:], kind == packet.EtherTypeIPv4)
		key, _, ok = quoted.key()
		key, ok, p.Related = key.Reverse(), ok && quoted.source == h.destination, true
	}
	if ok {
		p.Key, p.State, p.Transport = key, New, len(frame)-len(ip)+h.at
		p.CanOpen, p.isPing = !p.Related && !isAnswer && p.flags&packet.TCPRst == 0, !p.Related && h.isICMP()
	}
}

// parsePlain is parse for untagged TCP or UDP in whole IPv4 without options.
func (p *Packet[V]) parsePlain(frame []byte) bool {
	const ipAt, transportAt = packet.EthernetLen, packet.EthernetLen + packet.IPv4Len
	be := binary.BigEndian
	if len(frame) < transportAt+packet.UDPLen || be.Uint32(frame[12:])>>8 != 0x0800_45 || be.Uint16(frame[ipAt+6:])&0x3fff != 0 {
		return false
	}
	switch protocol, length := packet.Protocol(frame[ipAt+9]), min(int(be.Uint16(frame[ipAt+2:]))+ipAt, len(frame)); {
	case protocol == packet.ProtocolTCP && length >= transportAt+packet.TCPLen:
		p.flags = packet.TCPFlags(frame[transportAt+13])
	case protocol != packet.ProtocolUDP || length < transportAt+packet.UDPLen:
		return false
	}
	p.Key = table.FlowKeyFromIPv4(packet.Protocol(frame[ipAt+9]), (*[12]byte)(frame[ipAt+12:]))
	p.State, p.Transport, p.CanOpen = New, transportAt, p.flags&packet.TCPRst == 0
	return true
}
