package host

import (
	"cmp"
	"encoding/binary"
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
	few4  []short4 // longest first, in place of a table
	few6  []entry
	hops  []peer // by table.NextHop; one without an address is a connected network
	links []link // by port

	// gateways has, by table.NextHop, the neighbour that a gateway last was, or nil.
	gateways []atomic.Pointer[neighbour]

	// The host's own and broadcast addresses stay out of the tables, as sources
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

// peer is an address on one port's link.
type peer struct {
	port int
	addr netip.Addr
}

// link is the host's presence on one port.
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

func newFIB(addresses []Address, routes []Route, ports []*ethdev.Port, macs map[int]packet.MAC) (*fib, error) {
	if err := checkConfig(addresses, routes, len(ports)); err != nil {
		return nil, err
	}
	f := &fib{hops: make([]peer, hopPorts), links: make([]link, len(ports)), reserved: map[netip.Addr]table.NextHop{}}
	entries := make([]entry, 0, 3*len(addresses)+len(routes))
	for _, a := range addresses {
		l, own := &f.links[a.Link], a.Prefix.Addr()
		if l.owns(own) {
			return nil, errorAt(a.Line, "port %d already has %v: give it once", a.Link, own)
		}
		l.addresses = append(l.addresses, a.Prefix)
		if linkLocal6(own) {
			continue
		}
		entries = append(entries, entry{netip.PrefixFrom(own, own.BitLen()), hopSelf, a.Line})
		if !a.Prefix.IsSingleIP() {
			entries = append(entries, entry{a.Prefix.Masked(), hopPorts + table.NextHop(a.Link), a.Line})
		}
		if all := broadcast(a.Prefix); all.IsValid() {
			entries = append(entries, entry{netip.PrefixFrom(all, 32), hopBroadcast, a.Line})
		}
	}
	for i, port := range ports {
		l, info := &f.links[i], port.Info()
		l.mac, l.mtu = cmp.Or(macs[i], info.MAC), info.MTU
		l.addresses = append(l.addresses, netip.PrefixFrom(l.mac.LinkLocal(), 64))
		f.hops = append(f.hops, peer{port: i})
	}
	gateways := map[netip.Addr]table.NextHop{}
	for _, r := range routes {
		if _, known := gateways[r.Via]; !known {
			gateway, err := f.locate(r.Via)
			if err != nil {
				return nil, errorAt(r.Line, "gateway %v %w", r.Via, err)
			}
			if err := within(len(gateways), MaxGateways, "gateways"); err != nil {
				return nil, &ConfigError{r.Line, err}
			}
			gateways[r.Via], f.hops = table.NextHop(len(f.hops)), append(f.hops, gateway)
		}
		entries = append(entries, entry{r.Prefix, gateways[r.Via], r.Line})
	}
	f.gateways = make([]atomic.Pointer[neighbour], len(f.hops))
	if err := f.fill(entries); err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

// locate finds the port whose network holds a gateway most narrowly.
func (f *fib) locate(via netip.Addr) (peer, error) {
	gateway, narrowest, reserved := peer{-1, via.WithZone("")}, netip.Prefix{}, false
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
		return peer{}, errors.New(`is on no connected network: correct it, or give a port an address in its network`)
	case reserved || f.links[gateway.port].owns(gateway.addr):
		return peer{}, errors.New("is this host's own or broadcast address: name the next router")
	}
	return gateway, nil
}

func (f *fib) fill(entries []entry) error {
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(a.prefix.Compare(b.prefix), a.line-b.line) })
	var last entry
	var v4, v6 []entry
	for _, e := range entries {
		// Several addresses of a port may share a network and its broadcast address.
		shared := e.hop == last.hop && e.hop != hopSelf && !f.hops[e.hop].addr.IsValid()
		switch {
		case e.prefix == last.prefix && !shared && last.line == 0:
			return errorAt(e.line, "%v is given twice: give each port a network of its own, and each network one route", e.prefix)
		case e.prefix == last.prefix && !shared:
			return errorAt(e.line, "%v duplicates line %d: remove or change one of them", e.prefix, last.line)
		case e.hop < hopPorts:
			last2 := ending(e.prefix.Addr())
			f.reserved[e.prefix.Addr()] = e.hop
			f.endings[last2/64] |= 1 << (last2 % 64)
		case e.prefix.Addr().Is4():
			v4 = append(v4, e)
		default:
			v6 = append(v6, e)
		}
		last = e
	}
	return errors.Join(f.fillIPv4(v4), f.fillIPv6(v6))
}

func longestFirst(entries []entry) []entry {
	slices.SortFunc(entries, func(a, b entry) int { return b.prefix.Bits() - a.prefix.Bits() })
	return entries
}

func (f *fib) fillIPv4(entries []entry) (err error) {
	if len(entries) <= fewRoutes {
		for _, e := range longestFirst(entries) {
			f.few4 = append(f.few4, short4{binary.BigEndian.Uint32(e.prefix.Addr().AsSlice()), ^(^uint32(0) >> e.prefix.Bits()), e.hop})
		}
		return nil
	}
	if f.v4, err = table.NewIPv4Routes(table.RouteConfig{Routes: len(entries)}); err != nil {
		return err
	}
	return addAll(entries, f.v4.Add)
}

func (f *fib) fillIPv6(entries []entry) (err error) {
	if len(entries) <= fewRoutes {
		f.few6 = longestFirst(entries)
		return nil
	}
	if f.v6, err = table.NewIPv6Routes(table.RouteConfig{Routes: len(entries)}); err != nil {
		return err
	}
	return addAll(entries, f.v6.Add)
}

func addAll(entries []entry, add func(netip.Prefix, table.NextHop) error) error {
	for _, e := range entries {
		if err := add(e.prefix, e.hop); err != nil {
			return &ConfigError{e.line, err}
		}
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
func (f *fib) source(port int, other netip.Addr) netip.Addr {
	if own := f.links[port].neighbourOf(other); own.IsValid() {
		return own
	}
	for i := range f.links {
		for _, own := range f.links[(port+i)%len(f.links)].addresses {
			if own.Addr().Is4() == other.Is4() && !linkLocal6(own.Addr()) {
				return own.Addr()
			}
		}
	}
	return netip.Addr{}
}

func (l *link) owns(a netip.Addr) bool {
	return slices.ContainsFunc(l.addresses, func(own netip.Prefix) bool { return own.Addr() == a })
}

// neighbourOf returns the link's address in the network of other, or zero.
func (l *link) neighbourOf(other netip.Addr) netip.Addr {
	for _, own := range l.addresses {
		if own.Contains(other) {
			return own.Addr()
		}
	}
	return netip.Addr{}
}
