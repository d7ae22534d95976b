// Package classbench makes packet filters and traces in the file formats of
// ClassBench, and runs dpdk-test-acl on them. The filters imitate the kinds that
// Taylor and Turner's paper describes; they are not drawn from its seed files.
package classbench

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/packet"
)

// Kind is a kind of filter: the percentages of its rules that have each form.
type Kind struct {
	Name     string
	prefixes []int    // by lengthClasses of the source, and within that of the destination
	ports    [2][]int // of the source and the destination: any, one, above 1023, below 1024, a range
	protocol []int    // by protocols
}

var (
	lengthClasses = [][]int{{0}, {8, 12, 16, 16, 20}, {21, 22, 23, 24, 24, 24, 26, 27, 28, 30}, {32}}
	protocols     = []packet.Protocol{packet.ProtocolTCP, packet.ProtocolUDP, packet.ProtocolICMP, 0}

	// Router is an access list: nearly all of its rules name both hosts or networks.
	Router = Kind{"router", []int{0, 0, 1, 1, 0, 1, 1, 2, 1, 2, 8, 18, 1, 3, 13, 48}, [2][]int{{100}, {30, 55, 3, 0, 12}}, []int{84, 4, 3, 9}}
	// Firewall has many rules that leave one address open.
	Firewall = Kind{"firewall", []int{1, 1, 8, 36, 1, 0, 1, 2, 5, 1, 2, 5, 16, 1, 4, 16}, [2][]int{{76, 14, 9, 0, 1}, {30, 58, 8, 1, 3}}, []int{57, 32, 6, 5}}
)

// Rule is one line of a filter. Protocol 0 is any.
type Rule struct {
	Prefixes [2]netip.Prefix // source and destination
	Ports    [2][2]uint16    // the ends of each range
	Protocol packet.Protocol
}

// Header is one line of a trace.
type Header struct {
	Source, Destination netip.AddrPort
	Protocol            packet.Protocol
}

// Load is distinct rules, of which the first wins, and headers. Nine headers in
// ten lie in a rule that is picked at random, and the others anywhere.
type Load struct {
	Rules []Rule
	Trace []Header
}

type source struct{ *rand.Rand }

func (s source) share(percentages []int) int {
	for i, left := 0, s.IntN(100); ; i++ {
		if left -= percentages[i]; left < 0 {
			return i
		}
	}
}

// skewed favours the first of n choices.
func (s source) skewed(n int) int { return s.IntN(1 + s.IntN(n)) }

// within keeps the bits of a prefix, and draws the others.
func (s source) within(p netip.Prefix) netip.Addr {
	b := p.Masked().Addr().AsSlice()
	for i := p.Bits() / 8; i < len(b); i++ {
		b[i] |= byte(s.Uint32()) >> max(0, p.Bits()-8*i)
	}
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

// subnets draws subnets that cluster in sites, which cluster in a few blocks.
func (s source) subnets(all netip.Prefix, n int) []netip.Prefix {
	level := []netip.Prefix{all}
	for depth, count := range []int{4 + n/50, 4 + n/8, n} {
		next := make([]netip.Prefix, count)
		for i := range next {
			next[i] = netip.PrefixFrom(s.within(level[s.skewed(len(level))]), (depth+1)*all.Addr().BitLen()/4)
		}
		level = next
	}
	return level
}

func (s source) portRange(percentages []int) [2]uint16 {
	common := []uint16{80, 443, 53, 22, 25, 123, 161, 21, 23, 110, 143, 389, 445, 514, 1433, 1521, 3306, 3389, 5060, 8080}
	port := common[s.skewed(len(common))]
	if s.IntN(3) == 0 {
		port = uint16(1024 + 37*s.skewed(1000))
	}
	return [][2]uint16{{0, 65535}, {port, port}, {1024, 65535}, {0, 1023}, {port, port + 1 + uint16(s.IntN(4)*s.IntN(300))}}[s.share(percentages)]
}

// Generate returns the same load for the same arguments.
func Generate(kind Kind, ipv6 bool, rules, headers int) (load Load) {
	s, all := source{rand.New(rand.NewPCG(1, 2))}, netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	if ipv6 {
		all = netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	subnets := [2][]netip.Prefix{s.subnets(all, 4+rules/10), s.subnets(all, 4+rules/10)}
	for seen := map[Rule]bool{}; len(load.Rules) < rules; {
		r, classes := Rule{Protocol: protocols[s.share(kind.protocol)]}, s.share(kind.prefixes)
		for side, lengths := range [][]int{lengthClasses[classes/4], lengthClasses[classes%4]} {
			length := lengths[s.IntN(len(lengths))] * all.Addr().BitLen() / 32
			r.Prefixes[side] = netip.PrefixFrom(s.within(subnets[side][s.skewed(len(subnets[side]))]), length).Masked()
			if r.Ports[side] = [2]uint16{0, 65535}; r.Protocol == packet.ProtocolTCP || r.Protocol == packet.ProtocolUDP {
				r.Ports[side] = s.portRange(kind.ports[side])
			}
		}
		// A rule for all addresses and ports would hide the misses.
		if !seen[r] && (classes > 0 || r.Ports[1][0] == r.Ports[1][1]) {
			seen[r], load.Rules = true, append(load.Rules, r)
		}
	}
	// Exceptions come before the broad rules, which would otherwise hide them.
	breadth := func(r Rule) int { return -(r.Prefixes[0].Bits() + r.Prefixes[1].Bits()) * 4 / all.Addr().BitLen() }
	slices.SortStableFunc(load.Rules, func(a, b Rule) int { return cmp.Compare(breadth(a), breadth(b)) })
	for range headers {
		r := load.Rules[s.IntN(rules)]
		if s.IntN(10) == 0 {
			r = Rule{Prefixes: [2]netip.Prefix{all, all}, Ports: [2][2]uint16{{0, 65535}, {0, 65535}}}
		}
		end := func(side int) netip.AddrPort {
			low, high := r.Ports[side][0], r.Ports[side][1]
			return netip.AddrPortFrom(s.within(r.Prefixes[side]), low+uint16(s.IntN(int(high-low)+1)))
		}
		load.Trace = append(load.Trace, Header{end(0), end(1), cmp.Or(r.Protocol, protocols[s.IntN(2)])})
	}
	return load
}
