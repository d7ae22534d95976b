package nat

import (
	"errors"
	"net/netip"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ip/conntrack"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

// direction is what the table holds for each half of a connection.
type direction struct {
	translation
	fromInside bool
}

type tracked = conntrack.Packet[direction]

// Forward takes the results of a host.Worker.Receive, and translates and forwards them. It returns
// the local packets that are not the NAT's business, as a prefix of local. Call it on every turn,
// even with no packets, as it also ends idle connections.
//
// IPv6, and packets between inside links, are forwarded unchanged.
func (n *NAT) Forward(w *host.Worker, local, transit []mbuf.Buf) (rest []mbuf.Buf) {
	state := &n.workers[w.EAL().Index()]
	if w.EAL().Index() == 0 && w.Now() >= state.nextExpiry {
		n.expire(w, state)
	}
	if transit = n.refuseInbound(w, transit); len(transit) > 0 {
		n.connections.Track(transit, w.Now(), state.packets[:])
		for i, b := range transit {
			if p := &state.packets[i]; (p.State > conntrack.New || n.leaves(w, b)) && !n.translate(w, state, b, p) {
				transit[i] = mbuf.Buf{}
			}
		}
		w.Forward(transit)
	}
	if len(local) == 0 {
		return nil
	}
	n.connections.Track(local, w.Now(), state.packets[:])
	rest, translated := local[:0], state.translated[:0]
	for i, b := range local {
		if p := &state.packets[i]; p.State <= conntrack.New && !n.claims(b, p) {
			rest = append(rest, b)
		} else if n.translate(w, state, b, p) {
			translated = append(translated, b)
		}
	}
	w.Forward(translated)
	return rest
}

// claims reports whether a local packet of no connection is for a port that the NAT gives out.
// Without a connection, an ICMP message may be the program's.
func (n *NAT) claims(b mbuf.Buf, p *tracked) bool {
	to := p.Key.Destination()
	return p.State == conntrack.New && packet.Ethernet(b.Bytes()).Type() == packet.EtherTypeIPv4 && !p.Related &&
		p.Key.Protocol() != packet.ProtocolICMP && n.mappings.spaces[to.Addr()] != nil && !n.mappings.reserved[to.Port()]
}

// refuseInbound drops IPv4 that the outside link would have routed, before it can touch a connection.
func (n *NAT) refuseInbound(w *host.Worker, transit []mbuf.Buf) []mbuf.Buf {
	kept := transit[:0]
	for _, b := range transit {
		if int(b.Port()) == n.outside && packet.Ethernet(b.Bytes()).Type() == packet.EtherTypeIPv4 {
			w.Drop(b, n.unsolicited)
		} else {
			kept = append(kept, b)
		}
	}
	return kept
}

// leaves reports whether a packet is IPv4 on its way to the outside link.
func (n *NAT) leaves(w *host.Worker, b mbuf.Buf) bool {
	frame := packet.Ethernet(b.Bytes())
	if frame.Type() != packet.EtherTypeIPv4 {
		return false
	}
	link, routed := w.LinkTo(packet.IPv4(frame.Payload()).Destination())
	return routed && link == n.outside
}

// translate opens the packet's connection if need be, and rewrites the packet. Otherwise it drops
// it, and reports false.
func (n *NAT) translate(w *host.Worker, state *workerState, b mbuf.Buf, p *tracked) bool {
	var why *eal.Counter
	fromInside := int(b.Port()) != n.outside
	if p.State <= conntrack.New {
		why = n.openFor(w, b, p, fromInside)
	}
	switch {
	case why != nil:
	case p.Value.fromInside != fromInside:
		why = n.spoofed
	case !p.Related:
		if p.Value.apply(b, p.Transport); fromInside && b.Len() > packet.EthernetLen+neverFragmented {
			state.ids.renumber(b.Bytes()[packet.EthernetLen:])
		}
		return true
	case p.Value.applyToError(b, p.Transport, fromInside):
		return true
	default:
		why = n.invalid
	}
	if fromInside && (why == n.full || why == n.noPort) { // RFC 5508, REQ-8
		w.Reject(b, why, packet.ICMPError{Problem: packet.Prohibited})
	} else {
		w.Drop(b, why)
	}
	return false
}

// openFor returns why the packet can have no connection, or nil. Unsolicited packets take no lock.
func (n *NAT) openFor(w *host.Worker, b mbuf.Buf, p *tracked, fromInside bool) *eal.Counter {
	if p.State == conntrack.Untracked {
		return n.unsupported
	}
	if to := (endpointKey{endpointOf(p.Key.Destination()), uint16(p.Key.Protocol())}); !fromInside && (!p.CanOpen || !n.open && !n.mappings.forwarded[to]) {
		return n.unsolicited
	}
	if link, routed := w.LinkTo(p.Key.Source().Addr()); fromInside != (routed && link != n.outside) {
		return n.spoofed // replies would go the wrong way
	}
	why := n.invalid
	if p.CanOpen {
		n.mu.Lock()
		why = n.start(w, p, fromInside)
		n.mu.Unlock()
	}
	if why == n.invalid { // unless an earlier packet has just opened it
		var again [1]tracked
		if n.connections.Track([]mbuf.Buf{b}, w.Now(), again[:]); again[0].State > conntrack.New {
			*p = again[0]
			return nil
		}
	}
	return why
}

// start needs n.mu. A packet from inside to an outside address is a hairpin, and has both its ends translated.
func (n *NAT) start(w *host.Worker, p *tracked, fromInside bool) *eal.Counter {
	m, protocol, source, destination := &n.mappings, p.Key.Protocol(), p.Key.Source(), p.Key.Destination()
	var room [2]netip.AddrPort
	held := room[:0]
	defer func() {
		for _, outside := range held {
			m.release(protocol, outside)
		}
	}()
	toInside := m.spaces[destination.Addr()] != nil
	if toInside {
		o := m.owner(protocol, destination)
		if o.users == 0 {
			return n.unsolicited
		}
		o.users++
		held, destination = append(held, destination), o.inside.addrPort()
	}
	if fromInside {
		var ok bool
		if source, ok = m.acquire(protocol, source); !ok {
			return n.noPort
		}
		held = append(held, source)
	}
	reply := table.FlowKeyFrom(protocol, destination, source)
	there, back := direction{translationTo(source, destination), fromInside}, direction{translationTo(p.Key.Destination(), p.Key.Source()), toInside}
	switch err := n.connections.Open(p, there, reply, back, w.Now()); {
	case errors.Is(err, table.ErrFull):
		return n.full
	case err != nil:
		return n.invalid
	}
	for _, outside := range held {
		m.owner(protocol, outside).users += 2 // see ended
	}
	n.opened.Add(w.EAL(), 1)
	return nil
}

// untranslate makes the host's ICMP errors go to, and quote, what the sender knows.
func (n *NAT) untranslate(w *host.Worker, cause mbuf.Buf, _ *packet.ICMPError) bool {
	if key, transport, ok := conntrack.KeyOf(cause.Bytes()); ok {
		if back, found := n.connections.Lookup(key.Reverse(), w.Now()); found {
			undo := translationTo(back.destination(), back.source())
			undo.apply(cause, transport)
		}
	}
	return true
}
