package gen

import (
	"errors"
	"io"
	"net/netip"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const burstSize = host.BurstSize

// station is one worker's queues of an end.
type station struct {
	*end
	rx      *ethdev.RxQueue
	tx      *ethdev.TxQueue
	stack   *host.Worker
	source  *mbuf.Cache // of the frames to send
	ignored *eal.Counter
	burst   [burstSize]mbuf.Buf
}

// attach leases a worker its queues. pools has, by end, where frames come from if not from the port's pool.
func (g *generator) attach(w *eal.Worker, pools [2]*mbuf.Pool) (stations []*station, err error) {
	for _, e := range g.ends {
		s := &station{end: e, source: w.Cache(e.port.Pool()), ignored: g.ignored}
		if pool := pools[e.index]; pool != nil {
			s.source = w.Cache(pool)
		}
		if s.rx, err = e.port.RxQueue(w, w.Index()); err != nil {
			return nil, err
		}
		if s.tx, err = e.port.LeaseTx(w.Index(), s.source); err != nil {
			return nil, err
		}
		w.Defer(s.tx.Release)
		s.stack = e.host.Embed(w, []*ethdev.TxQueue{s.tx}, e.VLAN)
		stations = append(stations, s)
	}
	return stations, nil
}

func (s *station) receive() []mbuf.Buf { return s.burst[:s.rx.Receive(s.burst[:])] }

// err returns why the port has failed for good, if it has.
func (s *station) err() error {
	if err := s.rx.Err(); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return s.tx.Err()
}

// onVLAN reports whether a frame is on the end's VLAN, if that has one.
func (e *end) onVLAN(b mbuf.Buf) bool {
	if e.VLAN == 0 {
		return true
	}
	if tag, held := b.VLAN(); held {
		return tag.TCI&0xfff == e.VLAN
	}
	frame := packet.Ethernet(b.Bytes())
	return frame.Type() == packet.EtherTypeVLAN && packet.VLAN(frame.Payload()).ID() == e.VLAN
}

// serve gives frames that are no test frames to the host. It shows see the ICMP messages that remain.
func (s *station) serve(frames []mbuf.Buf, see func(m icmpMessage)) {
	kept := frames[:0]
	for _, b := range frames {
		b, writable := s.stack.Cache().MakeWritable(b)
		if !writable || !s.onVLAN(b) {
			s.stack.Drop(b, s.ignored)
			continue
		}
		if _, held := b.VLAN(); held && s.VLAN != 0 {
			b.ClearVLAN()
		} else if s.VLAN != 0 {
			const addressesLen = 12
			copy(b.Bytes()[packet.VLANLen:], b.Bytes()[:addressesLen])
			b.TrimFront(packet.VLANLen)
		}
		kept = append(kept, b)
	}
	local, _ := s.stack.Input(0, kept)
	for _, b := range local {
		if m, ok := parseICMP(b.Bytes()); ok {
			see(m)
		}
		s.stack.Drop(b, s.ignored)
	}
}

// sendOwn sends a frame that is no test frame, in the next turn.
func (s *station) sendOwn(frame []byte) {
	cache := s.stack.Cache()
	if b, ok := cache.Alloc(); ok && cache.Write(b, frame) {
		s.tx.Buffer(b)
	} else {
		cache.Free(b)
	}
}

// resolve asks for a neighbour's address, and keeps it current.
func (s *station) resolve(neighbour netip.Addr) (packet.MAC, bool) {
	_, mac, ok := s.stack.Resolve(s.Address.Addr(), neighbour)
	return mac, ok
}

// icmpMessage is ICMP or ICMPv6, as its sender's address tells.
type icmpMessage struct {
	packet.ICMP
	from netip.Addr
}

func parseICMP(frame packet.Ethernet) (m icmpMessage, ok bool) {
	protocol, transport := transportOf(frame)
	if m.from = packet.IPv4(frame.Payload()).Source(); frame.Type() == packet.EtherTypeIPv6 {
		m.from = packet.IPv6(frame.Payload()).Source()
	}
	m.ICMP = transport
	return m, m.Valid() && (protocol == packet.ProtocolICMP && m.from.Is4() || protocol == packet.ProtocolICMPv6 && m.from.Is6())
}

// problem returns what an error message complains of, and nothing for other messages (RFC 792 and RFC 4443).
func (m icmpMessage) problem() string {
	kind, code, is4 := m.Type(), m.Code(), m.from.Is4()
	switch {
	case is4 && kind == 3 && code == 4, !is4 && kind == 2:
		return "too big"
	case is4 && kind == 3 && code == 3, !is4 && kind == 1 && code == 4:
		return "port unreachable"
	case is4 && kind == 3, !is4 && kind == 1:
		return "destination unreachable"
	case is4 && kind == 11, !is4 && kind == 3:
		return "time exceeded"
	}
	return ""
}

// transportOf returns what follows the IP headers of a frame, or no bytes.
func transportOf(frame packet.Ethernet) (packet.Protocol, []byte) {
	switch kind, ip := frame.Network(); kind {
	case packet.EtherTypeIPv4:
		return packet.IPv4(ip).Transport()
	case packet.EtherTypeIPv6:
		return packet.IPv6(ip).Transport()
	}
	return 0, nil
}

// encodeLink writes the Ethernet header and the tag of an end's frame, and returns the rest.
func (e *end) encodeLink(frame []byte, to packet.MAC, kind packet.EtherType) []byte {
	if e.VLAN == 0 {
		return packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: e.mac, Type: kind})
	}
	tag := packet.VLAN(packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: e.mac, Type: packet.EtherTypeVLAN}))
	tag.SetTCI(e.VLAN)
	tag.SetType(kind)
	return tag.Payload()
}

// newFrame returns a frame of an end, with room for so many bytes after the IP header, which starts at ip.
func (e *end) newFrame(to packet.MAC, source, destination netip.Addr, protocol packet.Protocol, room int) (frame []byte, ip int) {
	const ttl = 64
	ip = packet.EthernetLen + e.tagLen()
	if source.Is4() {
		frame = make([]byte, ip+packet.IPv4Len+room)
		packet.IPv4(e.encodeLink(frame, to, packet.EtherTypeIPv4)).Encode(packet.IPv4Fields{
			Source: source, Destination: destination, Protocol: protocol, TTL: ttl, DontFragment: true})
	} else {
		frame = make([]byte, ip+packet.IPv6Len+room)
		packet.IPv6(e.encodeLink(frame, to, packet.EtherTypeIPv6)).Encode(packet.IPv6Fields{
			Source: source, Destination: destination, NextHeader: protocol, HopLimit: ttl})
	}
	return frame, ip
}

func (e *end) tagLen() int { return packet.VLANLen * int(min(e.VLAN, 1)) }
