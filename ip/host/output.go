package host

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

const maxPacket = 65535

// Header is what [Worker.SendPayload] puts in front of a payload.
type Header struct {
	Source, Destination netip.Addr
	Protocol            packet.Protocol
	TTL                 uint8 // 64 if it is zero
	TOS                 uint8 // or IPv6's traffic class
	FlowLabel           uint32
	// DontFragment has an IPv4 packet dropped, here or on the way, if it is too long.
	DontFragment bool
}

// SendPayload is [Worker.Send] for a buffer that holds only what follows the IP header.
func (w *Worker) SendPayload(b mbuf.Buf, h Header) {
	length, kind := packet.IPv6Len, packet.EtherTypeIPv6
	stated := b.Len()
	if h.Destination.Is4() {
		length, kind, stated = packet.IPv4Len, packet.EtherTypeIPv4, stated+packet.IPv4Len
	}
	switch {
	case stated > maxPacket:
		w.DropPayload(b, w.host.reasons[dropTooBig])
		return
	case h.Source.BitLen() != h.Destination.BitLen() || !h.Source.IsValid():
		w.DropPayload(b, w.host.reasons[dropNoRoute])
		return
	}
	b, frame := w.Prepend(b, packet.EthernetLen+length)
	if frame == nil {
		return
	}
	if h.TTL == 0 {
		h.TTL = 64
	}
	if ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Type: kind}); kind == packet.EtherTypeIPv4 {
		w.nextID++
		v4 := packet.IPv4(ip)
		v4.Encode(packet.IPv4Fields{Source: h.Source, Destination: h.Destination, Protocol: h.Protocol, TTL: h.TTL, TOS: h.TOS, ID: w.nextID, DontFragment: h.DontFragment})
		v4.SetTotalLen(uint16(stated))
		v4.FillChecksum()
	} else {
		v6 := packet.IPv6(ip)
		v6.Encode(packet.IPv6Fields{Source: h.Source, Destination: h.Destination, NextHeader: h.Protocol, HopLimit: h.TTL, TrafficClass: h.TOS, FlowLabel: h.FlowLabel})
		v6.SetPayloadLen(uint16(stated))
	}
	w.Send(b)
}

// Prepend returns a packet with n more bytes in front, and those bytes. It takes another buffer if
// the headroom is short. If the pool is empty, it drops the packet and returns no bytes.
func (w *Worker) Prepend(b mbuf.Buf, n int) (mbuf.Buf, []byte) {
	if room := b.Prepend(n); room != nil {
		return b, room
	}
	head, ok := w.cache.Alloc()
	if !ok || head.Append(n) == nil {
		w.cache.Free(head)
		w.DropPayload(b, w.host.reasons[dropNoBuffer])
		return mbuf.Buf{}, nil
	}
	head.Chain(b)
	return head, head.Bytes()
}

// Send routes a packet of the host's own, and fills in its Ethernet addresses. It fragments one
// that exceeds the [Worker.PathMTU], unless that is IPv4 with DontFragment, which is dropped. A
// packet for a link-local address leaves by the link of its source. Groups cannot be sent to.
func (w *Worker) Send(b mbuf.Buf) {
	b, writable := w.cache.MakeWritable(b)
	b.SetPort(mbuf.NoPort)
	source, destination := addressesOf(b.Bytes())
	next, gateway, found := w.nextHop(source, destination)
	switch {
	case !writable:
		w.drop(b, dropNoBuffer)
	case !found:
		w.drop(b, dropNoRoute)
	default:
		w.fit(b, w.mtuTo(next.port, destination), func(b mbuf.Buf) { w.toNeighbour(b, next, gateway) })
	}
}

// addressesOf returns zeros unless the frame holds an IP header.
func addressesOf(frame packet.Ethernet) (source, destination netip.Addr) {
	switch v4, v6 := packet.IPv4(frame.Payload()), packet.IPv6(frame.Payload()); {
	case frame.Type() == packet.EtherTypeIPv4 && len(v4) >= packet.IPv4Len:
		return v4.Source(), v4.Destination()
	case frame.Type() == packet.EtherTypeIPv6 && len(v6) >= packet.IPv6Len:
		return v6.Source(), v6.Destination()
	}
	return source, destination
}

// nextHop also returns the gateway's number, or hopNone if the destination is on the link.
func (f *fib) nextHop(source, destination netip.Addr) (next peer, gateway table.NextHop, found bool) {
	if !destination.IsValid() || martian(destination) || f.reservedAs(destination) != hopNone {
		return next, hopNone, false
	}
	if linkLocal6(destination) {
		for port := range f.links {
			if f.links[port].owns(source.WithZone("")) {
				return peer{port, destination.WithZone("")}, hopNone, true
			}
		}
		return next, hopNone, false
	}
	to := f.lookup(destination)
	if to == table.NoRoute {
		return next, hopNone, false
	}
	next, gateway = f.hopFor(to, destination)
	return next, gateway, true
}

// Source returns the address to send from to a destination, or zero if no route leads there.
func (w *Worker) Source(destination netip.Addr) netip.Addr { return w.sourceFor(destination) }

// Source is [Worker.Source] for any goroutine. It is slower.
func (h *Host) Source(destination netip.Addr) netip.Addr {
	h.reading.RLock()
	defer h.reading.RUnlock()
	return h.current.Load().sourceFor(destination)
}

func (f *fib) sourceFor(destination netip.Addr) netip.Addr {
	next, _, found := f.nextHop(netip.Addr{}, destination)
	switch {
	case !found:
		return netip.Addr{}
	case linkLocal6(next.addr):
		return f.source(next.port, destination)
	}
	return f.source(next.port, next.addr)
}

// LinkTo returns the link that a destination's packets leave by, if a route leads there.
func (w *Worker) LinkTo(destination netip.Addr) (link int, routed bool) {
	next, _, routed := w.nextHop(netip.Addr{}, destination)
	return next.port, routed
}

// LinkTo is [Worker.LinkTo] for any goroutine. It is slower.
func (h *Host) LinkTo(destination netip.Addr) (link int, routed bool) {
	h.reading.RLock()
	defer h.reading.RUnlock()
	next, _, routed := h.current.Load().nextHop(netip.Addr{}, destination)
	return next.port, routed
}

// PathMTU returns the length of the longest IP packet that is known to reach a destination whole,
// or 0 if no route leads there.
func (w *Worker) PathMTU(source, destination netip.Addr) int {
	if next, _, found := w.nextHop(source, destination); found {
		return w.mtuTo(next.port, destination)
	}
	return 0
}

func (w *Worker) mtuTo(port int, destination netip.Addr) int {
	return min(w.links[port].mtu, w.host.paths.get(destination, w.now))
}

// Resolve returns the link and the Ethernet address that a destination's packets go to, for a
// program that builds its own frames. It reports false while the next hop is being asked for, or
// if there is no route. Call it at least every few seconds to keep the answer current.
func (w *Worker) Resolve(source, destination netip.Addr) (link int, mac packet.MAC, ok bool) {
	next, gateway, found := w.nextHop(source, destination)
	if !found {
		return 0, mac, false
	}
	if mac, ok = w.find(next).use(); !ok {
		w.host.neighbours.Lock()
		defer w.host.neighbours.Unlock()
		mac, ok = w.findOrAsk(next, gateway != hopNone).use()
	}
	return next.port, mac, ok
}

// toNeighbour sends a packet that fits the link, or holds it.
func (w *Worker) toNeighbour(b mbuf.Buf, next peer, gateway table.NextHop) {
	n := w.find(next)
	mac, ok := n.use()
	if !ok {
		w.resolve(b, next, gateway != hopNone)
		return
	}
	if gateway != hopNone && w.gateways[gateway].Load() != n {
		w.gateways[gateway].Store(n)
	}
	w.transmitTo(b, next.port, mac)
}

// transmitTo fragments a forwarded IPv4 packet, if it must.
func (w *Worker) transmitTo(b mbuf.Buf, port int, to packet.MAC) {
	e, l := packet.Ethernet(b.Bytes()), &w.links[port]
	e.SetDestination(to)
	e.SetSource(l.mac)
	w.fit(b, l.mtu, w.tx[port].Buffer)
}

// fit gives send the packet, or its fragments.
func (w *Worker) fit(b mbuf.Buf, mtu int, send func(mbuf.Buf)) {
	switch e := packet.Ethernet(b.Bytes()); {
	case packet.LongestFrame(b) <= packet.EthernetLen+mtu:
		send(b)
	case e.Type() == packet.EtherTypeIPv4 && packet.IPv4(e.Payload()).DontFragment():
		w.drop(b, dropTooBig)
	case e.Type() == packet.EtherTypeIPv4 && packet.Fragment(w.cache, b, mtu, send):
	case e.Type() == packet.EtherTypeIPv6 && w.fragmentIPv6(b, mtu, send):
	default:
		w.host.reasons[dropNotFragmented].Add(w.eal, 1)
	}
}

// fragmentIPv6 is packet.Fragment for IPv6, in which only the sender may do it.
func (w *Worker) fragmentIPv6(b mbuf.Buf, mtu int, send func(mbuf.Buf)) bool {
	if b.SegmentSize() == 0 {
		defer w.cache.Free(b)
		return packet.FinishChecksum(b) && w.cutIPv6(b, mtu, send)
	}
	for ok := true; ok; {
		var frame [1]mbuf.Buf
		if ok = packet.Segment(w.cache, b, frame[:]) == 1; ok {
			if w.fit(frame[0], mtu, send); packet.SegmentCount(b) == 1 {
				w.cache.Free(b)
				return true
			}
			b, ok = packet.SkipSegments(w.cache, b, 1)
		}
	}
	w.cache.Free(b)
	return false
}

// cutIPv6 follows RFC 8200, section 4.5. It refuses a packet with headers that every fragment would need.
func (w *Worker) cutIPv6(b mbuf.Buf, mtu int, send func(mbuf.Buf)) bool {
	const hopByHop, routing, fragmentHeader, destinationOptions = 0, 43, 44, 60
	const fixed, unit = packet.EthernetLen + packet.IPv6Len, 8
	var headers [fixed + unit]byte
	ip := packet.IPv6(headers[packet.EthernetLen:b.CopyTo(headers[:], 0)])
	next, most := ip.NextHeader(), (mtu-packet.IPv6Len-unit)&^(unit-1)
	if most <= 0 || b.Len()-fixed > maxPacket || next == hopByHop || next == routing || next == fragmentHeader || next == destinationOptions {
		return false
	}
	ip[6], headers[fixed], headers[fixed+1] = fragmentHeader, byte(next), 0
	binary.BigEndian.PutUint32(headers[fixed+4:], rand.Uint32())
	for offset := 0; fixed+offset < b.Len(); offset += most {
		data, word := w.scratch[:b.CopyTo(w.scratch[:most], fixed+offset)], uint16(offset)
		if fixed+offset+most < b.Len() {
			word |= 1
		}
		binary.BigEndian.PutUint16(headers[fixed+2:], word)
		ip.SetPayloadLen(uint16(unit + len(data)))
		piece, ok := w.cache.Alloc()
		if !ok || !w.cache.Write(piece, headers[:]) || !w.cache.Write(piece, data) {
			w.cache.Free(piece)
			return false
		}
		send(piece)
	}
	return true
}
