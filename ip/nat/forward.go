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

type tracked = conntrack.Packet[translation]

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
	if len(transit) > 0 {
		n.connections.Track(transit, w.Now(), state.packets[:])
		for i, b := range transit {
			if why := n.translateTransit(w, b, &state.packets[i]); why != nil {
				w.Drop(b, why)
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
		} else if why := n.translate(w, b, p); why != nil {
			w.Drop(b, why)
		} else {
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

// translateTransit returns why to drop a packet, or nil to forward it.
func (n *NAT) translateTransit(w *host.Worker, b mbuf.Buf, p *tracked) *eal.Counter {
	frame := packet.Ethernet(b.Bytes())
	switch {
	case frame.Type() != packet.EtherTypeIPv4:
		return nil
	case int(b.Port()) == n.outside:
		return n.unsolicited
	case p.State > conntrack.New:
		return n.translate(w, b, p)
	}
	switch link, routed := w.LinkTo(packet.IPv4(frame.Payload()).Destination()); {
	case !routed || link != n.outside:
		return nil
	case p.State == conntrack.Untracked:
		return n.unsupported
	}
	return n.translate(w, b, p)
}

// translate opens the packet's connection if need be, and rewrites the packet.
func (n *NAT) translate(w *host.Worker, b mbuf.Buf, p *tracked) *eal.Counter {
	fromInside := int(b.Port()) != n.outside
	if p.State == conntrack.New {
		if why := n.openFor(w, b, p, fromInside); why != nil {
			return why
		}
	}
	switch {
	case p.Value.fromInside(p.Key) != fromInside:
		return n.spoofed
	case !p.Related:
		p.Value.apply(b, p.Transport)
	case !p.Value.applyToError(b, p.Transport, fromInside):
		return n.invalid
	}
	return nil
}

func (n *NAT) openFor(w *host.Worker, b mbuf.Buf, p *tracked, fromInside bool) *eal.Counter {
	link, routed := w.LinkTo(p.Key.Source().Addr())
	switch {
	case !p.CanOpen && fromInside:
		return n.invalid
	case !p.CanOpen:
		return n.unsolicited
	case fromInside != (routed && link != n.outside): // or replies would go the wrong way
		return n.spoofed
	}
	n.mu.Lock()
	why := n.start(w, p, fromInside)
	n.mu.Unlock()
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
	if m.spaces[destination.Addr()] != nil {
		o := m.owner(protocol, destination)
		if o.users == 0 || !o.forwarded && !n.open && !fromInside {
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
	switch err := n.connections.Open(p, translationTo(source, destination), reply, translationTo(p.Key.Destination(), p.Key.Source()), w.Now()); {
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
			translationTo(back.destination(), back.source()).apply(cause, transport)
		}
	}
	return true
}
