package host

import (
	"net/netip"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// A budget allows an error every errorInterval, after a first errorBurst.
type budget struct{ paidUntil time.Duration }

const errorInterval, errorBurst = time.Millisecond, 100

func (b *budget) spent(now time.Duration) bool {
	b.paidUntil = max(b.paidUntil, now)
	return b.paidUntil-now >= errorBurst*errorInterval
}

var allNodes, allRouters = netip.IPv6LinkLocalAllNodes(), netip.IPv6LinkLocalAllRouters()

// transportOf returns an IP packet's protocol, and where its header is if the first segment has that.
func transportOf(b mbuf.Buf) (protocol packet.Protocol, at int) {
	e := packet.Ethernet(b.Bytes())
	protocol, transport := packet.IPv4(e.Payload()).Transport()
	if e.Type() == packet.EtherTypeIPv6 {
		protocol, transport = packet.IPv6(e.Payload()).Transport()
	}
	return protocol, len(e) - len(transport)
}

// deliver takes a packet for one of the host's own addresses.
func (w *Worker) deliver(b mbuf.Buf, own netip.Addr) {
	b, whole := w.reassemble(b)
	if !whole {
		return
	}
	if protocol, at := transportOf(b); protocol == packet.ProtocolICMP && own.Is4() || protocol == packet.ProtocolICMPv6 && own.Is6() {
		if w.answerEcho(b, own) {
			return
		}
		source, _ := addressesOf(b.Bytes())
		w.learnPath(b, at, source, own)
	}
	w.local.add(b)
}

// answerEcho reports whether b was a ping. Like an error, the answer goes back to the previous
// hop, and so needs no route or neighbour.
func (w *Worker) answerEcho(b mbuf.Buf, own netip.Addr) bool {
	if !packet.ReplyToEcho(b, own) {
		return false
	}
	port := int(b.Port())
	packet.Ethernet(b.Bytes()).SetSource(w.links[port].mac)
	_, asker := addressesOf(b.Bytes())
	w.fit(b, w.mtuTo(port, asker), func(b mbuf.Buf) { w.transmitOwn(port, b) })
	return true
}

// deliverGroup takes a multicast or broadcast, which is never forwarded.
func (w *Worker) deliverGroup(port int, b mbuf.Buf, source, group netip.Addr) {
	if group != allNodes && (group != allRouters || !w.host.config.Router) {
		w.drop(b, dropGroup)
	} else if !w.answerEcho(b, w.source(port, source)) {
		w.drop(b, dropNoService)
	}
}

// deliverLinkLocal takes a packet from or to an address that must stay on its link.
func (w *Worker) deliverLinkLocal(port int, b mbuf.Buf, destination netip.Addr) {
	if w.links[port].owns(destination) {
		w.deliver(b, destination)
	} else {
		w.drop(b, dropLinkLocal)
	}
}

// Refuse drops local packets that the program has no use for. It tells the senders of TCP and
// UDP that the port is unreachable. It skips zero handles.
func (w *Worker) Refuse(local []mbuf.Buf) {
	for _, b := range local {
		if b.IsZero() {
			continue
		}
		if protocol, _ := transportOf(b); protocol == packet.ProtocolUDP || protocol == packet.ProtocolTCP {
			_, own := addressesOf(b.Bytes())
			w.reject(b, dropNoService, packet.ICMPError{Problem: packet.PortUnreachable, Source: own})
		} else {
			w.drop(b, dropNoService)
		}
	}
}

func (w *Worker) reject(b mbuf.Buf, why reason, e packet.ICMPError) {
	w.Reject(b, w.host.reasons[why], e)
}

// Reject is [Worker.Drop] that also tells the packet's sender, by way of the hop that it came
// from, if the RFCs and the rate allow. Without a Source, the error comes from that link's address.
func (w *Worker) Reject(b mbuf.Buf, why *eal.Counter, e packet.ICMPError) {
	defer w.Drop(b, why)
	budget := &w.errors
	if e.Problem == packet.TooBig {
		budget = &w.tooBigErrors
	}
	if budget.spent(w.now) {
		return
	}
	w.rejection = e // which a hook may change, without its escaping to the heap
	for _, hook := range slices.Backward(w.host.onError) {
		if !hook(w, b, &w.rejection) {
			budget.paidUntil += errorInterval // the hook may have sent its own
			return
		}
	}
	e, port := w.rejection, int(b.Port())
	if port >= len(w.links) { // the host's own
		return
	}
	if sender, _ := addressesOf(b.Bytes()); !e.Source.IsValid() {
		e.Source = w.source(port, sender)
	}
	const longestQuote = 1300
	cause := w.scratch[len(w.scratch)-longestQuote:]
	if message := e.AppendFrame(w.scratch[:0], cause[:b.CopyTo(cause, 0)]); len(message) > 0 {
		budget.paidUntil += errorInterval
		w.transmitCopy(port, message)
	}
}
