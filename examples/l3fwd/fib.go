package main

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

// fib is the forwarding state made from one configuration. Only gateways
// changes once workers can see it.
type fib struct {
	v4    *table.IPv4Routes
	v6    *table.IPv6Routes
	hops  []host // by table.NextHop; one without an address is a connected network
	links []link // by port

	// gateways has, by table.NextHop, the neighbour that a gateway last was, or nil.
	gateways []atomic.Pointer[neighbour]

	// The router's own and broadcast addresses stay out of the tables, as sources
	// are checked for them too. Their last two bytes rule most others out quickly.
	reserved map[netip.Addr]table.NextHop
	endings  [1 << 16 / 64]uint64 // a bit for each
}

// The first next hops are no neighbours. One for each port's networks follows, and then the gateways.
const (
	hopNone table.NextHop = iota
	hopSelf
	hopBroadcast
	hopPorts
)

// host is an address on one port's link.
type host struct {
	port int
	addr netip.Addr
}

// link is the router's presence on one port.
type link struct {
	mac       packet.MAC
	mtu       int
	addresses []netip.Prefix // the last is the link-local one made from mac
}

// entry is a route for the tables, and the line that it came from.
type entry struct {
	prefix netip.Prefix
	hop    table.NextHop
	line   int
}

func newFIB(c *config, ports []*ethdev.Port) (*fib, error) {
	f := &fib{hops: make([]host, hopPorts), links: make([]link, len(ports)), reserved: map[netip.Addr]table.NextHop{}}
	entries := make([]entry, 0, 3*len(c.addresses)+len(c.routes))
	for _, a := range c.addresses {
		l, own := &f.links[a.port], a.prefix.Addr()
		if l.owns(own) {
			return nil, c.errorf(a.line, "port %d already has %v: remove one of the lines", a.port, own)
		}
		l.addresses = append(l.addresses, a.prefix)
		if linkLocal6(own) {
			continue
		}
		entries = append(entries, entry{netip.PrefixFrom(own, own.BitLen()), hopSelf, a.line})
		if !a.prefix.IsSingleIP() {
			entries = append(entries, entry{a.prefix.Masked(), hopPorts + table.NextHop(a.port), a.line})
		}
		if all := broadcast(a.prefix); all.IsValid() {
			entries = append(entries, entry{netip.PrefixFrom(all, 32), hopBroadcast, a.line})
		}
	}
	for i, port := range ports {
		l, info := &f.links[i], port.Info()
		l.mac, l.mtu, l.addresses = info.MAC, info.MTU, append(l.addresses, netip.PrefixFrom(info.MAC.LinkLocal(), 64))
		f.hops = append(f.hops, host{port: i})
	}
	gateways := map[netip.Addr]table.NextHop{}
	for _, r := range c.routes {
		if _, known := gateways[r.via]; !known {
			gateway, err := f.locate(r.via)
			if err != nil {
				return nil, c.errorf(r.line, "gateway %v %w", r.via, err)
			}
			gateways[r.via], f.hops = table.NextHop(len(f.hops)), append(f.hops, gateway)
		}
		entries = append(entries, entry{r.prefix, gateways[r.via], r.line})
	}
	f.gateways = make([]atomic.Pointer[neighbour], len(f.hops))
	if err := f.fill(c, entries); err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

// locate finds the port whose network holds a gateway most narrowly.
func (f *fib) locate(via netip.Addr) (host, error) {
	gateway, narrowest, reserved := host{-1, via.WithZone("")}, netip.Prefix{}, false
	for port, l := range f.links {
		for _, network := range l.addresses {
			reserved = reserved || via == network.Addr() || via == broadcast(network)
			if network.Contains(via) && network.Bits() > narrowest.Bits() {
				gateway.port, narrowest = port, network
			}
		}
	}
	if port, err := strconv.Atoi(via.Zone()); err == nil {
		gateway.port = port
	}
	switch {
	case gateway.port < 0:
		return host{}, errors.New(`is on no connected network: correct it, or add an "address" line for its network`)
	case reserved || f.links[gateway.port].owns(gateway.addr):
		return host{}, errors.New("is this router's own or broadcast address: name the next router")
	}
	return gateway, nil
}

func (f *fib) fill(c *config, entries []entry) (err error) {
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(a.prefix.Compare(b.prefix), a.line-b.line) })
	count4 := len(entries)
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.prefix.Addr().Is6() }); i >= 0 {
		count4 = i
	}
	if f.v4, err = table.NewIPv4Routes(table.RouteConfig{Routes: count4 + 1}); err != nil {
		return err
	}
	if f.v6, err = table.NewIPv6Routes(table.RouteConfig{Routes: len(entries) - count4 + 1}); err != nil {
		return err
	}
	var last entry
	for i, e := range entries {
		// Several addresses of a port may share a network and its broadcast address.
		shared := e.hop == last.hop && e.hop != hopSelf && !f.hops[e.hop].addr.IsValid()
		switch {
		case e.prefix == last.prefix && !shared:
			return c.errorf(e.line, "%v duplicates line %d: remove or change one of them", e.prefix, last.line)
		case e.hop < hopPorts:
			last2 := ending(e.prefix.Addr())
			f.reserved[e.prefix.Addr()] = e.hop
			f.endings[last2/64] |= 1 << (last2 % 64)
		case i < count4:
			err = f.v4.Add(e.prefix, e.hop)
		default:
			err = f.v6.Add(e.prefix, e.hop)
		}
		if err != nil {
			return c.errorf(e.line, "%w", err)
		}
		last = e
	}
	return nil
}

func (f *fib) close() (err error) {
	if f.v4 != nil {
		err = f.v4.Close()
	}
	if f.v6 != nil {
		err = errors.Join(err, f.v6.Close())
	}
	return err
}

func (f *fib) hasEnding(e uint16) bool { return f.endings[e/64]&(1<<(e%64)) != 0 }

// reservedAs returns hopSelf, hopBroadcast or hopNone.
func (f *fib) reservedAs(a netip.Addr) table.NextHop {
	if !f.hasEnding(ending(a)) {
		return hopNone
	}
	return f.reserved[a]
}

// doubtful reports whether an IPv4 address, read as little-endian, may be other
// than some host's global one.
func (f *fib) doubtful(a uint32) bool {
	return specialFirst[byte(a)] || f.hasEnding(uint16(a>>16))
}

// source returns the address to speak from to a peer behind a port: one of the
// peer's network, else of that port, else of any. It is zero if there is none.
func (f *fib) source(port int, peer netip.Addr) netip.Addr {
	if own := f.links[port].neighbourOf(peer); own.IsValid() {
		return own
	}
	for i := range f.links {
		for _, own := range f.links[(port+i)%len(f.links)].addresses {
			if own.Addr().Is4() == peer.Is4() && !linkLocal6(own.Addr()) {
				return own.Addr()
			}
		}
	}
	return netip.Addr{}
}

func (l *link) owns(a netip.Addr) bool {
	return slices.ContainsFunc(l.addresses, func(own netip.Prefix) bool { return own.Addr() == a })
}

// neighbourOf returns the link's address in the network of peer, or zero.
func (l *link) neighbourOf(peer netip.Addr) netip.Addr {
	for _, own := range l.addresses {
		if own.Contains(peer) {
			return own.Addr()
		}
	}
	return netip.Addr{}
}
