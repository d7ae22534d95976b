package selftest

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// The addresses are those set aside for benchmarks (RFC 2544 and RFC 5180).
var (
	source4, destination4 = netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")
	source6, destination6 = netip.MustParseAddr("2001:2::1"), netip.MustParseAddr("2001:2::2")

	errNoBuffers = errors.New("the pool has run out, so the driver is keeping buffers")
)

// probe describes a packet to send.
type probe struct {
	number    int // decides the payload, and is the IPv4 id
	size      int // from the Ethernet header on, without a tag
	ipv6, tcp bool
	flow      uint16 // added to the source port
	pieces    int    // the size of its segments; 0 fills each

	checksum bool // left to the sender
	vlan     uint16
	mss      int
	tunnel   tunnel // whose headers the size leaves out

	dropped bool // by a rule of the receiver's
}

// tunnel is VXLAN on a port or, without one, GRE. The zero value is none.
type tunnel struct {
	name string
	port uint16
}

// wrap puts a frame in the tunnel, over IPv4 with that id.
func (t tunnel) wrap(inner []byte, id int) []byte {
	if t == (tunnel{}) {
		return inner
	}
	protocol, header := packet.ProtocolGRE, []byte{0, 0, 0x65, 0x58}
	if t.port != 0 {
		protocol, header = packet.ProtocolUDP, append(make([]byte, packet.UDPLen), 8, 0, 0, 0, 0, 0, 1, 0)
	}
	frame, link := slices.Concat(make([]byte, packet.EthernetLen+packet.IPv4Len), header, inner), packet.Ethernet(inner)
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: link.Destination(), Source: link.Source(), Type: packet.EtherTypeIPv4})
	rest := packet.IPv4(ip).Encode(packet.IPv4Fields{Source: source4, Destination: destination4, Protocol: protocol, TTL: 1, ID: uint16(id)})
	if t.port != 0 {
		packet.UDP(rest).Encode(packet.UDPFields{SourcePort: 49152, DestinationPort: t.port})
	}
	return frame
}

func (p probe) addresses() (source, destination netip.Addr) {
	if p.ipv6 {
		return source6, destination6
	}
	return source4, destination4
}

// layout returns where the transport header, its checksum and the payload start.
func (p probe) layout() (protocol packet.Protocol, transport, checksum, payload int) {
	transport = packet.EthernetLen + packet.IPv4Len
	if p.ipv6 {
		transport = packet.EthernetLen + packet.IPv6Len
	}
	if p.tcp {
		return packet.ProtocolTCP, transport, transport + 16, transport + packet.TCPLen
	}
	return packet.ProtocolUDP, transport, transport + 6, transport + packet.UDPLen
}

// frame returns a finished frame: the index-th that p is cut into, with its payload.
func (p probe) frame(from, to packet.MAC, index int, payload []byte) []byte {
	const discardPort = 9
	protocol, _, _, headers := p.layout()
	source, destination := p.addresses()
	frame := append(make([]byte, headers, headers+len(payload)), payload...)
	link := packet.EthernetFields{Destination: to, Source: from, Type: packet.EtherTypeIPv4}
	var transport []byte
	if p.ipv6 {
		link.Type = packet.EtherTypeIPv6
		transport = packet.IPv6(packet.Ethernet(frame).Encode(link)).Encode(
			packet.IPv6Fields{Source: source, Destination: destination, NextHeader: protocol, HopLimit: 1})
	} else {
		transport = packet.IPv4(packet.Ethernet(frame).Encode(link)).Encode(
			packet.IPv4Fields{Source: source, Destination: destination, Protocol: protocol, TTL: 1, ID: uint16(p.number + index)})
	}
	if p.tcp {
		packet.TCP(transport).Encode(packet.TCPFields{
			SourcePort: 49152 + p.flow, DestinationPort: discardPort, Sequence: uint32(p.number<<16 + index*p.mss), Flags: packet.TCPAck, Window: 1024})
		packet.TCP(transport).FillChecksum(source, destination)
	} else {
		packet.UDP(transport).Encode(packet.UDPFields{SourcePort: 49152 + p.flow, DestinationPort: discardPort})
		packet.UDP(transport).FillChecksum(source, destination)
	}
	return frame
}

// build returns the packet to send, and the frames that must be on the wire.
func (p probe) build(cache *mbuf.Cache, from, to packet.MAC) (b mbuf.Buf, want [][]byte, err error) {
	protocol, transport, checksum, headers := p.layout()
	payload := pattern(p.number, p.size-headers)
	cut := len(payload)
	if p.mss > 0 {
		cut = p.mss
	}
	tag := mbuf.VLAN{TPID: uint16(packet.EtherTypeVLAN), TCI: p.vlan}
	for part := range slices.Chunk(payload, cut) {
		frame := p.tunnel.wrap(p.frame(from, to, len(want), part), len(want))
		if p.vlan != 0 {
			frame = tagged(frame, tag)
		}
		want = append(want, frame)
	}
	whole := p.frame(from, to, 0, payload)
	if p.checksum {
		source, destination := p.addresses()
		binary.BigEndian.PutUint16(whole[checksum:], packet.PseudoHeaderSum(source, destination, protocol, len(whole)-transport))
	}
	whole = p.tunnel.wrap(whole, 0)
	if b, err = newPacket(cache, whole, p.pieces); err != nil {
		return b, nil, err
	}
	if p.checksum {
		b.SetUnfinishedChecksum(len(whole)-p.size+transport, checksum-transport)
		b.SetSegmentSize(uint16(p.mss))
	}
	if p.vlan != 0 {
		b.SetVLAN(tag)
	}
	return b, want, nil
}

func tagged(frame []byte, tag mbuf.VLAN) []byte {
	return slices.Insert(frame, 12, byte(tag.TPID>>8), byte(tag.TPID), byte(tag.TCI>>8), byte(tag.TCI))
}

// isProbe tells the test's frames from whatever else is on the wire.
func isProbe(frame []byte) bool {
	kind, network := packet.Ethernet(frame).Network()
	return kind == packet.EtherTypeIPv4 && packet.IPv4(network).Source() == source4 ||
		kind == packet.EtherTypeIPv6 && packet.IPv6(network).Source() == source6
}

// newPacket copies data into segments of the given size, or full ones if that is 0.
func newPacket(cache *mbuf.Cache, data []byte, segment int) (head mbuf.Buf, err error) {
	if segment == 0 {
		segment = cache.Pool().DataRoom()
	}
	for part := range slices.Chunk(data, segment) {
		b, ok := cache.Alloc()
		if !ok {
			cache.Free(head)
			return mbuf.Buf{}, errNoBuffers
		}
		if copy(b.Append(len(part)), part); head.IsZero() {
			head = b
		} else {
			head.Chain(b)
		}
	}
	return head, nil
}

func contents(b mbuf.Buf) []byte {
	data := make([]byte, b.Len())
	b.CopyTo(data, 0)
	return data
}

// onWire returns the frames that a received packet stands for. A virtual link
// passes offloads on undone, and an adapter may have taken the tag out.
func onWire(cache *mbuf.Cache, b mbuf.Buf) (frames [][]byte) {
	parts := []mbuf.Buf{b}
	if n := packet.SegmentCount(b); b.SegmentSize() > 0 && n > 0 {
		parts = make([]mbuf.Buf, n)
		parts = parts[:packet.Segment(cache, b, parts)]
		defer cache.Free(parts...)
	}
	for _, part := range parts {
		packet.FinishChecksum(part)
		frame := contents(part)
		if tag, held := part.VLAN(); held && len(frame) >= packet.EthernetLen {
			frame = tagged(frame, tag)
		}
		frames = append(frames, frame)
	}
	return frames
}
