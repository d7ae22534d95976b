package table

import (
	"iter"
	"net/netip"
)

// IPv4Routes maps IPv4 addresses to next hops by longest prefix.
//
// Lookups take no lock and allocate nothing. Those of [RouteConfig.Readers] may
// run during updates, and give each address an answer that it had at some
// moment of the call. Any goroutine may update the table; updates take turns.
// Add may call Synchronize, so a worker must keep nothing that it has looked up
// in a shared table across its own call of Add.
type IPv4Routes struct{ routes routes[[4]byte] }

// NewIPv4Routes returns an empty table, which the caller must close.
func NewIPv4Routes(cfg RouteConfig) (*IPv4Routes, error) {
	t := new(IPv4Routes)
	if err := t.routes.init(cfg); err != nil {
		return nil, err
	}
	return t, nil
}

// Add routes a prefix to hop, in place of any hop that it had. Address bits past
// the prefix's length are ignored. After an error, such as one that wraps
// [ErrFull], the table is unchanged. Replacing a hop never needs room.
func (t *IPv4Routes) Add(prefix netip.Prefix, hop NextHop) error { return t.routes.add(prefix, hop) }

// Delete removes the route of exactly this prefix, and reports whether there was
// one. Its addresses fall to the next longest. It never waits for readers.
func (t *IPv4Routes) Delete(prefix netip.Prefix) bool { return t.routes.delete(prefix) }

// Lookup returns the next hop of an address, as [netip.Addr.As4] gives it, or
// [NoRoute].
func (t *IPv4Routes) Lookup(addr [4]byte) NextHop { return t.routes.trie.lookup(addr[:]) }

// LookupBurst sets hops[i] to Lookup(addrs[i]), and is faster on a large table.
// It panics if hops is shorter than addrs.
func (t *IPv4Routes) LookupBurst(addrs [][4]byte, hops []NextHop) {
	checkBurst(len(addrs), len(hops))
	lookupBurstIPv4(&t.routes.trie, addrs, hops)
	t.routes.trie.checkOpen()
}

// Len returns the number of routes. It takes no lock.
func (t *IPv4Routes) Len() int { return t.routes.len() }

// All yields the routes as they were when the loop began, by address and then by
// length. The loop may add and delete routes.
func (t *IPv4Routes) All() iter.Seq2[netip.Prefix, NextHop] { return t.routes.all(netip.AddrFrom4) }

// Close frees the table. A lookup that overlaps or follows it panics.
// Closing twice does no harm.
func (t *IPv4Routes) Close() error { return t.routes.close() }

// IPv6Routes is [IPv4Routes] for IPv6, under the same rules. It takes an
// IPv4-mapped address as any other: ::ffff:0:0/96 can be routed, and has no
// bearing on IPv4.
type IPv6Routes struct{ routes routes[[16]byte] }

// NewIPv6Routes returns an empty table, which the caller must close.
func NewIPv6Routes(cfg RouteConfig) (*IPv6Routes, error) {
	t := new(IPv6Routes)
	if err := t.routes.init(cfg); err != nil {
		return nil, err
	}
	return t, nil
}

// Add routes a prefix to hop; see [IPv4Routes.Add].
func (t *IPv6Routes) Add(prefix netip.Prefix, hop NextHop) error { return t.routes.add(prefix, hop) }

// Delete removes a prefix's route; see [IPv4Routes.Delete].
func (t *IPv6Routes) Delete(prefix netip.Prefix) bool { return t.routes.delete(prefix) }

// Lookup returns the next hop of an address, as [netip.Addr.As16] gives it, or
// [NoRoute].
func (t *IPv6Routes) Lookup(addr [16]byte) NextHop { return t.routes.trie.lookup(addr[:]) }

// LookupBurst looks up each address; see [IPv4Routes.LookupBurst].
func (t *IPv6Routes) LookupBurst(addrs [][16]byte, hops []NextHop) {
	checkBurst(len(addrs), len(hops))
	lookupBurstIPv6(&t.routes.trie, addrs, hops)
	t.routes.trie.checkOpen()
}

// Len returns the number of routes. It takes no lock.
func (t *IPv6Routes) Len() int { return t.routes.len() }

// All yields a copy of the routes; see [IPv4Routes.All].
func (t *IPv6Routes) All() iter.Seq2[netip.Prefix, NextHop] { return t.routes.all(netip.AddrFrom16) }

// Close frees the table; see [IPv4Routes.Close].
func (t *IPv6Routes) Close() error { return t.routes.close() }
