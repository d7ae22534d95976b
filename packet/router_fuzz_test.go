package packet_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// FuzzNeighbourMessage requires that a message that is read can be written and
// read again, and that so can the answer to a request.
func FuzzNeighbourMessage(f *testing.F) {
	for _, pair := range [][2]netip.Addr{{ipv4A, ipv4B}, {ipv6A, ipv6B}, {netip.IPv6Unspecified(), ipv6B}} {
		request := packet.NeighbourMessage{SenderAddr: pair[0], SenderMAC: macA, TargetAddr: pair[1]}
		f.Add(request.AppendFrame(nil))
		f.Add(request.Answer(macB).AppendFrame(nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		frame := packet.Ethernet(slices.Clone(data))
		if kind, network := frame.Network(); kind == packet.EtherTypeIPv6 {
			ip := packet.IPv6(network)
			packet.ICMP(ip.Payload()).FillChecksum(ip.Source(), ip.Destination())
		}
		m, ok := packet.ParseNeighbourMessage(frame)
		if !ok {
			equal(t, "a refused message", m, packet.NeighbourMessage{})
			return
		}
		messages := []packet.NeighbourMessage{m}
		if !m.Reply && m.TargetAddr.IsGlobalUnicast() {
			messages = append(messages, m.Answer(macB))
		}
		for _, want := range messages {
			written := want.AppendFrame(nil)
			got, _ := packet.ParseNeighbourMessage(written)
			equal(t, "the message read back", got, want)
			equal(t, "it has 60 to 86 bytes", len(written) >= 60 && len(written) <= 86, true)
		}
	})
}

// FuzzICMP requires that an error is sound, goes to the sender, quotes the cause
// and earns no error itself, and that a refused ping is left alone.
func FuzzICMP(f *testing.F) {
	for i, s := range variety(20) {
		frame, start := s.frame(f)
		f.Add(frame, uint8(i%6))
		if !s.options && !s.nextHop.IsValid() {
			ping, ip := slices.Clone(frame), packet.EthernetLen+packet.VLANLen*s.tags
			if ping[start+1] = 0; s.source.Is4() {
				ping[ip+9], ping[start] = byte(packet.ProtocolICMP), byte(packet.ICMPEchoRequest)
			} else {
				ping[ip+6], ping[start] = byte(packet.ProtocolICMPv6), byte(packet.ICMPv6EchoRequest)
			}
			f.Add(ping, uint8(packet.TooBig))
		}
	}
	c := newCache(f, mbuf.PoolConfig{})
	f.Fuzz(func(t *testing.T, cause []byte, problem uint8) {
		cause = cause[:min(len(cause), 2000)]
		kind, network := packet.Ethernet(cause).Network()
		own, sender := ipv4B, packet.IPv4(network).Source()
		if kind == packet.EtherTypeIPv6 {
			own, sender = ipv6B, packet.IPv6(network).Source()
		}
		b := pooltest.Packet(t, c, cause)
		replied := packet.ReplyToEcho(b, own)
		equal(t, "the frame has changed", !slices.Equal(b.Bytes(), cause), replied)
		equal(t, "a reply is replied to", packet.ReplyToEcho(b, own), false)
		c.Free(b)

		e := packet.ICMPError{Problem: packet.ICMPProblem(problem), Source: own, MTU: 1280}
		frame := packet.Ethernet(e.AppendFrame(nil, cause))
		if len(frame) == 0 {
			return
		}
		v4, v6 := packet.IPv4(frame.Payload()), packet.IPv6(frame.Payload())
		m, to, sound, header := packet.ICMP(v4.Payload()), v4.Destination(), v4.ChecksumValid() && len(v4) <= 576, packet.IPv4(network).HeaderLen()
		if own.Is6() {
			m, to, sound, header = v6.Payload(), v6.Destination(), len(v6) <= 1280, packet.IPv6Len
		}
		equal(t, "the error is sound", sound && m.ChecksumValid(own, to), true)
		equal(t, "its destination", to, sender)
		quote := m[packet.ICMPLen:]
		equal(t, "it quotes a whole IP header", len(quote) >= header, true)
		wantBytes(t, "the quote", quote, network[:len(quote)])
		equal(t, "bytes about the error", len(e.AppendFrame(nil, frame)), 0)
	})
}

// FuzzFragment requires sound fragments that fit and that join up again.
func FuzzFragment(f *testing.F) {
	for _, s := range variety(200) {
		frame, start := s.frame(f)
		f.Add(frame, int16(100), uint16(start+1))
	}
	c := newCache(f, mbuf.PoolConfig{})
	f.Fuzz(func(t *testing.T, frame []byte, mtu int16, split uint16) {
		frame = frame[:min(len(frame), 9000)]
		kind, network := packet.Ethernet(frame).Network()
		whole, pieces := packet.IPv4(network), 0
		var joined []byte
		ok := packet.Fragment(c, chain(t, c, frame, int(split)), int(mtu), func(b mbuf.Buf) {
			defer c.Free(b)
			_, network := packet.Ethernet(pooltest.Bytes(b)).Network()
			ip := packet.IPv4(network)
			equal(t, "it fits and is sound", len(ip) <= int(mtu) && len(ip) == ip.TotalLen() && ip.ChecksumValid(), true)
			equal(t, "the offset", ip.FragmentOffset(), whole.FragmentOffset()+len(joined))
			joined, pieces = append(joined, ip.Payload()...), pieces+1
			equal(t, "more follow", ip.MoreFragments(), len(joined) < len(whole.Payload()) || whole.MoreFragments())
		})
		if equal(t, "something was sent", pieces > 0, ok); ok {
			equal(t, "it could be cut", kind == packet.EtherTypeIPv4 && whole.Valid() && whole.TotalLen() <= len(whole) && !whole.DontFragment(), true)
			wantBytes(t, "the payload", joined, whole.Payload())
		}
		equal(t, "free buffers", c.Pool().Available(), c.Pool().Size())
	})
}
