package packet_test

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// big returns s as BIG TCP makes it: with no length in its IP header, and perhaps
// a jumbo payload option. It also returns where the transport header starts.
func (s spec) big(t fataler, jumbo bool) (frame []byte, start int) {
	payload := s.payload
	s.payload = nil
	frame, start = s.unfinished(t)
	frame = append(frame, payload...)
	_, ip := packet.Ethernet(frame).Network()
	if s.source.Is4() {
		packet.IPv4(ip).SetTotalLen(0)
		packet.IPv4(ip).FillChecksum()
		return frame, start
	}
	if packet.IPv6(ip).SetPayloadLen(0); !jumbo {
		return frame, start
	}
	option := binary.BigEndian.AppendUint32([]byte{ip[6], 0, 0xc2, 4}, uint32(len(ip)-packet.IPv6Len+8))
	ip[6] = 0
	return slices.Insert(frame, len(frame)-len(ip)+packet.IPv6Len, option...), start + len(option)
}

func TestBigTCP(t *testing.T) {
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		s, size := drawSpec(t), rapid.IntRange(3000, 9000).Draw(t, "size")
		s.udp, s.payload = false, append(s.payload, noise(4, 1<<16)...)
		frame, start := s.big(t, rapid.Bool().Draw(t, "jumbo"))
		_, ip := packet.Ethernet(frame).Network()
		protocol, tcp := packet.IPv6(ip).Transport()
		valid := packet.IPv6(ip).Valid() && packet.IPv6(ip).LengthOmitted()
		if s.source.Is4() {
			protocol, tcp = packet.IPv4(ip).Protocol(), packet.IPv4(ip).Payload()
			valid = packet.IPv4(ip).Valid() && packet.IPv4(ip).LengthOmitted()
		}
		equal(t, "valid TCP", valid && protocol == packet.ProtocolTCP, true)
		wantBytes(t, "payload", packet.TCP(tcp).Payload(), s.payload)

		b := drawChain(t, c, frame)
		defer func() { c.Free(b) }()
		b.SetUnfinishedChecksum(start, 16)
		b.SetSegmentSize(uint16(size))
		packet.ParseHeaders(b)
		s.from++
		equal(t, "rewritten", packet.RewriteSourcePort(b, s.from), true)
		count := packet.SegmentCount(b)
		first, each := rapid.IntRange(-1, count-1).Draw(t, "skipped"), rapid.IntRange(1, 7).Draw(t, "frames in a piece")
		if first >= 0 {
			b, _ = packet.SkipSegments(c, b, first)
		}
		first = max(first, 0)
		out := make([]mbuf.Buf, count)
		out = out[:packet.Split(c, b, each, out)]
		defer c.Free(out...)
		equal(t, "pieces", len(out), (count-first+each-1)/each)
		for i, piece := range out {
			part := s.piece(size, first+i*each, each)
			want, wantStart := part.unfinished(t)
			wantBytes(t, "piece", pooltest.Bytes(piece), want)
			start, _, _ := piece.UnfinishedChecksum()
			lengths, _ := piece.Headers()
			equal(t, "transport header", [2]int{start, int(lengths.L2 + lengths.L3)}, [2]int{wantStart, wantStart})
			equal(t, "still to be cut", piece.SegmentSize() == size, len(part.payload) > size)
		}
	})
}

func TestBigTCPAtTheSmallestSegmentSize(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	frame, start := plain(false, 48*4000).big(t, false)
	b := chain(t, c, frame)
	defer c.Free(b)
	b.SetUnfinishedChecksum(start, 16)
	b.SetSegmentSize(48)
	equal(t, "frames", packet.SegmentCount(b), 4000)
}

func TestEmptyIPv6PacketKeepsItsPaddingOut(t *testing.T) {
	ip := make(packet.IPv6, packet.IPv6Len+6)
	ip[:packet.IPv6Len].Encode(packet.IPv6Fields{Source: ipv6A, Destination: ipv6B, NextHeader: 59})
	equal(t, "omitted, or has a payload", ip.LengthOmitted() || len(ip.Payload()) > 0, false)
}

func TestFinalDestination(t *testing.T) {
	check(t, func(t *rapid.T, _ *mbuf.Cache) {
		s := drawSpec(t)
		frame, _ := s.frame(t)
		_, ip := packet.Ethernet(frame).Network()
		final := packet.IPv6(ip).FinalDestination()
		if s.source.Is4() {
			final = packet.IPv4(ip).FinalDestination()
		}
		equal(t, "final destination", final, s.destination)
		if s.source.Is6() && s.nextHop.IsValid() {
			ip[packet.IPv6Len+2] = 253
			equal(t, "by an unknown route", packet.IPv6(ip).FinalDestination(), netip.Addr{})
			ip[packet.IPv6Len+3] = 0
			equal(t, "at the route's end", packet.IPv6(ip).FinalDestination(), s.nextHop)
		}
	})
}

func TestAuthenticationHeader(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	for _, ends := range [][2]netip.Addr{{ipv4A, ipv4B}, {ipv6A, ipv6B}} {
		s := plain(false, 300)
		s.source, s.destination = ends[0], ends[1]
		want := s.transport(t)
		s.other = packet.ProtocolAH
		ip := s.network(t, append([]byte{6, 4, 23: 0}, want...))
		protocol, tcp := packet.IPv6(ip).Transport()
		if s.source.Is4() {
			protocol, tcp = packet.IPv4(ip).Transport()
		}
		equal(t, "protocol", protocol, packet.ProtocolTCP)
		wantBytes(t, "transport", tcp, want)

		b := chain(t, c, s.link(ip))
		b.SetUnfinishedChecksum(b.Len()-len(want), 16)
		b.SetSegmentSize(100)
		equal(t, "changed", packet.SegmentCount(b) != 0 || packet.Offloadable(b) || packet.RewriteSourcePort(b, 1), false)
		c.Free(b)
	}
}

// A tunnel's end removes one set of headers and adds another. The unfinished
// checksum may be in either the removed headers or the packet that stays.
func TestChangingTunnelsKeepsPendingWork(t *testing.T) {
	const tunnelLen = 50
	c := newCache(t, mbuf.PoolConfig{})
	s, u := plain(false, 100), tunnel{outer: plain(true, 0), header: vxlanHeader}
	inner, _ := s.frame(t)
	want := u.wrap(t, 0, inner)
	outer := u.outer
	outer.payload = want[42:]
	for name, add := range map[string]func(mbuf.Buf) mbuf.Buf{
		"prepended": func(b mbuf.Buf) mbuf.Buf { copy(b.Prepend(tunnelLen), want); return b },
		"chained":   func(b mbuf.Buf) mbuf.Buf { head := chain(t, c, want[:tunnelLen]); head.Chain(b); return head },
	} {
		for _, b := range []mbuf.Buf{outer.large(t, c, 0), u.large(t, c, s, 0)} {
			b.TrimFront(tunnelLen)
			b = add(b)
			equal(t, name, packet.FinishChecksum(b), true)
			wantBytes(t, name, pooltest.Bytes(b), want)
			c.Free(b)
		}
	}
}
