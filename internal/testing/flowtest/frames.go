package flowtest

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
)

// Frame returns a frame of less than 1000 bytes. If there are canonical rules, it is
// mostly aimed at one of them, which it matches or narrowly misses. Frames have tags,
// IP options, extension headers, fragments and tunnels. Only IPv4's checksum is right.
func (g *Generator) Frame(rules ...flow.Rule) []byte {
	const minFrame = 60
	var m flow.Match
	if len(rules) > 0 && !g.oneIn(5) {
		m = pick(g, rules...).Match
	}
	payload := binary.BigEndian.AppendUint64(make([]byte, 8*g.IntN(3)), g.Uint64()) // tells frames apart
	if m.VXLAN || m.Outer == (flow.Headers{}) && g.oneIn(4) {
		m.Outer.Protocol, m.Outer.DstPort = flow.Is(packet.ProtocolUDP), flow.Is[uint16](flow.VXLANPort)
		vni := value(g, m.VNI, vnis...)
		payload = slices.Concat(words(0x0800, 0, int(vni>>8), int(vni<<8)), g.ethernet(m.Inner, payload))
	}
	frame := g.ethernet(m.Outer, payload)
	switch {
	case g.WellFormed:
		frame = append(frame, make([]byte, max(minFrame-len(frame), 0))...)
	case g.oneIn(6):
		frame = frame[:packet.EthernetLen+g.IntN(len(frame)-packet.EthernetLen)]
	case g.oneIn(6):
		frame[12+g.IntN(len(frame)-12)] ^= 1 << g.IntN(8)
	}
	return frame
}

// value nearly always satisfies f.
func value[T ~uint8 | ~uint16 | ~uint32](g *Generator, f flow.Field[T], among ...T) T {
	if g.oneIn(20) {
		return pick(g, among...)
	}
	return pick(g, among...)&^f.Mask | f.Value
}

// blend is value for bytes.
func (g *Generator) blend(random, value, mask []byte) []byte {
	if len(mask) == len(random) && !g.oneIn(20) {
		for i := range random {
			random[i] = random[i]&^mask[i] | value[i]
		}
	}
	return random
}

func words(values ...int) (data []byte) {
	for _, v := range values {
		data = binary.BigEndian.AppendUint16(data, uint16(v))
	}
	return data
}

func (g *Generator) ethernet(h flow.Headers, payload []byte) []byte {
	dst, src := pick(g, macs...), pick(g, macs[:3]...)
	frame := slices.Concat(g.blend(dst[:], h.DstMAC.Value[:], h.DstMAC.Mask[:]), g.blend(src[:], h.SrcMAC.Value[:], h.SrcMAC.Mask[:]))
	if h.Tag == flow.TagAny || g.oneIn(10) {
		h.Tag = pick(g, flow.TagNone, flow.TagNone, flow.TagNone, flow.Tag8021Q, flow.Tag8021AD)
	}
	if h.Tag != flow.TagNone {
		first := map[flow.Tag]packet.EtherType{flow.Tag8021Q: packet.EtherTypeVLAN, flow.Tag8021AD: packet.EtherTypeQinQ}[h.Tag]
		frame = append(frame, words(int(first), int(value(g, h.VLAN, tcis...)))...)
		for tags := 1; g.oneIn(3) && tags < g.limit(flow.MaxTags); tags++ {
			frame = append(frame, words(int(packet.EtherTypeVLAN), int(pick(g, tcis...)))...)
		}
	}
	etherType := value(g, h.EtherType, packet.EtherTypeIPv4, packet.EtherTypeIPv4, packet.EtherTypeIPv6, otherType)
	if etherType == packet.EtherTypeIPv6 {
		return slices.Concat(frame, words(int(etherType)), g.ipv6(h, payload))
	}
	return slices.Concat(frame, words(int(etherType)), g.ipv4(h, payload))
}

// limit is how deep to nest what rules follow to that depth.
func (g *Generator) limit(depth int) int {
	if g.WellFormed {
		return depth
	}
	return depth + 1
}

func (g *Generator) addresses(h flow.Headers, among []netip.Addr) []byte {
	return slices.Concat(g.blend(pick(g, among...).AsSlice(), h.Src.Value.AsSlice(), h.Src.Mask.AsSlice()),
		g.blend(pick(g, among...).AsSlice(), h.Dst.Value.AsSlice(), h.Dst.Mask.AsSlice()))
}

func (g *Generator) ipv4(h flow.Headers, payload []byte) []byte {
	const nop, dontFragment, moreFragments = 1, 0x4000, 0x2000
	protocol, transport := g.transport(h, packet.ProtocolICMP, payload)
	options := slices.Repeat([]byte{nop}, 4*pick(g, 0, 0, 0, 0, 1, 10))
	fragment := pick(g, 0, dontFragment)
	if h.Fragment.Value || g.oneIn(10) {
		fragment = pick(g, moreFragments, moreFragments|1, 0x1000)
	}
	length := packet.IPv4Len + len(options)
	ip := slices.Concat(words(0x4000|length/4<<8|int(value(g, h.TOS, small...)), length+len(transport), g.IntN(1<<16), fragment,
		int(value(g, h.TTL, small...))<<8|int(protocol), 0), g.addresses(h, ipv4s), options, transport)
	packet.IPv4(ip).FillChecksum()
	return ip
}

func (g *Generator) ipv6(h flow.Headers, payload []byte) []byte {
	const hopByHop, routing, fragment, destination = 0, 43, 44, 60
	protocol, rest := g.transport(h, packet.ProtocolICMPv6, payload)
	next, extensions := int(protocol), pick(g, 0, 0, 0, 0, 0, 1, 2, g.limit(flow.MaxExtensions), flow.MaxExtensions)
	if h.Fragment.Value || g.oneIn(10) {
		next, rest = fragment, append(words(next<<8, pick(g, 1, 8, 0), 0, 7), rest...) // first, last or only
		extensions--
	}
	for left := extensions; left > 0; left-- {
		header := make([]byte, pick(g, 8, 8, 24))
		header[0], header[1] = byte(next), byte(len(header)/8-1)
		if next, rest = pick(g, routing, destination), append(header, rest...); left == 1 && g.oneIn(2) {
			next = hopByHop
		}
	}
	return slices.Concat(words(0x6000|int(value(g, h.TOS, small...))<<4, 0, len(rest), next<<8|int(value(g, h.TTL, small...))), g.addresses(h, ipv6s), rest)
}

func (g *Generator) transport(h flow.Headers, icmp packet.Protocol, payload []byte) (packet.Protocol, []byte) {
	protocol := value(g, h.Protocol, packet.ProtocolUDP, packet.ProtocolUDP, packet.ProtocolTCP, icmp, packet.ProtocolSCTP)
	header := words(int(value(g, h.SrcPort, ports...)), int(value(g, h.DstPort, ports...)), packet.UDPLen+len(payload), 0)
	switch protocol {
	case packet.ProtocolTCP:
		header = append(header, words(0, 0, 5<<12|int(value(g, h.TCPFlags, packet.TCPFlags(pick(g, small...)))), 1000, 0, 0)...)
	case icmp:
		header[0], header[1] = value(g, h.ICMPType, small...), value(g, h.ICMPCode, small...)
	}
	return protocol, append(header, payload...)
}
