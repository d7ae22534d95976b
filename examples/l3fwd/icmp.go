package main

import (
	"net/netip"
	"time"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// A budget allows an error every errorInterval, after a first errorBurst.
type budget struct{ paidUntil time.Time }

const errorInterval, errorBurst = time.Millisecond, 100

func (b *budget) spent(now time.Time) bool {
	if b.paidUntil.Before(now) {
		b.paidUntil = now
	}
	return b.paidUntil.Sub(now) >= errorBurst*errorInterval
}

var allNodes, allRouters = netip.IPv6LinkLocalAllNodes(), netip.IPv6LinkLocalAllRouters()

// deliver takes a packet for the router's own address. Like an error, the answer
// goes back to the previous hop, and so needs no route or neighbour.
func (w *worker) deliver(b mbuf.Buf, own netip.Addr) {
	ip := b.Bytes()[packet.EthernetLen:]
	protocol := packet.IPv4(ip).Protocol()
	if own.Is6() {
		protocol, _ = packet.IPv6(ip).Transport()
	}
	switch {
	case protocol == packet.ProtocolUDP || protocol == packet.ProtocolTCP:
		w.reject(b, dropNoService, packet.ICMPError{Problem: packet.PortUnreachable, Source: own})
	case packet.ReplyToEcho(b, own):
		packet.Ethernet(b.Bytes()).SetSource(w.links[b.Port()].mac)
		w.tx[b.Port()].Buffer(b)
	default:
		w.drop(b, dropNoService)
	}
}

// deliverGroup takes a multicast or broadcast, which is never forwarded.
func (w *worker) deliverGroup(port int, b mbuf.Buf, source, group netip.Addr) {
	if group == allNodes || group == allRouters {
		w.deliver(b, w.source(port, source))
	} else {
		w.drop(b, dropGroup)
	}
}

// deliverLinkLocal takes a packet from or to an address that must stay on its link.
func (w *worker) deliverLinkLocal(port int, b mbuf.Buf, destination netip.Addr) {
	if w.links[port].owns(destination) {
		w.deliver(b, destination)
	} else {
		w.drop(b, dropLinkLocal)
	}
}

// reject drops a packet and tells its sender, if the rules and the rate allow.
func (w *worker) reject(b mbuf.Buf, why reason, e packet.ICMPError) {
	defer w.drop(b, why)
	budget := &w.errors
	if e.Problem == packet.TooBig {
		budget = &w.tooBigErrors
	}
	if budget.spent(w.now) {
		return
	}
	frame, port := packet.Ethernet(b.Bytes()), int(b.Port())
	if !e.Source.IsValid() {
		sender := packet.IPv4(frame.Payload()).Source()
		if frame.Type() == packet.EtherTypeIPv6 {
			sender = packet.IPv6(frame.Payload()).Source()
		}
		e.Source = w.source(port, sender)
	}
	if message := e.AppendFrame(w.scratch[:0], frame); len(message) > 0 {
		budget.paidUntil = budget.paidUntil.Add(errorInterval)
		w.send(port, message)
	}
}
