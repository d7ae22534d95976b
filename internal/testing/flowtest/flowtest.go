// Package flowtest makes random flow rules and frames, and says what a port must do with them.
//
// Both are drawn from a few values for each field, so that rules often match and overlap.
// Addresses are in 198.18.0.0/15 and 2001:2::/48, or are locally administered.
package flowtest

import (
	"math/rand/v2"
	"net/netip"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
)

// Generator makes the same rules and frames for the same seed and settings.
type Generator struct {
	// Queues is how many queues rules may name. With 0 they name none.
	Queues int
	// NoMarks leaves out the mark action, and NoTunnels the rules that match VXLAN.
	NoMarks, NoTunnels bool
	// WellFormed leaves out the frames that are cut short, corrupted or nested past the
	// limits, and pads frames to 60 bytes. Others have at least an Ethernet header.
	WellFormed bool

	*rand.Rand
}

// New returns a Generator with the default settings.
func New(seed uint64) *Generator { return &Generator{Rand: rand.New(rand.NewPCG(seed, 0))} }

var (
	macs  = []packet.MAC{{2, 0, 0, 0, 0, 1}, {2, 0, 0, 0, 0, 2}, {2, 0x67, 0, 0, 1, 1}, {3, 0, 0, 0, 0, 1}}
	ipv4s = addrs("198.18.0.1", "198.18.0.2", "198.18.1.1", "198.19.255.254")
	ipv6s = addrs("2001:2::1", "2001:2::2", "2001:2:0:1::1", "2001:2:0:ffff:8000::1")
	tcis  = []uint16{0, 10, 11, 0xa00a, 0x1fff}
	ports = []uint16{0, 53, 80, 0x5035, flow.VXLANPort + 1, 0xffff}
	vnis  = []uint32{0, 1, 0x100, 0xffffff}
	small = []uint8{0, 1, 8, 0x12, 0xb8, 0xff} // TOS, TTL, TCP flags, ICMP types and codes
)

const otherType packet.EtherType = 0x88b5

func addrs(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func pick[T any](g *Generator, values ...T) T { return values[g.IntN(len(values))] }

func (g *Generator) oneIn(n int) bool { return g.IntN(n) == 0 }

// Rules returns n of Rule.
func (g *Generator) Rules(n int) []flow.Rule {
	rules := make([]flow.Rule, n)
	for i := range rules {
		rules[i] = g.Rule()
	}
	return rules
}

// Rule returns a canonical rule with a priority from 0 to 3.
func (g *Generator) Rule() flow.Rule {
	r := flow.Rule{Priority: g.IntN(4), Count: !g.oneIn(4), Drop: g.oneIn(4)}
	for r.Match.Outer == (flow.Headers{}) || r.Match.Outer == (flow.Headers{EtherType: r.Match.Outer.EtherType}) && !g.oneIn(8) {
		r.Match.Outer = g.headers(false)
	}
	if g.oneIn(5) && !g.NoTunnels {
		r.Match = flow.Match{Outer: g.headers(true), VXLAN: true, VNI: field(g, 2, vnis...), Inner: g.headers(false)}
	}
	if !r.Drop && !g.NoMarks && g.oneIn(2) {
		r.Marked, r.Mark = true, pick(g, 0, flow.MaxMark, g.Uint32N(flow.MaxMark), g.Uint32N(1000))
	}
	if !r.Drop && g.Queues > 0 && !g.oneIn(3) {
		r.Queues = g.Perm(g.Queues)[:pick(g, 1, 1+g.IntN(g.Queues))]
		r.HashFields = pick(g, 0, packet.HashIPv4|packet.HashIPv6, packet.HashIPv4|packet.HashUDPv4|packet.HashTCPv6)
		r.HashKey = pick(g, nil, packet.SymmetricRSSKey())
	}
	r, err := r.Canonical()
	if err != nil {
		panic(err)
	}
	return r
}

// field is used once in n times, and then mostly with a full mask.
func field[T ~uint8 | ~uint16 | ~uint32](g *Generator, n int, values ...T) flow.Field[T] {
	if !g.oneIn(n) {
		return flow.Field[T]{}
	}
	f := flow.Is(pick(g, values...))
	if g.oneIn(4) {
		f.Mask = T(g.Uint32()) | 1
	}
	return f
}

func (g *Generator) mac() (f flow.Field[packet.MAC]) {
	if g.oneIn(8) {
		f = flow.MAC(pick(g, macs...))
		f.Mask = pick(g, f.Mask, f.Mask, packet.MAC{1}, packet.MAC{0xff, 0xff, 0xff}, packet.MAC{5: 3})
	}
	return f
}

func (g *Generator) addr(among []netip.Addr) (f flow.Field[netip.Addr]) {
	if a := pick(g, among...); g.oneIn(3) {
		f = flow.Prefix(netip.PrefixFrom(a, pick(g, a.BitLen(), a.BitLen(), a.BitLen()-8, 1+g.IntN(a.BitLen()))))
		if g.oneIn(8) {
			f.Mask = pick(g, among...) // not a prefix
		}
	}
	return f
}

func (g *Generator) headers(aroundVXLAN bool) flow.Headers {
	h := flow.Headers{DstMAC: g.mac(), SrcMAC: g.mac()}
	if g.oneIn(4) {
		if h.Tag = pick(g, flow.TagNone, flow.Tag8021Q, flow.Tag8021Q, flow.Tag8021AD); h.Tag != flow.TagNone {
			h.VLAN = pick(g, field(g, 2, tcis...), flow.VLANID(pick(g, tcis...)&0xfff))
		}
	}
	if !aroundVXLAN && g.oneIn(6) {
		h.EtherType = field(g, 2, otherType, packet.EtherTypeOldQinQ, packet.EtherTypeIPv4)
		return h
	}
	among, icmp := ipv4s, packet.ProtocolICMP
	if h.EtherType = flow.Is(packet.EtherTypeIPv4); g.oneIn(3) {
		h.EtherType, among, icmp = flow.Is(packet.EtherTypeIPv6), ipv6s, packet.ProtocolICMPv6
	}
	h.Src, h.Dst, h.TOS, h.TTL = g.addr(among), g.addr(among), field(g, 10, small...), field(g, 10, small...)
	if aroundVXLAN {
		h.SrcPort = field(g, 8, ports...)
		return h
	}
	switch g.IntN(6) {
	case 0:
		h.Protocol, h.TCPFlags = flow.Is(packet.ProtocolTCP), field(g, 3, packet.TCPFlags(pick(g, small...)))
		h.SrcPort, h.DstPort = field(g, 4, ports...), field(g, 2, ports...)
	case 1, 2:
		h.Protocol, h.SrcPort, h.DstPort = flow.Is(packet.ProtocolUDP), field(g, 4, ports...), field(g, 2, pick(g, ports...), pick(g, ports...), flow.VXLANPort)
	case 3:
		h.Protocol, h.ICMPType, h.ICMPCode = flow.Is(icmp), field(g, 2, small...), field(g, 4, small...)
	case 4:
		h.Protocol, h.Fragment = field(g, 2, packet.ProtocolUDP, packet.ProtocolSCTP), flow.Fragmented(g.oneIn(2))
	}
	return h
}

// Verdict is what a port must do with a frame.
type Verdict struct {
	Winner  int // the index of the rule, or -1
	Dropped bool
	Queue   int // -1 if the port chooses
	Marked  bool
	Mark    uint32
}

// Judge returns the verdict of canonical rules, given in the order in which they were added.
func Judge(rules []flow.Rule, frame []byte) Verdict {
	v := Verdict{Winner: flow.Winner(rules, frame), Queue: -1}
	if v.Winner >= 0 {
		r := rules[v.Winner]
		v.Dropped, v.Marked, v.Mark = r.Drop, r.Marked, r.Mark
		if queue, ok := r.Queue(frame); ok {
			v.Queue = queue
		}
	}
	return v
}
