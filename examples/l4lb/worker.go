package main

import (
	"errors"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ip/conntrack"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

const (
	askGap     = 100 * time.Microsecond // between two back ends, or their answers would overflow a queue
	answerTime = 3 * time.Second        // how long a back end has for its first answer
)

// path is what one direction of a connection gets. Replies go back to the hop that
// the client's packets come from, so the balancer needs no routes.
type path struct {
	key      table.FlowKey // once translated
	from, to packet.MAC    // the hops before and after the balancer
}

type tracked = conntrack.Packet[path]

// worker may get either direction of any connection.
type worker struct {
	*balancer
	*host.Worker
	current *config
	opened  int
	packets [host.BurstSize]tracked

	// The first worker goes round the back ends.
	asked   int
	nextAsk time.Duration
}

func (lb *balancer) work(hw *host.Worker) error {
	w := &worker{balancer: lb, Worker: hw}
	for w.Running() && w.Err() == nil { // a balancer needs both ports
		if w.current = lb.config.Load(); w.EAL().Index() == 0 && w.Now() >= w.nextAsk {
			w.askNext()
			for w.connections.Expire(w.Now()) {
			}
		}
		w.input(front, w.Frames(front))
		w.input(back, w.Frames(back))
	}
	lb.openedBy[w.EAL().Index()] = w.opened
	return nil
}

// askNext notes a back end's MAC, which the host finds and keeps current.
func (w *worker) askNext() {
	w.asked, w.nextAsk = (w.asked+1)%len(w.current.backends), w.Now()+askGap
	server := w.current.backends[w.asked]
	if _, mac, ok := w.Resolve(w.current.gateway, server.addr.Addr()); ok {
		if known := server.mac.Load(); known == nil || *known != mac {
			server.mac.Store(new(mac))
		}
	}
}

func (w *worker) input(side int, frames []mbuf.Buf) {
	if len(frames) == 0 {
		return
	}
	if w.linkLocal.Load() {
		frames = slices.DeleteFunc(frames, func(b mbuf.Buf) bool { return w.takeLinkLocal(side, b) })
	}
	local, transit := w.Input(side, frames)
	if side == back {
		w.Refuse(local)
		w.balance(back, transit)
		return
	}
	w.balance(front, local)
	for _, b := range transit {
		w.Drop(b, w.notOurs)
	}
}

// takeLinkLocal balances a packet that the host would keep on its link.
func (w *worker) takeLinkLocal(side int, b mbuf.Buf) bool {
	frame := packet.Ethernet(b.Bytes())
	key, _ := table.FlowKeyOf(frame)
	_, tagged := b.VLAN()
	if tagged || frame.Type().IsVLAN() || frame.Destination() != w.macs[side] || frame.Source().IsMulticast() || !isBalanced(key) ||
		!key.Source().Addr().IsLinkLocalUnicast() && !key.Destination().Addr().IsLinkLocalUnicast() {
		return false
	}
	b.SetPort(uint16(side))
	w.balance(side, []mbuf.Buf{b})
	return true
}

func isBalanced(key table.FlowKey) bool {
	return key.Protocol() == packet.ProtocolTCP || key.Protocol() == packet.ProtocolUDP
}

func (w *worker) balance(side int, bufs []mbuf.Buf) {
	w.connections.Track(bufs, w.Now(), w.packets[:])
	for i, b := range bufs {
		if why := w.place(side, b, &w.packets[i]); why != nil {
			w.Drop(b, why)
		} else {
			w.forward(b, &w.packets[i], front+back-side)
		}
	}
}

// place gives a packet its path, or returns why to drop it. Any of a client's packets may
// open a connection, so connections outlive a restart of the balancer.
func (w *worker) place(side int, b mbuf.Buf, p *tracked) *eal.Counter {
	known, hop := p.State > conntrack.New, packet.Ethernet(b.Bytes()).Source()
	switch {
	case !isBalanced(p.Key) || (side == front) != (p.Key.Destination() == w.current.service) || !known && (side == back || p.Related):
		return w.notOurs
	case p.Related:
		return nil
	case known && side == front && w.startsOver(b, p):
		w.connections.Forget(p.Key)
	case known && hop != p.Value.from: // another router has taken over
		w.connections.Forget(p.Key)
		return w.open(p, path{p.Value.key, hop, p.Value.to})
	case known:
		return nil
	}
	// For the sake of restarts too, a back end keeps its clients while its first answer may be on the way.
	server := choose(w.current.backends, p.Key.Source(), w.Now() < w.started+answerTime)
	if server == nil || server.mac.Load() == nil {
		return w.noBackend
	}
	why := w.open(p, path{table.FlowKeyFrom(p.Key.Protocol(), p.Key.Source(), server.addr), hop, *server.mac.Load()})
	if why == nil && p.State != conntrack.New {
		w.opened++
		w.openedInAll.Add(w.EAL(), 1)
	}
	return why
}

// startsOver reports whether a client's SYN reuses the ports of a connection that is not established.
func (w *worker) startsOver(b mbuf.Buf, p *tracked) bool {
	return p.Key.Protocol() == packet.ProtocolTCP && packet.TCP(b.Bytes()[p.Transport:]).Flags()&(packet.TCPSyn|packet.TCPAck) == packet.TCPSyn &&
		!w.connections.Established(p.Key)
}

// open leaves the packet New, but with its path, if an earlier packet has just opened the connection.
func (w *worker) open(p *tracked, way path) *eal.Counter {
	p.State = conntrack.New
	err := w.connections.Open(p, way, way.key.Reverse(), path{p.Key.Reverse(), way.to, way.from}, w.Now())
	found := err == nil
	if errors.Is(err, conntrack.ErrExists) {
		p.Value, found = w.connections.Lookup(p.Key, w.Now())
	}
	if !found {
		return w.tableFull
	}
	return nil
}

// forward translates a packet, and sends it out of a port.
func (w *worker) forward(b mbuf.Buf, p *tracked, to int) {
	frame, mtu := packet.Ethernet(b.Bytes()), w.mtus[to]
	tooLong, is4 := packet.LongestFrame(b) > packet.EthernetLen+mtu, frame.Type() == packet.EtherTypeIPv4
	// IPv6 is cut only if it may have come in fragments, which the host has joined.
	mayCut := is4 && !packet.IPv4(frame.Payload()).DontFragment() || !is4 && to == back && b.Chained() && p.Key.Protocol() == packet.ProtocolUDP
	if tooLong && !mayCut {
		w.Reject(b, w.tooBig, packet.ICMPError{Problem: packet.TooBig, MTU: mtu})
		return
	}
	if w.fixChecksums {
		packet.RepairChecksum(b)
	}
	if !translate(b, p, to) {
		w.Drop(b, w.malformed)
		return
	}
	frame.SetSource(w.macs[to])
	frame.SetDestination(p.Value.to)
	switch {
	case !tooLong:
		w.Transmit(to, b)
	case !is4:
		w.Send(b)
	case !packet.Fragment(w.Cache(), b, mtu, func(piece mbuf.Buf) { w.Transmit(to, piece) }):
		w.tooBig.Add(w.EAL(), 1)
	}
}
