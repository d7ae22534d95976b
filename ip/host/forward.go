package host

import (
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

// batch holds the packets of one IP version for a joint lookup.
type batch[Addr any] struct {
	n     int
	bufs  [BurstSize]mbuf.Buf
	addrs [BurstSize]Addr
	hops  [BurstSize]table.NextHop
}

func (q *batch[Addr]) add(b mbuf.Buf, destination Addr) {
	q.bufs[q.n], q.addrs[q.n] = b, destination
	q.n++
}

// Forward takes a router's hop: it routes each packet, lowers its TTL and fragments IPv4, or
// drops it and tells the sender why. The packets are those of [Worker.Receive], whose addresses
// may have been changed since. It skips zero handles.
func (w *Worker) Forward(bufs []mbuf.Buf) {
	for ; len(bufs) > 0; bufs = bufs[min(len(bufs), BurstSize):] {
		v4, v6 := &w.batch4, &w.batch6
		v4.n, v6.n = 0, 0
		for _, b := range bufs[:min(len(bufs), BurstSize)] {
			if b.IsZero() {
				continue
			}
			switch frame := b.Bytes(); {
			case len(frame) >= len(plainHeaders{}) && packet.Ethernet(frame).Type() == packet.EtherTypeIPv4:
				v4.add(b, [4]byte(frame[packet.EthernetLen+16:]))
			case len(frame) >= packet.EthernetLen+packet.IPv6Len && packet.Ethernet(frame).Type() == packet.EtherTypeIPv6:
				v6.add(b, [16]byte(frame[packet.EthernetLen+24:]))
			default:
				w.drop(b, dropNotIP)
			}
		}
		w.lookupIPv4(v4.addrs[:v4.n], v4.hops[:])
		w.routeIPv4()
		w.lookupIPv6(v6.addrs[:v6.n], v6.hops[:])
		for i, b := range v6.bufs[:v6.n] {
			w.route(b, netip.AddrFrom16(v6.addrs[i]), v6.hops[i])
		}
	}
}

// route takes a packet and what the table says of its destination.
func (w *Worker) route(b mbuf.Buf, destination netip.Addr, to table.NextHop) {
	ip := b.Bytes()[packet.EthernetLen:]
	hopsLeft, mayFragment := packet.IPv6(ip).HopLimit(), false
	if destination.Is4() {
		hopsLeft, mayFragment = packet.IPv4(ip).TTL(), !packet.IPv4(ip).DontFragment()
	}
	if to == table.NoRoute {
		w.reject(b, dropNoRoute, packet.ICMPError{Problem: packet.NetUnreachable})
		return
	}
	next, gateway := w.hopFor(to, destination)
	switch mtu := w.links[next.port].mtu; {
	case gateway == hopNone && w.reservedAs(destination) != hopNone: // the program has rewritten it
		w.drop(b, dropMartianDestination)
	case hopsLeft <= 1:
		w.reject(b, dropTimeExceeded, packet.ICMPError{Problem: packet.TimeExceeded})
	case !mayFragment && packet.LongestFrame(b) > packet.EthernetLen+mtu:
		w.reject(b, dropTooBig, packet.ICMPError{Problem: packet.TooBig, MTU: mtu})
	default:
		if destination.Is4() {
			packet.IPv4(ip).DecrementTTL()
		} else {
			packet.IPv6(ip).SetHopLimit(hopsLeft - 1)
		}
		if w.host.config.FixChecksums {
			packet.RepairChecksum(b)
		}
		w.toNeighbour(b, next, gateway)
	}
}
