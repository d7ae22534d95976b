package table

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// routeTable is what both families' tables have.
type routeTable[A address] interface {
	Add(netip.Prefix, NextHop) error
	Delete(netip.Prefix) bool
	Lookup(A) NextHop
	LookupBurst([]A, []NextHop)
	Len() int
	All() iter.Seq2[netip.Prefix, NextHop]
	Close() error
}

// routeSubject gives either family's table one interface.
type routeSubject[A address] struct {
	routeTable[A]
	trie *trie
	form func(netip.Addr) A
}

func openIPv4(t rapid.TB, cfg RouteConfig) routeSubject[[4]byte] {
	r, err := NewIPv4Routes(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return routeSubject[[4]byte]{r, &r.routes.trie, netip.Addr.As4}
}

func openIPv6(t rapid.TB, cfg RouteConfig) routeSubject[[16]byte] {
	r, err := NewIPv6Routes(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return routeSubject[[16]byte]{r, &r.routes.trie, netip.Addr.As16}
}

func (s routeSubject[A]) nodesInUse() int {
	p := &s.trie.nodes
	return p.capacity - int(p.end-p.fresh) - len(p.free) - len(p.retired)
}

// routeList is the reference.
type routeList map[netip.Prefix]NextHop

func (l routeList) scan(addr netip.Addr) NextHop {
	best, hop := -1, NoRoute
	for p, h := range l {
		if p.Bits() > best && p.Contains(addr) {
			best, hop = p.Bits(), h
		}
	}
	return hop
}

func (l routeList) nodes(rootBytes int) int {
	parents := map[netip.Prefix]bool{}
	for p := range l {
		for length := 8 * rootBytes; length < p.Bits(); length += 8 {
			parents[netip.PrefixFrom(p.Addr(), length).Masked()] = true
		}
	}
	return len(parents)
}

func (l routeList) sorted() []netip.Prefix {
	return slices.SortedFunc(maps.Keys(l), netip.Prefix.Compare)
}

// edges returns a prefix's first and last addresses, and those just outside it.
func edges(p netip.Prefix) []netip.Addr {
	b := p.Addr().AsSlice()
	for bit := p.Bits(); bit < 8*len(b); bit++ {
		b[bit/8] |= 0x80 >> (bit % 8)
	}
	first := p.Masked().Addr()
	last, _ := netip.AddrFromSlice(b)
	return slices.DeleteFunc([]netip.Addr{first, last, first.Prev(), last.Next()}, func(a netip.Addr) bool { return !a.IsValid() })
}

func (s routeSubject[A]) check(t rapid.TB, want routeList, probes []netip.Addr) {
	t.Helper()
	addrs, hops := make([]A, len(probes)), make([]NextHop, len(probes)+1)
	for i, addr := range probes {
		addrs[i] = s.form(addr)
	}
	twin := slices.Clone(hops)
	s.LookupBurst(addrs, hops)
	lookupBurst(s.trie, addrs, twin)
	for i, addr := range probes {
		if hop, one := want.scan(addr), s.Lookup(addrs[i]); one != hop || hops[i] != hop || twin[i] != hop {
			t.Fatalf("%v: Lookup gives %d, LookupBurst %d and its Go twin %d; want %d from %v", addr, one, hops[i], twin[i], hop, want)
		}
	}
	if hops[len(probes)] != 0 {
		t.Fatal("LookupBurst wrote past the burst")
	}
	if nodes := want.nodes(s.trie.rootBytes); s.Len() != len(want) || s.nodesInUse() != nodes {
		t.Fatalf("%d routes in %d nodes, want %d in %d", s.Len(), s.nodesInUse(), len(want), nodes)
	}
}

// nearbyPrefix draws unmasked prefixes that often nest and share nodes.
func nearbyPrefix(t *rapid.T, base []byte, shortest int) netip.Prefix {
	b := slices.Clone(base)
	for _, bit := range rapid.SliceOfN(rapid.IntRange(0, 8*len(b)-1), 0, 2).Draw(t, "flips") {
		b[len(b)-1-bit/8] ^= 1 << (bit % 8)
	}
	addr, _ := netip.AddrFromSlice(b)
	return netip.PrefixFrom(addr, addr.BitLen()-rapid.IntRange(0, addr.BitLen()-shortest).Draw(t, "host bits"))
}

func routesMatchScan[A address](t *rapid.T, open func(rapid.TB, RouteConfig) routeSubject[A], capacity, shortest int) {
	var addr A
	cfg := RouteConfig{Routes: capacity, Nodes: rapid.SampledFrom([]int{0, 0, 1, 3, 20}).Draw(t, "nodes")}
	s, want := open(t, cfg), routeList{}
	defer s.Close()
	base := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 0x5a, 0xff}), len(addr), len(addr)).Draw(t, "base")
	var probes []netip.Addr
	draw := func(t *rapid.T) netip.Prefix {
		if len(want) > 0 && rapid.Bool().Draw(t, "present") {
			return rapid.SampledFrom(want.sorted()).Draw(t, "prefix")
		}
		p := nearbyPrefix(t, base, shortest)
		if p.Addr().Is4In6() && p.Bits() < 96 {
			p = p.Masked()
		}
		probes = append(probes, edges(p)...)
		return p
	}
	add := func(t *rapid.T) {
		p, hop := draw(t), NextHop(rapid.Uint32Max(uint32(MaxNextHop)).Draw(t, "hop"))
		after := maps.Clone(want)
		after[p.Masked()] = hop
		fits := len(after) <= capacity && (cfg.Nodes == 0 || after.nodes(s.trie.rootBytes) <= cfg.Nodes)
		if err := s.Add(p, hop); fits && err != nil || !fits && !errors.Is(err, ErrFull) {
			t.Fatalf("Add(%v) returned %v; fits is %v", p, err, fits)
		}
		if fits {
			want = after
		}
	}
	t.Repeat(map[string]func(*rapid.T){
		"add": add, "add more": add,
		"delete": func(t *rapid.T) {
			p := draw(t)
			if _, present := want[p.Masked()]; s.Delete(p) != present {
				t.Fatalf("Delete(%v) did not return %v", p, present)
			}
			delete(want, p.Masked())
		},
		"": func(t *rapid.T) { s.check(t, want, probes) },
	})
	for p, hop := range s.All() {
		if first := want.sorted()[0]; p != first || hop != want[p] || !s.Delete(p) {
			t.Fatalf("All gave %v to %d, want %v to %d", p, hop, first, want[first])
		}
		delete(want, p)
		s.check(t, want, edges(p))
	}
	s.check(t, nil, probes)
}

func TestRoutesMatchALinearScan(t *testing.T) {
	testenv.Seeded(t)
	// Short prefixes would spend the test's time on painting a 24-bit root.
	for capacity, shortest := range map[int]int{5: 0, 100: 6, smallRootRoutes + 1: 15} {
		t.Run(fmt.Sprint("IPv4/", capacity), rapid.MakeCheck(func(t *rapid.T) { routesMatchScan(t, openIPv4, capacity, shortest) }))
		t.Run(fmt.Sprint("IPv6/", capacity), rapid.MakeCheck(func(t *rapid.T) { routesMatchScan(t, openIPv6, capacity, shortest) }))
	}
}

func TestDefaultAndHostRoutesInALargeTable(t *testing.T) {
	s, want := openIPv4(t, RouteConfig{Routes: smallRootRoutes + 1}), routeList{}
	defer s.Close()
	var probes []netip.Addr
	for hop, text := range []string{"0.0.0.0/32", "255.255.255.255/32", "0.0.0.0/0"} {
		p := netip.MustParsePrefix(text)
		testenv.Must(t, s.Add(p, NextHop(hop)))
		want[p], probes = NextHop(hop), append(probes, edges(p)...)
		s.check(t, want, probes)
	}
}

func TestRoutesRefuseBadInput(t *testing.T) {
	v4, v6 := openIPv4(t, RouteConfig{}), openIPv6(t, RouteConfig{})
	parse := netip.MustParsePrefix
	testenv.Must(t, v4.Add(parse("0.0.0.0/0"), 1), v6.Add(parse("::/0"), 1), v6.Add(parse("::ffff:0:0/96"), 2))
	for _, c := range []struct {
		table interface {
			Add(netip.Prefix, NextHop) error
			Delete(netip.Prefix) bool
		}
		prefix netip.Prefix
		says   string
	}{
		{v4, netip.Prefix{}, "invalid prefix"},
		{v4, netip.PrefixFrom(netip.IPv4Unspecified(), 33), "invalid prefix"},
		{v6, netip.Prefix{}, "invalid prefix"},
		{v4, parse("::/0"), "add it to an IPv6Routes"},
		{v6, parse("0.0.0.0/0"), "add it to an IPv4Routes"},
		{v4, parse("::ffff:0:0/96"), "Unmap"},
		{v6, parse("::ffff:10.0.0.0/8"), "Unmap"},
	} {
		testenv.WantError(t, c.table.Add(c.prefix, 3), c.says)
		if c.table.Delete(c.prefix) {
			t.Errorf("deleted %v", c.prefix)
		}
	}
	testenv.WantError(t, v4.Add(parse("10.0.0.0/8"), MaxNextHop+1), "next hop", "limit")
	testenv.WantError(t, v4.Add(parse("10.0.0.0/8"), NoRoute), "next hop", "limit")
	v4.check(t, routeList{parse("0.0.0.0/0"): 1}, edges(parse("10.0.0.0/8")))
	v6.check(t, routeList{parse("::/0"): 1, parse("::ffff:0:0/96"): 2}, edges(parse("::ffff:0:0/96")))
	testenv.Must(t, v4.Close(), v6.Close())

	for cfg, says := range map[RouteConfig]string{
		{Routes: -1}: "Routes", {Routes: maxRoutes + 1}: "Routes", {Nodes: -1}: "Nodes", {Nodes: maxNodes + 1}: "Nodes",
	} {
		_, err := NewIPv6Routes(cfg)
		testenv.WantError(t, err, "RouteConfig."+says)
	}
}

func TestRouteMisusePanicsWithoutAFault(t *testing.T) {
	s, p := openIPv4(t, RouteConfig{Routes: smallRootRoutes + 1}), netip.MustParsePrefix("10.0.0.0/8")
	wantPanic := func(what string, f func()) {
		defer func() {
			if recover() == nil {
				t.Errorf("%s did not panic", what)
			}
		}()
		f()
	}
	wantPanic("too few hops", func() { s.LookupBurst(make([][4]byte, 2), make([]NextHop, 1, 2)) })
	testenv.Must(t, s.Add(p, 1), s.Close(), s.Close())
	testenv.WantError(t, s.Add(p, 1), "closed")
	if s.Delete(p) || s.Len() != 0 || len(maps.Collect(s.All())) != 0 {
		t.Error("a closed table has a route")
	}
	wantPanic("Lookup after Close", func() { s.Lookup([4]byte{}) })
	wantPanic("LookupBurst after Close", func() { s.LookupBurst(make([][4]byte, 1), make([]NextHop, 1)) })
}

type gracePeriods int

func (g *gracePeriods) Synchronize() { *g++ }

func hostRoute(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(i >> 8), byte(i), 0, 1}), 32)
}

func TestNodesAreReusedOnlyAfterAGracePeriod(t *testing.T) {
	var waits gracePeriods
	s := openIPv4(t, RouteConfig{Nodes: 2, Readers: &waits})
	defer s.Close()
	testenv.Must(t, s.Add(hostRoute(0), 1))
	testenv.WantError(t, s.Add(hostRoute(1), 1), "full", "RouteConfig.Nodes")
	if s.Delete(hostRoute(0)); waits != 0 {
		t.Error("waited before a node was needed")
	}
	if testenv.Must(t, s.Add(hostRoute(1), 1)); waits != 1 {
		t.Errorf("reused nodes after %d grace periods", waits)
	}
}

func TestChurnWaitsRarelyAndWastesLittle(t *testing.T) {
	const changes = 10 * reclaimBatch
	var waits gracePeriods
	s := openIPv4(t, RouteConfig{Readers: &waits})
	defer s.Close()
	start := s.trie.nodes.fresh
	for i := range changes {
		testenv.Must(t, s.Add(hostRoute(i), 1))
		s.Delete(hostRoute(i))
	}
	if touched := s.trie.nodes.fresh - start; waits > 2*changes/reclaimBatch || touched > 2*reclaimBatch {
		t.Errorf("%d grace periods, and %d nodes touched", waits, touched)
	}
}

func TestRoutesGiveTheCollectorNothing(t *testing.T) {
	scannable := func() int64 {
		runtime.GC()
		sample := []metrics.Sample{{Name: "/gc/scan/heap:bytes"}}
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	const routes = 100_000
	scannable() // the first reading allocates
	before := scannable()
	v4, v6 := openIPv4(t, RouteConfig{Routes: routes}), openIPv6(t, RouteConfig{Routes: routes})
	defer v4.Close()
	defer v6.Close()
	random := rand.New(rand.NewPCG(1, 2))
	for v4.Len() < routes {
		b := [16]byte{0x20, byte(random.IntN(8)), byte(random.Uint32()), byte(random.Uint32())}
		testenv.Must(t, v4.Add(netip.PrefixFrom(netip.AddrFrom4([4]byte(b[:])), 32), 1), v6.Add(netip.PrefixFrom(netip.AddrFrom16(b), 32), 1))
	}
	if grown := scannable() - before; grown > 16<<10 {
		t.Errorf("the collector has %d more bytes to scan", grown)
	}
	allocations := testing.AllocsPerRun(10, func() {
		var hops [3]NextHop
		r4, r6 := v4.routeTable.(*IPv4Routes), v6.routeTable.(*IPv6Routes)
		r4.LookupBurst(make([][4]byte, 3), hops[:])
		r6.LookupBurst(make([][16]byte, 3), hops[:])
		hops[0], hops[1] = r4.Lookup([4]byte{}), r6.Lookup([16]byte{})
	})
	if allocations != 0 {
		t.Errorf("lookups allocate %v times", allocations)
	}
}
