package tunnel

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/hostpair"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/internal/encap"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

var everyKind = []Config{
	{Kind: VXLAN, ID: 1}, {Kind: Geneve, ID: 1}, {Kind: Geneve, ID: 1, Ethernet: true},
	{Kind: GRE}, {Kind: GRE, ID: 1, Ethernet: true}, {Kind: IPIP}, {Kind: GTPU, ID: 1},
}

const vxlan4, geneve4, gre4, gtp4 = 0, 1, 3, 6 // the same kinds follow over IPv6

// rig has every kind of tunnel between two hosts.
type rig struct {
	*hostpair.Pair
	near, far *Endpoint
}

func newRig(t testing.TB) rig {
	p := hostpair.New(t)
	open := func(h *host.Host, remotes [2]netip.Addr) *Endpoint {
		var configs []Config
		for _, remote := range remotes {
			for _, c := range everyKind {
				c.Remote = remote
				configs = append(configs, c)
			}
		}
		e, err := New(p.Runtime, h, configs...)
		testenv.Must(t, err)
		return e
	}
	return rig{p, open(p.A, hostpair.B), open(p.B, hostpair.A)}
}

func inner(e *Endpoint, w *host.Worker, local []mbuf.Buf) (frames [][]byte) {
	w.Refuse(e.Receive(w, local, func(_ *Tunnel, bufs []mbuf.Buf) { frames = append(frames, hostpair.Take(w, bufs)...) }))
	return frames
}

// outer returns what A sends for a frame, reassembled.
func (r rig) outer(a, b *host.Worker, tunnel int, frame []byte) [][]byte {
	r.near.Tunnel(tunnel).Send(a, hostpair.Burst(a, frame))
	return hostpair.Take(b, hostpair.Cross(a, b))
}

// fromA returns a packet to B with this payload, which is UDP's if there is a port.
func fromA(b *host.Worker, protocol packet.Protocol, port uint16, payload []byte) []mbuf.Buf {
	if port != 0 {
		payload = append(make([]byte, packet.UDPLen), payload...)
		packet.UDP(payload).Encode(packet.UDPFields{SourcePort: 7, DestinationPort: port})
	}
	frame := append(make([]byte, packet.EthernetLen+packet.IPv4Len), payload...)
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv4})
	packet.IPv4(ip).Encode(packet.IPv4Fields{Source: hostpair.A[0], Destination: hostpair.B[0], Protocol: protocol, TTL: 1})
	return hostpair.Burst(b, frame)
}

func unhex(text string) []byte {
	data, _ := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	return data
}

func TestLargeSegmentsCrossAsFinishedFrames(t *testing.T) {
	r := newRig(t)
	r.Run(func(a, b *host.Worker) {
		const headers = packet.EthernetLen + packet.IPv6Len + packet.UDPLen
		large := hostpair.Datagram("fd00::1", "fd01::1", 30_000, 0, true)
		for i, tunnel := range r.near.tunnels {
			bufs := hostpair.Burst(a, large)
			bufs[0].SetUnfinishedChecksum(headers-packet.UDPLen, 6)
			bufs[0].SetSegmentSize(300)
			tunnel.Send(a, bufs)
			var got []byte
			for _, frame := range append(inner(r.far, b, hostpair.Cross(a, b)), inner(r.far, b, hostpair.Cross(a, b))...) {
				if ip := packet.IPv6(frame[packet.EthernetLen:]); len(frame) <= headers+300 && packet.UDP(ip.Payload()).ChecksumValid(ip.Source(), ip.Destination()) {
					got = append(got, frame[headers:]...)
				}
			}
			if !bytes.Equal(got, large[headers:]) {
				t.Errorf("tunnel %d delivered %d good bytes", i, len(got))
			}
		}
		r.WantDrops("all", "", 0)
	})
}

func TestMergedOuterDatagramsAreParted(t *testing.T) {
	r := newRig(t)
	r.Run(func(_, b *host.Worker) {
		frame := hostpair.Datagram("10.0.0.1", "10.1.0.1", 100, 0, true)
		one := append(unhex("08000000 00000100"), frame...)
		bufs := fromA(b, packet.ProtocolUDP, 4789, bytes.Repeat(one, 70))
		bufs[0].SetUnfinishedChecksum(packet.EthernetLen+packet.IPv4Len, 6)
		bufs[0].SetSegmentSize(uint16(len(one)))
		if got := inner(r.far, b, bufs); !slices.EqualFunc(got, slices.Repeat([][]byte{frame}, 70), bytes.Equal) {
			t.Errorf("got %d frames", len(got))
		}
	})
}

func TestMTU(t *testing.T) {
	r := newRig(t)
	r.Run(func(a, b *host.Worker) {
		// tooBig returns the MTU that A reports for a packet, or 0 if that crosses.
		tooBig := func(tunnel int, frame []byte) int {
			r.near.Tunnel(tunnel).Send(a, hostpair.Burst(a, frame))
			a.Running()
			sent := hostpair.Take(b, b.Frames(0))[0]
			if ip, _ := encap.ParseIP(sent); ip.Protocol == packet.ProtocolICMP || ip.Protocol == packet.ProtocolICMPv6 {
				return int(packet.ICMP(sent[ip.Transport:]).Sequence())
			}
			return 0
		}
		sized := func(n int) []byte { return hostpair.Datagram("10.0.0.1", "10.1.0.1", n, 0, true) }
		for tunnel, mtu := range map[int]int{geneve4: 1464, gre4: 1476, gtp4: 1464, gre4 + len(everyKind): 1456} {
			if fits, over := tooBig(tunnel, sized(mtu)), tooBig(tunnel, sized(mtu+1)); fits != 0 || over != mtu {
				t.Errorf("tunnel %d reports %d and %d, want 0 and %d", tunnel, fits, over, mtu)
			}
			r.WantDrops("too big", "too_big", 1)
		}

		report := packet.ICMPError{Problem: packet.TooBig, Source: hostpair.B[0], MTU: 1000}.AppendFrame(nil, r.outer(a, b, gre4, sized(1400))[0])
		b.Transmit(0, hostpair.Burst(b, report)[0])
		a.Cache().Free(hostpair.Cross(b, a)...)
		if got4, got6 := tooBig(gre4, sized(1400)), tooBig(gre4, hostpair.Datagram("fd00::1", "fd01::1", 1400, 0, true)); got4 != 976 || got6 != 1280 {
			t.Errorf("after a router's report, the MTUs are %d and %d", got4, got6)
		}
		r.WantDrops("path MTU", "too_big", 2)
		for _, c := range []struct {
			tunnel, pieces int
			frame          []byte
		}{
			{gre4, 1, hostpair.Datagram("fd00::1", "fd01::1", 1280, 0, true)},
			{gre4, 2, hostpair.Datagram("10.0.0.1", "10.1.0.1", 1500, 0, false)},
			{vxlan4, 1, sized(1500)},
			{vxlan4 + len(everyKind), 1, sized(1500)},
		} {
			r.near.Tunnel(c.tunnel).Send(a, hostpair.Burst(a, c.frame))
			if got := inner(r.far, b, hostpair.Cross(a, b)); len(got) != c.pieces || c.pieces == 1 && !bytes.Equal(got[0][60:], c.frame[60:]) {
				t.Errorf("%d bytes left tunnel %d as %d packets", len(c.frame), c.tunnel, len(got))
			}
		}
	})
}

func TestECN(t *testing.T) {
	const drop = 9
	figure4 := [4][4]uint8{{0, 0, 0, drop}, {1, 1, 1, 3}, {2, 1, 2, 3}, {3, 3, 3, 3}} // of RFC 6040, by inner and outer
	r := newRig(t)
	r.Run(func(a, b *host.Worker) {
		for i := range uint8(32) {
			in, out, ends := i&3, i>>2&3, [][2]string{{"10.0.0.1", "10.1.0.1"}, {"fd00::1", "fd01::1"}}[i>>4]
			frame := r.outer(a, b, []int{gre4, vxlan4}[i>>4], hostpair.Datagram(ends[0], ends[1], 100, 0xb8|in, true))[0]
			ip := packet.IPv4(frame[packet.EthernetLen:])
			if ip.TOS() != 0xb8|in {
				t.Errorf("the outer TOS is %#x for ECN %d", ip.TOS(), in)
			}
			ip.SetTOS(out)
			got := uint8(drop)
			for _, frame := range inner(r.far, b, hostpair.Burst(b, frame)) {
				if ip, _ := encap.ParseIP(frame); ip.Source.Is6() || packet.IPv4(frame[packet.EthernetLen:]).ChecksumValid() {
					got = ip.TOS ^ 0xb8
				}
			}
			if got != figure4[in][out] {
				t.Errorf("inner %d and outer %d gave %d", in, out, got)
			}
		}
		r.WantDrops("all", "tunnel_congested", 2)
	})
}

func TestSourcePortFollowsTheFlow(t *testing.T) {
	r := newRig(t)
	r.Run(func(a, b *host.Worker) {
		ports := map[uint16]bool{}
		for i := range 64 {
			frame := r.outer(a, b, vxlan4, hostpair.Datagram(fmt.Sprint("10.0.0.", i%32), "10.1.0.1", 100+i, 0, true))[0]
			ports[packet.UDP(frame[packet.EthernetLen+packet.IPv4Len:]).SourcePort()] = true
		}
		if len(ports) != 32 {
			t.Errorf("32 flows have %d ports", len(ports))
		}
	})
}

var arrivalCases = []struct {
	port           uint16 // or GRE
	header, reason string
}{
	{4789, "08000000 00000100", ""},
	{4789, "08000000 00000200", "tunnel_unknown"},
	{4789, "00000000 00000100", "tunnel_unsupported"},
	{4789, "0c000001 00000100", "tunnel_unsupported"},
	{4790, "08000000 00000100", "no_service"},
	{6081, "02000800 00000100 01020301 aabbccdd", ""},
	{6081, "02000800 00000100 01028301 aabbccdd", "tunnel_unsupported"},
	{6081, "00800800 00000100", "tunnel_unsupported"},
	{6081, "01000800 00000100 01020301", "tunnel_malformed"},
	{6081, "000086dd 00000100", "tunnel_malformed"},
	{0, "10000800 00000007", ""},
	{0, "80000800 12340000", "tunnel_bad_checksum"},
	{0, "20000800 00000005", "tunnel_unknown"},
	{0, "00010800", "tunnel_unsupported"},
	{0, "00008847", "tunnel_unsupported"},
	{2152, "30ff0064 00000001", ""},
	{2152, "30ff0063 00000001", "tunnel_malformed"},
	{2152, "32ff0068 00000001 000100ff", ""},
	{2152, "34ff0070 00000001 00000085 01100940 01086800", ""},
	{2152, "34ff006c 00000001 00000081 01000000", "tunnel_unsupported"},
	{2152, "34ff006c 00000001 00000085 00000000", "tunnel_malformed"},
}

func protocolOf(port uint16) packet.Protocol {
	if port == 0 {
		return packet.ProtocolGRE
	}
	return packet.ProtocolUDP
}

var sample = hostpair.Datagram("10.0.0.1", "10.1.0.1", 100, 0, true)[packet.EthernetLen:]

func TestArrivals(t *testing.T) {
	r := newRig(t)
	r.Run(func(a, b *host.Worker) {
		for _, c := range arrivalCases {
			got := inner(r.far, b, fromA(b, protocolOf(c.port), c.port, append(unhex(c.header), sample...)))
			if (len(got) == 1 && bytes.HasSuffix(got[0], sample)) != (c.reason == "") {
				t.Errorf("%s: delivered %x", c.header, got)
			}
			r.WantDrops(c.header, c.reason, min(len(c.reason), 1))
		}
		b.Running()
		a.Cache().Free(a.Frames(0)...)

		frame := r.outer(a, b, vxlan4, hostpair.Datagram("10.0.0.1", "10.1.0.1", 1500, 0, true))[0]
		frame[len(frame)-1]++
		inner(r.far, b, hostpair.Burst(b, frame))
		r.WantDrops("a changed byte", "tunnel_bad_checksum", 1)
		packet.IPv4(frame[packet.EthernetLen:]).SetSource(netip.MustParseAddr("192.0.2.3"))
		inner(r.far, b, hostpair.Burst(b, frame))
		r.WantDrops("a stranger", "tunnel_unknown", 1)
		inner(r.far, b, hostpair.Burst(b, r.outer(a, b, gre4, hostpair.Datagram("127.0.0.1", "10.1.0.1", 100, 0, true))...))
		r.WantDrops("a martian", "tunnel_wrong_network", 1)

		inner(r.far, b, fromA(b, packet.ProtocolUDP, 2152, unhex("32010004 00000000 beef0000")))
		got := hostpair.Take(a, hostpair.Cross(b, a))
		if len(got) != 1 || !bytes.HasPrefix(got[0][34:], unhex("0868 0007")) || !bytes.Equal(got[0][42:], unhex("32020006 00000000 beef0000 0e00")) {
			t.Errorf("the answer to an echo request is %x", got)
		}
	})
}

func TestErrorsReturnThroughTheTunnel(t *testing.T) {
	r := newRig(t)
	r.Run(func(a, b *host.Worker) {
		r.near.Tunnel(gre4).Send(a, hostpair.Burst(a, hostpair.Datagram("10.0.0.1", "192.0.2.77", 100, 0, true)))
		r.far.Receive(b, hostpair.Cross(a, b), func(_ *Tunnel, bufs []mbuf.Buf) { b.Forward(bufs) })
		var got [][]byte
		for range 10 { // until B gives the neighbour up
			r.Elapsed.Add(int64(time.Second))
			b.Refuse(hostpair.Cross(a, b))
			got = append(got, inner(r.near, a, hostpair.Cross(b, a))...)
		}
		if len(got) != 1 || !bytes.HasPrefix(got[0][34:], []byte{3, 1}) {
			t.Errorf("got %x, want host unreachable", got)
		}
	})
}

func TestNoAllocations(t *testing.T) {
	r := newRig(t)
	r.Run(func(a, b *host.Worker) {
		frame, delivered := hostpair.Datagram("10.0.0.1", "10.1.0.1", 3000, 0, false), 0
		allocations := testing.AllocsPerRun(20, func() {
			for _, tunnel := range r.near.tunnels {
				buf, _ := a.Cache().Alloc()
				a.Cache().Write(buf, frame)
				tunnel.Send(a, []mbuf.Buf{buf})
				r.far.Receive(b, hostpair.Cross(a, b), func(_ *Tunnel, bufs []mbuf.Buf) { delivered++; b.Cache().Free(bufs...) })
			}
		})
		if allocations != 0 || delivered != 21*len(r.near.tunnels) {
			t.Errorf("%v allocations, and %d deliveries", allocations, delivered)
		}
	})
}

func TestBadConfigurations(t *testing.T) {
	p, remote := hostpair.New(t), hostpair.B[0]
	for want, c := range map[string]Config{
		"no kind":               {Remote: remote},
		"VNI is at most":        {Kind: VXLAN, Remote: remote, ID: 1 << 24},
		"needs an ID":           {Kind: GTPU, Remote: remote},
		"cannot carry Ethernet": {Kind: IPIP, Remote: remote, Ethernet: true},
		"the remote end":        {Kind: GRE},
		"the local end":         {Kind: GRE, Remote: remote, Local: hostpair.A[1]},
		"no route":              {Kind: GRE, Remote: netip.MustParseAddr("203.0.113.1")},
		"host bits":             {Kind: GRE, Remote: remote, Far: []netip.Prefix{netip.MustParsePrefix("10.0.0.1/8")}},
		"those of tunnel 0":     {Kind: VXLAN, Remote: remote},
		"port 4789 already":     {Kind: Geneve, Remote: remote, Port: 4789},
	} {
		_, err := New(p.Runtime, p.A, Config{Kind: VXLAN, Remote: remote}, c)
		testenv.WantError(t, err, "tunnel 1", want)
	}
}

// FuzzReceive requires that an IP tunnel delivers only whole packets, and that no buffer leaks.
func FuzzReceive(f *testing.F) {
	for _, c := range arrivalCases {
		f.Add(uint8(protocolOf(c.port)), c.port, append(unhex(c.header), sample...))
	}
	f.Add(uint8(packet.ProtocolIPv4), uint16(0), sample)
	r := newRig(f)
	f.Fuzz(func(t *testing.T, protocol uint8, port uint16, payload []byte) {
		r.Run(func(_, b *host.Worker) {
			b.Refuse(r.far.Receive(b, fromA(b, packet.Protocol(protocol), port, payload), func(from *Tunnel, bufs []mbuf.Buf) {
				if _, ok := encap.ParseIP(bufs[0].Bytes()); !ok && !from.Ethernet() || bufs[0].Len() < packet.EthernetLen {
					t.Errorf("delivered %x", bufs[0].Bytes())
				}
				r.far.Tunnel(gtp4).Send(b, bufs)
			}))
		})
	})
}

// FuzzHeaders needs no worker, and so tries many more inputs.
func FuzzHeaders(f *testing.F) {
	for _, c := range arrivalCases {
		f.Add(append(unhex(c.header), sample[:1]...))
	}
	f.Add(hostpair.Datagram("fd00::1", "fd01::1", 60, 0, true))
	f.Add(hostpair.Datagram("10.0.0.1", "10.1.0.1", 40, 0, true))
	f.Fuzz(func(t *testing.T, p []byte) {
		for _, kind := range []Kind{VXLAN, Geneve, GRE, GTPU} {
			if h, v := parse(kind, p, 0); v >= data && (h.length < greLen || h.length > len(p)) {
				t.Errorf("%v has a header of %d bytes", kind, h.length)
			}
		}
		if ip, _ := encap.ParseIP(p); ip.Transport < 0 || ip.Transport > len(p) {
			t.Errorf("the transport header is at %d", ip.Transport)
		}
	})
}
