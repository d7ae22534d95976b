package main

import (
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

// batch holds the packets of one IP version for a joint lookup.
type batch[Addr any] struct {
	n     int
	bufs  [burstSize]mbuf.Buf
	addrs [burstSize]Addr
	hops  [burstSize]table.NextHop
}

func (q *batch[Addr]) add(b mbuf.Buf, destination Addr) {
	q.bufs[q.n], q.addrs[q.n] = b, destination
	q.n++
}

// classify checks a frame (RFC 1812, section 5.2.2), and batches it if it is for the tables.
func (w *worker) classify(port int, b mbuf.Buf) {
	b, writable := w.cache.MakeWritable(b)
	b.SetPort(uint16(port))
	e := packet.Ethernet(b.Bytes())
	_, tagged := b.VLAN()
	var source, destination netip.Addr
	length, reason := 0, keep
	switch v4, v6 := packet.IPv4(e.Payload()), packet.IPv6(e.Payload()); {
	case !writable:
		reason = dropNoBuffer
	case e.Destination() != w.links[port].mac && !e.Destination().IsMulticast():
		reason = dropOtherHost
	case tagged:
		reason = dropVLAN
	case e.Type() == packet.EtherTypeIPv4 && v4.Valid() && v4.ChecksumValid():
		source, destination, length = v4.Source(), v4.Destination(), v4.TotalLen()
		if v4.LengthOmitted() {
			length, reason = omittedLength(b)
		}
	case e.Type() == packet.EtherTypeARP || e.Type() == packet.EtherTypeIPv6 && isDiscovery(v6):
		w.discover(port, b)
		return
	case e.Type() == packet.EtherTypeIPv6 && v6.Valid():
		source, destination, length = v6.Source(), v6.Destination(), packet.IPv6Len+v6.PayloadLen()
		if v6.LengthOmitted() {
			length, reason = omittedLength(b)
		}
	case e.Type() == packet.EtherTypeIPv4 || e.Type() == packet.EtherTypeIPv6:
		reason = dropBadHeader
	case e.Type().IsVLAN():
		reason = dropVLAN
	default:
		reason = dropNotIP
	}
	if length += packet.EthernetLen; reason == keep && length < b.Len() {
		w.cache.Truncate(b, length) // padding
	}
	switch reserved := w.reservedAs(destination); {
	case reason != keep:
		w.drop(b, reason)
	case length > b.Len():
		w.drop(b, dropTruncated)
	case martian(source) || w.reservedAs(source) != hopNone || e.Source().IsMulticast():
		w.drop(b, dropMartianSource)
	case destination.IsMulticast() || reserved == hopBroadcast || e.Destination().IsMulticast():
		w.deliverGroup(port, b, source, destination)
	case martian(destination):
		w.drop(b, dropMartianDestination)
	case source.IsLinkLocalUnicast() || destination.IsLinkLocalUnicast():
		w.deliverLinkLocal(port, b, destination)
	case reserved == hopSelf:
		w.deliver(b, destination)
	case source.Is4():
		w.batch4.add(b, destination.As4())
	default:
		w.batch6.add(b, destination.As16())
	}
}

// omittedLength returns the length of a packet whose header does not state it,
// which only a large segment (BIG TCP) may do.
func omittedLength(b mbuf.Buf) (int, reason) {
	if b.SegmentSize() == 0 {
		return 0, dropBadHeader
	}
	return b.Len() - packet.EthernetLen, keep
}

func (w *worker) routeBatches() {
	v4, v6 := &w.batch4, &w.batch6
	w.v4.LookupBurst(v4.addrs[:v4.n], v4.hops[:])
	w.v6.LookupBurst(v6.addrs[:v6.n], v6.hops[:])
	w.routeIPv4()
	for i, b := range v6.bufs[:v6.n] {
		w.route(b, netip.AddrFrom16(v6.addrs[i]), v6.hops[i])
	}
	v4.n, v6.n = 0, 0
}

// route takes a packet and what the table says of its destination.
func (w *worker) route(b mbuf.Buf, destination netip.Addr, to table.NextHop) {
	ip := b.Bytes()[packet.EthernetLen:]
	hopsLeft, mayFragment := packet.IPv6(ip).HopLimit(), false
	if destination.Is4() {
		hopsLeft, mayFragment = packet.IPv4(ip).TTL(), !packet.IPv4(ip).DontFragment()
	}
	switch {
	case to == table.NoRoute:
		w.reject(b, dropNoRoute, packet.ICMPError{Problem: packet.NetUnreachable})
	case hopsLeft <= 1:
		w.reject(b, dropTimeExceeded, packet.ICMPError{Problem: packet.TimeExceeded})
	default:
		next := w.hops[to]
		if !next.addr.IsValid() {
			next.addr = destination
		}
		n := w.find(next)
		if mtu := w.links[next.port].mtu; !mayFragment && packet.LongestFrame(b) > packet.EthernetLen+mtu {
			w.reject(b, dropTooBig, packet.ICMPError{Problem: packet.TooBig, MTU: mtu})
		} else if mac, ok := n.use(); ok {
			if w.hops[to].addr.IsValid() && w.gateways[to].Load() != n {
				w.gateways[to].Store(n)
			}
			w.forward(b, next.port, mac)
		} else {
			w.resolve(b, next, w.hops[to].addr.IsValid())
		}
	}
}

// forward sends a packet on its next hop. Nothing before this has changed it.
func (w *worker) forward(b mbuf.Buf, port int, to packet.MAC) {
	e, l := packet.Ethernet(b.Bytes()), &w.links[port]
	e.SetDestination(to)
	e.SetSource(l.mac)
	if w.fixChecksums {
		packet.RepairChecksum(b)
	}
	if e.Type() == packet.EtherTypeIPv4 {
		packet.IPv4(e.Payload()).DecrementTTL()
	} else {
		ip := packet.IPv6(e.Payload())
		ip.SetHopLimit(ip.HopLimit() - 1)
	}
	if packet.LongestFrame(b) <= packet.EthernetLen+l.mtu {
		w.tx[port].Buffer(b)
	} else if !packet.Fragment(w.cache, b, l.mtu, w.tx[port].Buffer) {
		w.drops[dropNotFragmented]++
	}
}
