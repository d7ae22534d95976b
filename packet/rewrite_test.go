package packet_test

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// translated returns s as a NAT leaves it, and the function that does so.
func (s spec) translated(source, destination netip.Addr, from, to uint16) (spec, func(mbuf.Buf) bool) {
	s.source, s.from, s.to = source, from, to
	if s.nextHop.IsValid() {
		s.nextHop = destination
	} else {
		s.destination = destination
	}
	return s, func(b mbuf.Buf) bool {
		return packet.RewriteSource(b, source) && packet.RewriteDestination(b, destination) &&
			packet.RewriteSourcePort(b, from) && packet.RewriteDestinationPort(b, to)
	}
}

func drawNAT(t *rapid.T, s spec) (spec, func(mbuf.Buf) bool) {
	v6 := s.source.Is6()
	return s.translated(drawAddr(t, v6), drawAddr(t, v6), rapid.Uint16().Draw(t, "new from"), rapid.Uint16().Draw(t, "new to"))
}

func TestRewriteEqualsRebuilding(t *testing.T) {
	absent := func(s spec, t fataler) ([]byte, int) {
		frame, start := s.frame(t)
		packet.UDP(frame[start:]).SetChecksum(0)
		return frame, start
	}
	for state, build := range map[string]func(spec, fataler) ([]byte, int){
		"finished": spec.frame, "unfinished": spec.unfinished, "absent": absent, "tunnel": spec.frame,
	} {
		t.Run(state, func(t *testing.T) {
			check(t, func(t *rapid.T, c *mbuf.Cache) {
				s := drawSpec(t)
				s.udp = s.udp || state == "absent"
				frame, start := build(s, t)
				b := drawChain(t, c, frame)
				defer c.Free(b)
				switch state {
				case "unfinished":
					b.SetUnfinishedChecksum(start, s.checksumOffset())
				case "tunnel":
					b.SetUnfinishedChecksum(start+50, 16)
				}
				after, translate := drawNAT(t, s)
				equal(t, "rewritten", translate(b), true)
				want, _ := build(after, t)
				wantBytes(t, "frame", pooltest.Bytes(b), want)
			})
		})
	}
}

// fragments returns s, which has no options or route, cut after so many
// eight-byte units of its transport bytes.
func (s spec) fragments(t fataler, units byte) (frames [][]byte) {
	whole := s.transport(t)
	for i, part := range [][]byte{whole[:8*units], whole[8*units:]} {
		offset, more := byte(i)*units, byte(1-i)
		var ip []byte
		if s.source.Is4() {
			ip = s.network(t, part)
			ip[6], ip[7] = more<<5, offset
			packet.IPv4(ip).FillChecksum()
		} else {
			ip = s.network(t, slices.Concat([]byte{byte(s.protocol()), 0, 0, offset<<3 | more, 0, 0, 0, 1}, part))
			ip[6] = 44
		}
		frames = append(frames, s.link(ip))
	}
	return frames
}

func TestRewriteFragments(t *testing.T) {
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		s := drawSpec(t)
		s.options, s.nextHop, s.payload = false, netip.Addr{}, noise(4, 100)
		after, translate := drawNAT(t, s)
		for i, frame := range s.fragments(t, 4) {
			b := drawChain(t, c, frame)
			defer c.Free(b)
			equal(t, "rewritten", translate(b), true)
			wantBytes(t, "fragment", pooltest.Bytes(b), after.fragments(t, 4)[i])
		}
	})
}

func TestRewriteKeepsOtherProtocolsChecksums(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	for protocol, field := range map[byte]int{33: 6, 89: 12, 103: 2, 112: 6, 135: 4, 136: 6, 139: 4} {
		build := func(source netip.Addr) []byte {
			message := noise(uint32(protocol), 40)
			message[field], message[field+1] = 0, 0
			addresses := slices.Concat(source.AsSlice(), ipv6A.AsSlice())
			binary.BigEndian.PutUint16(message[field:], slowChecksum(slices.Concat(addresses, []byte{0, 40, 0, protocol}, message)))
			return slices.Concat(make([]byte, 12), []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, 40, protocol, 64}, addresses, message)
		}
		after := netip.MustParseAddr("2001:db8:5::77")
		b := pooltest.Packet(t, c, build(netip.MustParseAddr("2001:db8::9")))
		defer c.Free(b)
		equal(t, "rewritten", packet.RewriteSource(b, after), true)
		wantBytes(t, fmt.Sprint("protocol ", protocol), b.Bytes(), build(after))
	}
}

func TestRewriteRefusals(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	s := plain(false, 100)
	whole, _ := s.frame(t)
	for name, test := range map[string]struct {
		frame []byte
		addr  netip.Addr
	}{
		"other version":        {whole, ipv6A},
		"no address":           {whole, netip.Addr{}},
		"cut short":            {whole[:51], ipv4B},
		"padded tiny fragment": {append(s.fragments(t, 1)[0], make([]byte, 18)...), ipv4B},
		"not IP":               {noise(1, 60), ipv4B},
	} {
		b := chain(t, c, test.frame)
		equal(t, name, packet.RewriteSource(b, test.addr), false)
		wantBytes(t, name, b.Bytes(), test.frame)
		c.Free(b)
	}
}

func TestRewriteICMP(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	for before, after := range map[netip.Addr]netip.Addr{ipv4A: ipv4B, ipv6A: ipv6B} {
		b := chain(t, c, echoFrame(t, before, before))
		equal(t, "address", packet.RewriteDestination(b, after), true)
		equal(t, "port", packet.RewriteSourcePort(b, 1), false)
		wantBytes(t, "echo", b.Bytes(), echoFrame(t, before, after))
		c.Free(b)
	}
}
