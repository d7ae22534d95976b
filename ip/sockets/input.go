//go:build amd64 || arm64

package sockets

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// arrival is a local packet.
type arrival struct {
	mbuf.Buf
	source, destination netip.Addr
	protocol            packet.Protocol
	at                  int // where the transport header is
}

// input returns the packets that it leaves once TCP has been given about so many segments.
func (l *lane) input(local []mbuf.Buf, segments int) (rest []mbuf.Buf) {
	l.delivered = 0
	for i, b := range local {
		if l.delivered >= segments {
			rest = local[i:]
			break
		}
		if b.IsZero() {
			continue
		}
		a, e := arrival{Buf: b}, packet.Ethernet(b.Bytes())
		a.source, a.destination = addressesOf(e)
		var transport []byte
		if a.source.Is4() {
			a.protocol, transport = packet.IPv4(e.Payload()).Transport()
		} else {
			a.protocol, transport = packet.IPv6(e.Payload()).Transport()
		}
		a.at = len(e) - len(transport)
		wanted := true
		switch {
		case transport == nil:
			wanted = false
		case a.protocol == packet.ProtocolTCP:
			l.releaseReader()
			l.inputTCP(&a)
		case a.protocol == packet.ProtocolUDP:
			wanted = l.inputUDP(&a)
		default:
			l.releaseReader()
			wanted = l.inputError(&a)
		}
		if !wanted {
			l.releaseReader()
			l.worker.Refuse(local[i : i+1])
		}
	}
	l.releaseReader()
	l.deliverRun()
	return rest
}

// intact verifies a TCP or UDP checksum, unless the device has.
func (a *arrival) intact() bool {
	if state := a.Checksum(); state == mbuf.ChecksumGood || state == mbuf.ChecksumUnfinished {
		return true
	}
	return packet.ChecksumFrom(a.Buf, a.at, packet.PseudoHeaderSum(a.source, a.destination, a.protocol, a.Len()-a.at)) == 0
}

// inputUDP reports false, and leaves the packet, if no socket wants it.
func (l *lane) inputUDP(a *arrival) bool {
	udp := packet.UDP(l.scratch[:a.CopyTo(l.scratch[:packet.UDPLen], a.at)])
	length := udp.TotalLen()
	if a.SegmentSize() > 0 {
		length = a.Len() - a.at
	}
	if len(udp) < packet.UDPLen || length < packet.UDPLen || length > a.Len()-a.at {
		l.worker.Drop(a.Buf, l.stack.drops.header)
		return true
	}
	if a.at+length < a.Len() {
		l.worker.Cache().Truncate(a.Buf, a.at+length)
	}
	if omitted := udp.Checksum() == 0 && a.source.Is4(); !omitted && !a.intact() {
		l.worker.Drop(a.Buf, l.stack.drops.checksum)
		return true
	}
	local, remote := netip.AddrPortFrom(a.destination, udp.DestinationPort()), netip.AddrPortFrom(a.source, udp.SourcePort())
	c := l.stack.findUDP(local, remote)
	if c == nil {
		return false
	}
	if c != l.reader {
		l.releaseReader()
		c.inbox.Lock()
		l.reader = c
	}
	for at := a.at + packet.UDPLen; ; { // a large packet is several datagrams
		n := a.Len() - at
		if size := a.SegmentSize(); size > 0 {
			n = min(n, size)
		}
		if c.inbox.size() < c.inbox.limit {
			a.CopyTo(c.inbox.add(local, remote, n), at)
		} else {
			l.stack.drops.readerBehind.Add(l.worker.EAL(), 1)
			c.dropped.Add(1)
		}
		if at += n; at == a.Len() {
			l.worker.Cache().Free(a.Buf)
			return true
		}
	}
}

// releaseReader ends a run of datagrams for one socket, which has cost one lock and one signal.
func (l *lane) releaseReader() {
	if c := l.reader; c != nil {
		c.inbox.Unlock()
		c.reading.signal()
		l.reader = nil
	}
}

// inputError takes an ICMP error about a TCP or UDP packet. It reports false, and leaves the
// packet, if it is anything else.
func (l *lane) inputError(a *arrival) bool {
	const unreachable4, port4, tooBig4, unreachable6, port6, tooBig6, ports = 3, 3, 4, 1, 4, 2, 4
	m := packet.ICMP(l.scratch[:a.CopyTo(l.scratch[:], a.at)])
	var protocol packet.Protocol
	var quoted []byte
	var from, to netip.Addr
	var refused, absurd bool
	switch v4, v6 := packet.IPv4(m.Payload()), packet.IPv6(m.Payload()); {
	case a.source.Is4() && a.protocol == packet.ProtocolICMP && m.Type() == unreachable4 && v4.Valid():
		protocol, quoted = v4.Transport()
		from, to, refused, absurd = v4.Source(), v4.Destination(), m.Code() == port4, m.Code() == tooBig4 && m.Sequence() < leastMTU4
	case a.source.Is6() && a.protocol == packet.ProtocolICMPv6 && (m.Type() == unreachable6 || m.Type() == tooBig6) && v6.Valid():
		protocol, quoted = v6.Transport()
		from, to, refused = v6.Source(), v6.Destination(), m.Type() == unreachable6 && m.Code() == port6
		absurd = m.Type() == tooBig6 && binary.BigEndian.Uint32(m[4:]) < leastMTU6
	}
	switch udp := packet.UDP(quoted); {
	case len(quoted) < ports || from != a.destination || absurd:
		return false
	case a.Checksum() != mbuf.ChecksumUnfinished && !m.ChecksumValid(a.source, a.destination):
		l.worker.Drop(a.Buf, l.stack.drops.checksum)
		return true
	case protocol == packet.ProtocolTCP:
		view, room := newPacket(a, len(m))
		copy(room, m)
		l.deliver(a, view)
	case protocol != packet.ProtocolUDP:
		return false
	case refused:
		if c := l.stack.findUDP(netip.AddrPortFrom(from, udp.SourcePort()), netip.AddrPortFrom(to, udp.DestinationPort())); c != nil && c.peer.IsValid() {
			c.refused.Store(true)
			c.reading.signal()
		}
	}
	l.worker.Cache().Free(a.Buf)
	return true
}
