package packet_test

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

var (
	macA, macB   = packet.MAC{2, 0, 0, 0, 0, 0xa}, packet.MAC{2, 1, 2, 3, 4, 0xb}
	ipv4A, ipv4B = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("198.51.100.2")
	ipv6A, ipv6B = netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8:ffff::2")
)

// fataler is a *testing.T, a *testing.B or a *rapid.T.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// spec describes a TCP or UDP frame, which gopacket builds.
type spec struct {
	source, destination netip.Addr
	nextHop             netip.Addr // if valid, the packet has a source route
	from, to            uint16
	udp, options        bool
	other               packet.Protocol // if set, what network states instead
	tags                int
	id                  uint16
	sequence            uint32
	flags               packet.TCPFlags
	payload             []byte
}

func plain(udp bool, payload int) spec {
	return spec{source: ipv4A, destination: ipv4B, from: 40000, to: 40001, udp: udp, flags: packet.TCPAck, payload: noise(1, payload)}
}

func noise(seed uint32, n int) []byte {
	data := make([]byte, n)
	for i := range data {
		seed = seed*1664525 + 1013904223
		data[i] = byte(seed >> 24)
	}
	return data
}

func drawAddr(t *rapid.T, v6 bool) netip.Addr {
	if v6 {
		return netip.AddrFrom16([16]byte(append([]byte{0x20}, rapid.SliceOfN(rapid.Byte(), 15, 15).Draw(t, "address")...)))
	}
	return netip.AddrFrom4([4]byte(rapid.SliceOfN(rapid.Byte(), 4, 4).Draw(t, "address")))
}

func drawSpec(t *rapid.T) spec {
	v6 := rapid.Bool().Draw(t, "v6")
	s := spec{
		source: drawAddr(t, v6), destination: drawAddr(t, v6),
		from: rapid.Uint16().Draw(t, "from"), to: rapid.Uint16().Draw(t, "to"),
		udp: rapid.Bool().Draw(t, "udp"), options: rapid.Bool().Draw(t, "options"),
		tags: rapid.IntRange(0, 3).Draw(t, "tags"),
		id:   ^rapid.Uint16().Draw(t, "id"), sequence: ^rapid.Uint32().Draw(t, "sequence"),
		flags:   packet.TCPFlags(rapid.Byte().Draw(t, "flags")),
		payload: noise(rapid.Uint32().Draw(t, "seed"), rapid.IntRange(0, 5000).Draw(t, "payload")),
	}
	if rapid.Bool().Draw(t, "routed") {
		s.nextHop = drawAddr(t, v6)
	}
	return s
}

func serialize(t fataler, parts ...gopacket.SerializableLayer) []byte {
	t.Helper()
	out := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(out, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...); err != nil {
		t.Fatalf("gopacket: %v", err)
	}
	return out.Bytes()
}

func (s spec) protocol() layers.IPProtocol {
	if s.other != 0 {
		return layers.IPProtocol(s.other)
	}
	if s.udp {
		return layers.IPProtocolUDP
	}
	return layers.IPProtocolTCP
}

func (s spec) checksumOffset() int {
	if s.udp {
		return 6
	}
	return 16
}

func (s spec) transport(t fataler) []byte {
	var pseudo gopacket.NetworkLayer = &layers.IPv4{SrcIP: s.source.AsSlice(), DstIP: s.destination.AsSlice()}
	if s.source.Is6() {
		pseudo = &layers.IPv6{SrcIP: s.source.AsSlice(), DstIP: s.destination.AsSlice()}
	}
	has := func(flag packet.TCPFlags) bool { return s.flags&flag != 0 }
	tcp := &layers.TCP{
		SrcPort: layers.TCPPort(s.from), DstPort: layers.TCPPort(s.to), Seq: s.sequence, Ack: 77, Window: 512,
		FIN: has(packet.TCPFin), SYN: has(packet.TCPSyn), RST: has(packet.TCPRst), PSH: has(packet.TCPPsh),
		ACK: has(packet.TCPAck), URG: has(packet.TCPUrg), ECE: has(packet.TCPEce), CWR: has(packet.TCPCwr),
	}
	if s.options {
		tcp.Options = []layers.TCPOption{{OptionType: layers.TCPOptionKindTimestamps, OptionData: noise(2, 8)}}
	}
	var layer interface {
		gopacket.SerializableLayer
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	} = tcp
	if s.udp {
		layer = &layers.UDP{SrcPort: layers.UDPPort(s.from), DstPort: layers.UDPPort(s.to)}
	}
	if err := layer.SetNetworkLayerForChecksum(pseudo); err != nil {
		t.Fatalf("gopacket: %v", err)
	}
	return serialize(t, layer, gopacket.Payload(s.payload))
}

func (s spec) network(t fataler, transport []byte) []byte {
	hop := s.destination
	if s.nextHop.IsValid() {
		hop = s.nextHop
	}
	if s.source.Is4() {
		ip := &layers.IPv4{Version: 4, TTL: 64, Id: s.id, Protocol: s.protocol(), SrcIP: s.source.AsSlice(), DstIP: hop.AsSlice()}
		if s.options {
			ip.Options = append(ip.Options, layers.IPv4Option{OptionType: 148, OptionLength: 4, OptionData: []byte{0, 0}})
		}
		if s.nextHop.IsValid() {
			route := layers.IPv4Option{OptionType: 131, OptionLength: 7, OptionData: append([]byte{4}, s.destination.AsSlice()...)}
			ip.Options = append(ip.Options, layers.IPv4Option{OptionType: 1, OptionLength: 1}, route)
		}
		return serialize(t, ip, gopacket.Payload(transport))
	}
	next := s.protocol()
	if s.options {
		transport, next = slices.Concat([]byte{byte(next), 0, 1, 4, 0, 0, 0, 0}, transport), layers.IPProtocolIPv6Destination
	}
	if s.nextHop.IsValid() {
		route := slices.Concat([]byte{byte(next), 2, 4, 1, 0, 0, 0, 0}, s.destination.AsSlice()) // reduced, RFC 8754
		transport, next = append(route, transport...), layers.IPProtocolIPv6Routing
	}
	ip := &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: next, SrcIP: s.source.AsSlice(), DstIP: hop.AsSlice()}
	return serialize(t, ip, gopacket.Payload(transport))
}

// link frames an IP packet itself, since gopacket would pad it.
func (s spec) link(ip []byte) []byte {
	frame := slices.Concat(macB[:], macA[:], []byte{0x91, 0, 0, 3, 0x88, 0xa8, 0, 5, 0x81, 0, 0x60, 7}[12-4*s.tags:])
	if s.source.Is4() {
		return slices.Concat(frame, []byte{8, 0}, ip)
	}
	return slices.Concat(frame, []byte{0x86, 0xdd}, ip)
}

// frame returns the finished frame and where its transport header starts.
func (s spec) frame(t fataler) (frame []byte, start int) {
	transport := s.transport(t)
	frame = s.link(s.network(t, transport))
	return frame, len(frame) - len(transport)
}

// unfinished returns the frame as Linux hands it to a virtual link.
func (s spec) unfinished(t fataler) (frame []byte, start int) {
	frame, start = s.frame(t)
	pseudo := slices.Concat(s.source.AsSlice(), s.destination.AsSlice(), []byte{0, byte(s.protocol())})
	pseudo = binary.BigEndian.AppendUint32(pseudo, uint32(len(frame)-start))
	binary.BigEndian.PutUint16(frame[start+s.checksumOffset():], ^slowChecksum(pseudo))
	return frame, start
}

func slowChecksum(data []byte) uint16 {
	return gopacket.FoldChecksum(gopacket.ComputeChecksum(data, 0))
}

func hardware(m packet.MAC) net.HardwareAddr { return m[:] }

func newCache(t testing.TB, config mbuf.PoolConfig) *mbuf.Cache {
	return pooltest.Cache(t, pooltest.New(t, config))
}

// check runs a property with a cache from a default pool.
func check(t *testing.T, property func(*rapid.T, *mbuf.Cache)) {
	testenv.Seeded(t)
	c := newCache(t, mbuf.PoolConfig{})
	rapid.Check(t, func(t *rapid.T) { property(t, c) })
}

// chain returns data as a packet whose first segments have the given lengths.
func chain(t fataler, c *mbuf.Cache, data []byte, lengths ...int) mbuf.Buf {
	t.Helper()
	var head mbuf.Buf
	for _, n := range append(slices.Clone(lengths), len(data)) {
		n = min(n, len(data))
		b, ok := c.Alloc()
		if !ok || !c.Write(b, data[:n]) {
			t.Fatalf("the pool is empty")
		}
		if data = data[n:]; head.IsZero() {
			head = b
		} else {
			head.Chain(b)
		}
	}
	return head
}

func drawChain(t *rapid.T, c *mbuf.Cache, data []byte) mbuf.Buf {
	return chain(t, c, data, rapid.SliceOfN(rapid.IntRange(0, 700), 0, 8).Draw(t, "segments")...)
}

// drain empties the pool until the test ends, except for spare buffers.
func drain(t *testing.T, c *mbuf.Cache, spare int) {
	held := make([]mbuf.Buf, 1024)
	held = held[:c.AllocBurst(held)]
	c.Free(held[:spare]...)
	t.Cleanup(func() { c.Free(held[spare:]...) })
}

func wantBytes(t fataler, what string, got, want []byte) {
	t.Helper()
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			t.Fatalf("%s differs at byte %d:\n got %d: %.128x\nwant %d: %.128x", what, i, len(got), got, len(want), want)
		}
	}
}

func equal[T comparable](t fataler, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
