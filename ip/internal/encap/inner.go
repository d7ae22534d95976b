package encap

import (
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Payload is a packet that lacks only the tunnel's headers.
type Payload struct {
	mbuf.Buf
	Type         packet.EtherType
	TOS          uint8
	DontFragment bool
}

// EtherTypeEthernet is the type of a payload that is a frame.
const EtherTypeEthernet packet.EtherType = 0x6558

// Enter consumes a packet from [Set.Gather], and gives send the payloads that it becomes: cut to
// size, and with finished checksums. An IP packet takes a router's hop, and must fit mtu. A frame
// may be longer, because a bridge can only have the outer packet fragmented.
func (p *Path) Enter(w *host.Worker, b mbuf.Buf, mtu int, send func(Payload)) {
	ip, isIP := ParseIP(b.Bytes())
	out := Payload{Type: EtherTypeEthernet, TOS: ip.TOS} // RFC 6040's normal mode
	finish := func(b mbuf.Buf) {
		if !packet.FinishChecksum(b) || !p.Ethernet && !b.TrimFront(packet.EthernetLen) {
			w.Drop(b, p.set.badOffload)
			return
		}
		b.SetChecksum(mbuf.ChecksumUnknown)
		out.Buf = b
		send(out)
	}
	if p.Ethernet {
		var ok bool
		if b.Len() < packet.EthernetLen {
			w.Drop(b, p.set.Malformed)
			return
		} else if b, ok = packet.InsertVLAN(w.Cache(), b); !ok {
			w.Drop(b, p.set.NoBuffer)
			return
		}
	} else {
		if !isIP || !wholeIP(w, b, &ip) {
			w.Drop(b, p.set.notIP)
			return
		}
		fits := packet.LongestFrame(b) <= packet.EthernetLen+mtu
		if !p.hop(w, b, &ip, mtu) {
			return
		}
		out.Type, out.DontFragment = packet.Ethernet(b.Bytes()).Type(), ip.dontFragment && fits
		if !fits && !ip.dontFragment {
			if !packet.Fragment(w.Cache(), b, mtu, finish) {
				p.set.NoBuffer.Add(w.EAL(), 1)
			}
			return
		}
	}
	if b.SegmentSize() == 0 {
		finish(b)
	} else {
		p.set.Cut(w, b, finish)
	}
}

// hop lowers the TTL, or drops the packet and reports false.
func (p *Path) hop(w *host.Worker, b mbuf.Buf, ip *IP, mtu int) bool {
	const leastIPv6MTU = 1280
	limit := mtu
	if ip.Source.Is6() { // the outer packet is then fragmented (RFC 2473, section 7.1)
		limit = max(mtu, leastIPv6MTU)
	}
	switch {
	case !p.allows(ip.Source, ip.Destination):
		w.Drop(b, p.set.policy)
	case mtu <= 0:
		w.Reject(b, p.set.unreached, packet.ICMPError{Problem: packet.NetUnreachable})
	case ip.hops <= 1:
		w.Reject(b, p.set.timeExceeded, packet.ICMPError{Problem: packet.TimeExceeded})
	case ip.dontFragment && packet.LongestFrame(b) > packet.EthernetLen+limit:
		w.Reject(b, p.set.tooBig, packet.ICMPError{Problem: packet.TooBig, MTU: limit})
	case ip.Source.Is4():
		return packet.IPv4(ip.header).DecrementTTL()
	default:
		packet.IPv6(ip.header).SetHopLimit(ip.hops - 1)
		return true
	}
	return false
}

// Header returns the outer IP header for a payload.
func (p *Path) Header(payload Payload, protocol packet.Protocol) host.Header {
	return host.Header{Source: p.Local, Destination: p.Remote, Protocol: protocol, TOS: payload.TOS, DontFragment: payload.DontFragment}
}

// Leave turns a packet whose payload starts at an offset in its first segment into the inner
// frame. The payload's TOS is that of the outer header. It reports false if it consumed the packet.
func (p *Path) Leave(w *host.Worker, in Payload, at int) bool {
	b := in.Buf
	if !b.TrimFront(at) || p.Ethernet && len(b.Bytes()) < packet.EthernetLen {
		w.DropPayload(b, p.set.Malformed)
		return false
	}
	if b.Checksum() != mbuf.ChecksumUnfinished {
		b.SetChecksum(mbuf.ChecksumUnknown) // a verdict was on the outer one
	}
	b.SetPacketType(0)
	b.SetPort(mbuf.NoPort) // or the host would send its errors outside the tunnel
	if !p.Ethernet {
		packet.Ethernet(b.Prepend(packet.EthernetLen)).Encode(packet.EthernetFields{Destination: p.label, Source: p.label, Type: in.Type})
	}
	if _, stale := b.Headers(); stale {
		packet.ParseHeaders(b)
	}
	switch ip, isIP := ParseIP(b.Bytes()); {
	case !p.Ethernet && (!isIP || !wholeIP(w, b, &ip)):
		w.Drop(b, p.set.Malformed)
	case isIP && !ip.inheritECN(in.TOS):
		w.Drop(b, p.set.congested)
	case p.Ethernet:
		return true
	case !p.allows(ip.Destination, ip.Source) || !w.Routable(ip.Source):
		w.Drop(b, p.set.policy)
	case w.Routable(ip.Destination):
		return true
	case !w.Owns(ip.Destination):
		w.Drop(b, p.set.policy)
	case packet.ReplyToEcho(b, ip.Destination):
		p.Reply(w, b)
	default:
		return true
	}
	return false
}

// inheritECN follows RFC 6040, section 4.2. It reports false if only a drop can signal congestion.
func (ip *IP) inheritECN(outerTOS uint8) bool {
	const notECT, ect1, ect0, ce = 0, 1, 2, 3
	outer, inner := outerTOS&ce, ip.TOS&ce
	if inner == notECT {
		return outer != ce
	}
	if outer != ce && (outer != ect1 || inner != ect0) {
		return true
	}
	if tos := ip.TOS&^ce | outer; ip.Source.Is4() {
		v4 := packet.IPv4(ip.header)
		v4.SetChecksum(packet.UpdateChecksum(v4.Checksum(), []byte{0, ip.TOS}, []byte{0, tos}))
		v4.SetTOS(tos)
	} else {
		packet.IPv6(ip.header).SetTrafficClass(tos)
	}
	return true
}

// Batch collects the packets that leave one tunnel in a row.
type Batch[T comparable] struct {
	tunnel T
	n      int
	bufs   [host.BurstSize]mbuf.Buf
}

// Add first flushes the batch if it is full, or another tunnel's.
func (q *Batch[T]) Add(tunnel T, b mbuf.Buf, deliver func(T, []mbuf.Buf)) {
	if tunnel != q.tunnel || q.n == len(q.bufs) {
		q.Flush(deliver)
	}
	q.tunnel, q.bufs[q.n] = tunnel, b
	q.n++
}

// Flush delivers the packets, if there are any.
func (q *Batch[T]) Flush(deliver func(T, []mbuf.Buf)) {
	if n := q.n; n > 0 {
		q.n = 0
		deliver(q.tunnel, q.bufs[:n])
	}
}
