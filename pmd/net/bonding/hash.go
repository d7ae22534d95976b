package bonding

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// hasher tells flows apart, for one queue.
type hasher struct {
	policy Policy
	// recent lets the later fragments of a datagram, which have no ports, follow the first.
	recent  [256]struct{ datagram, flow uint32 }
	headers [256]byte // of a chained packet
}

// network is what an IP header says.
type network struct {
	addresses uint64
	protocol  packet.Protocol
	transport []byte
	id        uint32
	first     bool // fragment of several
	later     bool
}

func mix(hash, word uint64) uint64 {
	hash = (hash ^ word) * 0x9e3779b97f4a7c15
	return hash ^ hash>>32
}

func finish(hash uint64) uint32 { return uint32(mix(hash, 0) >> 32) }

func hasPorts(p packet.Protocol) bool {
	return p == packet.ProtocolTCP || p == packet.ProtocolUDP || p == packet.ProtocolSCTP
}

func (h *hasher) flow(b mbuf.Buf) uint32 {
	frame := b.Bytes()
	if len(frame) < len(h.headers) && b.Chained() {
		frame = h.headers[:b.CopyTo(h.headers[:], 0)]
	}
	le, be := binary.LittleEndian, binary.BigEndian
	// The usual packet: IPv4 with no tag, option or fragment.
	if h.policy == L34 && len(frame) >= 38 && be.Uint32(frame[12:])>>8 == 0x0800_45 && be.Uint16(frame[20:])&0x3fff == 0 && hasPorts(packet.Protocol(frame[23])) {
		return finish(mix(mix(0, be.Uint64(frame[26:])), uint64(le.Uint32(frame[34:]))))
	}
	link := mix(mix(0, le.Uint64(frame)), uint64(le.Uint32(frame[8:])))
	var ip network
	switch {
	case h.policy == L2 || !ip.parse(frame):
		return finish(link)
	case h.policy == L23:
		return finish(mix(link, ip.addresses))
	}
	var ports uint32
	if !ip.later && len(ip.transport) >= 4 && hasPorts(ip.protocol) {
		ports = le.Uint32(ip.transport)
	}
	flow := finish(mix(ip.addresses, uint64(ports)))
	if ip.first || ip.later {
		datagram := finish(mix(ip.addresses, uint64(ip.id)))
		if entry := &h.recent[uint8(datagram)]; ip.first {
			entry.datagram, entry.flow = datagram, flow
		} else if entry.datagram == datagram {
			return entry.flow
		}
	}
	return flow
}

func (n *network) parse(frame packet.Ethernet) bool {
	const ipv6Len, hopByHop, routing, fragment, destination = 40, 0, 43, 44, 60
	be := binary.BigEndian
	switch kind, ip := frame.Network(); {
	case kind == packet.EtherTypeIPv4 && len(ip) >= packet.IPv4Len:
		v4 := packet.IPv4(ip)
		n.addresses, n.protocol, n.transport = mix(0, be.Uint64(ip[12:])), v4.Protocol(), ip[min(v4.HeaderLen(), len(ip)):]
		n.id, n.later = uint32(v4.ID()), v4.FragmentOffset() != 0
		n.first = v4.MoreFragments() && !n.later
	case kind == packet.EtherTypeIPv6 && len(ip) >= ipv6Len:
		for at := 8; at < ipv6Len; at += 8 {
			n.addresses = mix(n.addresses, be.Uint64(ip[at:]))
		}
		for n.protocol, n.transport = packet.Protocol(ip[6]), ip[ipv6Len:]; len(n.transport) >= 8 && !n.later; {
			header, length := n.transport, 8
			switch n.protocol {
			case fragment:
				n.id, n.later = be.Uint32(header[4:]), be.Uint16(header[2:])>>3 != 0
				n.first = !n.later
			case hopByHop, routing, destination:
				length += 8 * int(header[1])
			default:
				return true
			}
			n.protocol, n.transport = packet.Protocol(header[0]), header[min(length, len(header)):]
		}
	default:
		return false
	}
	return true
}
