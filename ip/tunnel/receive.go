package tunnel

import (
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/internal/encap"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// arrivals is one worker's own.
type arrivals struct {
	encap.Batch[*Tunnel]
	key    key // of the last lookup
	tunnel *Tunnel
}

// Receive takes the tunnels' packets out of the local burst of host.Worker.Receive, and returns the
// others in the same slice. It calls deliver with bursts of the inner packets, each from one tunnel.
// Deliver owns the packets, but not the slice, and must not call Receive.
//
// An inner packet may be a chain, or still to be segmented, which sending takes care of. An IP
// tunnel's packets are checked, and ready for host.Worker.Forward, whose ICMP errors then go back through it.
func (e *Endpoint) Receive(w *host.Worker, local []mbuf.Buf, deliver func(from *Tunnel, inner []mbuf.Buf)) (others []mbuf.Buf) {
	a := &e.arrivals[w.Index()]
	others = local[:0]
	for _, b := range local {
		b, ok := e.set.Gather(w, b)
		if !ok {
			continue
		}
		outer, _ := encap.ParseIP(b.Bytes())
		from := e.endsOf(b, &outer)
		open := func(b mbuf.Buf) {
			if t := e.open(w, a, b, &outer, from); t != nil {
				a.Add(t, b, deliver)
			}
		}
		switch start, _, _ := b.UnfinishedChecksum(); {
		case from.kind == 0:
			others = append(others, b)
		case b.SegmentSize() != 0 && start == outer.Transport: // datagrams that Linux has merged
			e.set.Cut(w, b, open)
		default:
			open(b)
		}
	}
	a.Flush(deliver)
	return others
}

// endsOf returns no kind for a packet that is not of a protocol and port in use.
func (e *Endpoint) endsOf(b mbuf.Buf, outer *encap.IP) ends {
	from := ends{local: outer.Destination, remote: outer.Source}
	switch {
	case outer.Protocol == packet.ProtocolUDP:
		from.port = packet.UDP(b.Bytes()[outer.Transport:]).DestinationPort()
		from.kind = e.ports[from.port]
	case e.gre && outer.Protocol == packet.ProtocolGRE:
		from.kind = GRE
	case e.ip && (outer.Protocol == packet.ProtocolIPv4 || outer.Protocol == packet.ProtocolIPv6):
		from.kind = IPIP
	}
	return from
}

// open turns b into the inner packet and returns its tunnel, or consumes b and returns nil.
func (e *Endpoint) open(w *host.Worker, a *arrivals, b mbuf.Buf, outer *encap.IP, from ends) *Tunnel {
	at, h, v := parseOuter(b, outer, from.kind)
	if k := (key{from, h.id, h.payload == encap.EtherTypeEthernet}); k != a.key {
		a.key, a.tunnel = k, e.byKey[k]
	}
	switch t := a.tunnel; {
	case v == malformed:
		w.Drop(b, e.set.Malformed)
	case v == unsupported:
		w.Drop(b, e.unsupported)
	case v == data && t == nil || v == echo && !e.peers[from]:
		w.Drop(b, e.set.Unknown)
	case !intact(b, outer, h.summed):
		w.Drop(b, e.badChecksum)
	case v == echo:
		e.answerEcho(w, b, outer, h.sequence)
	case t.path.Leave(w, encap.Payload{Buf: b, Type: h.payload, TOS: outer.TOS}, at+h.length):
		return t
	}
	return nil
}

// parseOuter also returns where the tunnel's header starts.
func parseOuter(b mbuf.Buf, outer *encap.IP, kind Kind) (at int, h header, v verdict) {
	switch at = outer.Transport; outer.Protocol {
	case packet.ProtocolIPv4:
		return at, header{payload: packet.EtherTypeIPv4}, data
	case packet.ProtocolIPv6:
		return at, header{payload: packet.EtherTypeIPv6}, data
	case packet.ProtocolUDP:
		udp := packet.UDP(b.Bytes()[min(at, len(b.Bytes())):])
		if len(udp) < packet.UDPLen || udp.TotalLen() != b.Len()-at && b.SegmentSize() == 0 {
			return at, h, malformed
		}
		at += packet.UDPLen
	}
	size := b.Len() - at
	if b.SegmentSize() != 0 { // the lengths may be those of one frame, or left out
		size = 0
	}
	h, v = parse(kind, b.Bytes()[at:], size)
	return at, h, v
}

// intact checks the outer checksum. UDP may go without in IPv6 too, as both addresses are known (RFC 6936).
func intact(b mbuf.Buf, outer *encap.IP, greSummed bool) bool {
	var pseudo uint16
	switch udp := outer.Protocol == packet.ProtocolUDP; {
	case b.Checksum() == mbuf.ChecksumUnfinished, !udp && !greSummed:
		return true
	case udp && (b.Checksum() == mbuf.ChecksumGood || packet.UDP(b.Bytes()[outer.Transport:]).Checksum() == 0):
		return true
	case udp:
		pseudo = packet.PseudoHeaderSum(outer.Source, outer.Destination, packet.ProtocolUDP, b.Len()-outer.Transport)
	}
	return packet.ChecksumFrom(b, outer.Transport, pseudo) == 0
}

// answerEcho follows 3GPP TS 29.281, section 7.2.2.
func (e *Endpoint) answerEcho(w *host.Worker, request mbuf.Buf, outer *encap.IP, sequence uint16) {
	udp := packet.UDP(request.Bytes()[outer.Transport:])
	own, peer := udp.DestinationPort(), udp.SourcePort()
	w.Cache().Free(request)
	response := [...]byte{packet.UDPLen: gtpVersion1 | gtpHasSequence, gtpEchoResponse, 0, 6, 0, 0, 0, 0, byte(sequence >> 8), byte(sequence), 0, 0, gtpRecovery, 0}
	b, ok := w.Cache().Alloc()
	if !ok || !w.Cache().Write(b, response[:]) {
		w.DropPayload(b, e.set.NoBuffer)
		return
	}
	h := host.Header{Source: outer.Destination, Destination: outer.Source, Protocol: packet.ProtocolUDP}
	encodeUDP(b, &h, own, peer)
	w.SendPayload(b, h)
}
