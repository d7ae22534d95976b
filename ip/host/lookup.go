package host

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopmd/gopmd/table"
)

// fewRoutes of one IP version are searched one by one, which spares the tables' memory.
const fewRoutes = 8

// short4 is one of few IPv4 routes.
type short4 struct {
	network, mask uint32
	hop           table.NextHop
}

func (f *fib) lookup(a netip.Addr) table.NextHop {
	switch {
	case a.Is4() && f.v4 != nil:
		return f.v4.Lookup(a.As4())
	case a.Is4():
		return f.search4(a.As4())
	case f.v6 != nil:
		return f.v6.Lookup(a.As16())
	}
	for _, e := range f.few6 {
		if e.prefix.Contains(a) {
			return e.hop
		}
	}
	return table.NoRoute
}

func (f *fib) search4(a [4]byte) table.NextHop {
	for _, r := range f.few4 {
		if binary.BigEndian.Uint32(a[:])&r.mask == r.network {
			return r.hop
		}
	}
	return table.NoRoute
}

func (f *fib) lookupIPv4(addrs [][4]byte, hops []table.NextHop) {
	if f.v4 != nil {
		f.v4.LookupBurst(addrs, hops)
		return
	}
	for i, a := range addrs {
		hops[i] = f.search4(a)
	}
}

func (f *fib) lookupIPv6(addrs [][16]byte, hops []table.NextHop) {
	if f.v6 != nil {
		f.v6.LookupBurst(addrs, hops)
		return
	}
	for i, a := range addrs {
		hops[i] = f.lookup(netip.AddrFrom16(a))
	}
}

// hopFor returns where a route leads, and the route again if that is a gateway, or else hopNone.
func (f *fib) hopFor(to table.NextHop, destination netip.Addr) (next peer, gateway table.NextHop) {
	if next = f.hops[to]; next.addr.IsValid() {
		return next, to
	}
	return peer{next.port, destination}, hopNone
}
