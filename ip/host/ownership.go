package host

import "net/netip"

// Owns reports whether an address is one of the host's own, other than a link-local one.
func (w *Worker) Owns(a netip.Addr) bool { return w.reservedAs(a) == hopSelf }

// Routable reports whether a router may forward packets from or to an address: it is that of one
// other host, and not link-local. [Worker.Input] checks that for the packets of links.
func (w *Worker) Routable(a netip.Addr) bool {
	return !martian(a) && !a.IsLinkLocalUnicast() && w.reservedAs(a) == hopNone
}
