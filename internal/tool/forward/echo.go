package forward

import (
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// answer turns requests into replies, as if the port had every address, and
// frees all else.
func (s *stream) answer(bufs []mbuf.Buf) []mbuf.Buf { return s.changeEach(bufs, 0, s.reply) }

func (s *stream) reply(b mbuf.Buf) bool {
	if !packet.FinishChecksum(b) {
		return false
	}
	e := packet.Ethernet(b.Bytes())
	if request, ok := packet.ParseNeighbourMessage(e); ok {
		return s.replyNeighbour(b, request)
	}
	if !packet.ReplyToEcho(b, s.echoSource(e)) {
		return false
	}
	if e.Source().IsMulticast() {
		e.SetSource(s.own)
	}
	return true
}

func (s *stream) replyNeighbour(b mbuf.Buf, request packet.NeighbourMessage) bool {
	// Answering a probe or an announcement (RFC 5227) would take the sender's own address.
	if request.Reply || request.SenderAddr.IsUnspecified() || request.SenderAddr == request.TargetAddr {
		return false
	}
	reply := packet.Ethernet(request.Answer(s.own).AppendFrame(make([]byte, 0, 128)))
	e := packet.Ethernet(b.Bytes())
	e.SetDestination(reply.Destination())
	e.SetSource(reply.Source())
	_, network := e.Network()
	s.cache.Truncate(b, len(e)-len(network)) // the VLAN tags stay
	return s.cache.Write(b, reply.Payload())
}

// echoSource returns the address that answers a ping: the one that was asked,
// unless that is a group. It is zero for a packet that gets no answer.
func (s *stream) echoSource(e packet.Ethernet) netip.Addr {
	kind, network := e.Network()
	asker, asked := packet.IPv4(network).Source(), packet.IPv4(network).Destination()
	if kind == packet.EtherTypeIPv6 {
		asker, asked = packet.IPv6(network).Source(), packet.IPv6(network).Destination()
	}
	switch {
	case asker == netip.IPv6Unspecified():
		return netip.Addr{}
	case !asked.IsMulticast():
		return asked
	case asked.Is6():
		return s.own.LinkLocal()
	}
	// Like testpmd, use another host of the asker's /30.
	a, host := asker.As4(), byte(1)
	if a[3]&3 == 1 {
		host = 2
	}
	a[3] = a[3]&^3 | host
	return netip.AddrFrom4(a)
}
