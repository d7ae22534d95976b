package vnet

import (
	"bytes"
	"net/netip"
	"testing"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

var testMAC = packet.MAC{2, 0, 0, 0, 0, 1}

// shape is a packet of 3000 payload bytes, and the little-endian header that describes it.
type shape struct {
	name     string
	v6       bool
	protocol packet.Protocol
	flags    packet.TCPFlags
	size     uint16
	header   Header
}

var shapes = []shape{
	{"checksum", false, packet.ProtocolUDP, 0, 0, Header{1, 0, 0, 0, 0, 0, 34, 0, 6, 0}},
	{"TCPv4", false, packet.ProtocolTCP, packet.TCPAck | packet.TCPPsh | packet.TCPFin, 0x4b1, Header{1, 1, 54, 0, 0xb1, 4, 34, 0, 16, 0}},
	{"TCPv6 with ECN", true, packet.ProtocolTCP, packet.TCPAck | packet.TCPCwr, 0x4b1, Header{1, 0x84, 74, 0, 0xb1, 4, 54, 0, 16, 0}},
	{"UDPv4", false, packet.ProtocolUDP, 0, 0x4b1, Header{1, 5, 42, 0, 0xb1, 4, 34, 0, 6, 0}},
	{"UDPv6", true, packet.ProtocolUDP, 0, 0x4b1, Header{1, 5, 62, 0, 0xb1, 4, 54, 0, 6, 0}},
}

// frame returns the packet's bytes, with an unfinished checksum.
func (s shape) frame() []byte {
	start, headerLen := int(s.header[checksumStartAt]), packet.TCPLen
	if s.protocol == packet.ProtocolUDP {
		headerLen = packet.UDPLen
	}
	frame := make(packet.Ethernet, start+headerLen+3000)
	for i := range frame {
		frame[i] = byte(i % 251)
	}
	from, to := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	network := frame.Encode(packet.EthernetFields{Source: testMAC, Type: packet.EtherTypeIPv4})
	packet.IPv4(network).Encode(packet.IPv4Fields{Source: from, Destination: to, Protocol: s.protocol, TTL: 9, ID: 0xffff})
	if s.v6 {
		from, to = netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2")
		frame.SetType(packet.EtherTypeIPv6)
		packet.IPv6(network).Encode(packet.IPv6Fields{Source: from, Destination: to, NextHeader: s.protocol, HopLimit: 9})
	}
	seed := packet.PseudoHeaderSum(from, to, s.protocol, len(frame)-start)
	if s.protocol == packet.ProtocolUDP {
		packet.UDP(frame[start:]).Encode(packet.UDPFields{SourcePort: 1, DestinationPort: 2})
		packet.UDP(frame[start:]).SetChecksum(seed)
	} else {
		packet.TCP(frame[start:]).Encode(packet.TCPFields{SourcePort: 1, DestinationPort: 2, Sequence: 1<<32 - 2000, Flags: s.flags})
		packet.TCP(frame[start:]).SetChecksum(seed)
	}
	return frame
}

func (s shape) packet(t testing.TB, c *mbuf.Cache) mbuf.Buf {
	b := received(t, c, s.frame())
	b.SetUnfinishedChecksum(int(s.header[checksumStartAt]), int(s.header[checksumOffsetAt]))
	b.SetSegmentSize(s.size)
	return b
}

func (s shape) wantMetadata(t *testing.T, b mbuf.Buf) {
	t.Helper()
	start, offset, _ := b.UnfinishedChecksum()
	if start != int(s.header[checksumStartAt]) || offset != int(s.header[checksumOffsetAt]) || b.SegmentSize() != int(s.size) {
		t.Errorf("%s: checksum at %d+%d, segment size %d", s.name, start, offset, b.SegmentSize())
	}
}

func newCache(t testing.TB) *mbuf.Cache { return pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{})) }

// received returns a packet that is freed when the test ends.
func received(t testing.TB, c *mbuf.Cache, frame []byte) mbuf.Buf {
	b := pooltest.Packet(t, c, frame)
	t.Cleanup(func() { c.Free(b) })
	return b
}

func TestBothByteOrders(t *testing.T) {
	c := newCache(t)
	for _, s := range shapes {
		native := NativeHeader(s.header)
		for at := headerLenAt; cpu.IsBigEndian && at < Len; at += 2 {
			native[at], native[at+1] = native[at+1], native[at]
		}
		h, n := Header(s.frame()), NativeHeader(s.frame()) // dirty
		if b := s.packet(t, c); !h.Encode(b) || !n.Encode(b) || h != s.header || n != native {
			t.Errorf("%s: encoded %x and %x, want %x and %x", s.name, h, n, s.header, native)
		}
		for _, decode := range []func(mbuf.Buf) bool{s.header.Decode, native.Decode} {
			b := received(t, c, s.frame())
			if !decode(b) {
				t.Errorf("%s: refused", s.name)
			}
			s.wantMetadata(t, b)
		}
	}
}

func TestPlainAndValid(t *testing.T) {
	b := received(t, newCache(t), shapes[0].frame())
	h := shapes[1].header
	if !h.Encode(b) || h != (Header{}) || !h.Decode(b) || b.Checksum() != mbuf.ChecksumUnknown {
		t.Errorf("a plain packet: header %x, state %v", h, b.Checksum())
	}
	if h.MarkValid(); h != (Header{2}) || !h.Decode(b) || b.Checksum() != mbuf.ChecksumGood {
		t.Errorf("a verified packet: header %x, state %v", h, b.Checksum())
	}
	h = shapes[0].header
	if h.MarkValid(); h != shapes[0].header {
		t.Errorf("an unfinished packet was marked valid: %x", h)
	}
}

func TestMergedByANIC(t *testing.T) {
	c := newCache(t)
	for _, s := range shapes[1:] {
		frame := s.frame()
		frame[s.header[checksumStartAt]+s.header[checksumOffsetAt]]++ // no longer the seed
		b := received(t, c, frame)
		h := Header{flagDataValid, s.header[gsoTypeAt], 0, 0, 0xb1, 4}
		if !h.Decode(b) || !bytes.Equal(pooltest.Bytes(b), s.frame()) {
			t.Errorf("%s: refused, or the seed is wrong", s.name)
		}
		s.wantMetadata(t, b)
	}
}

func TestMalformed(t *testing.T) {
	c := newCache(t)
	for name, h := range map[string]Header{
		"start past the end":    {1, 0, 0, 0, 0, 0, 0xff, 0xff, 0, 0},
		"offset past the end":   {1, 0, 0, 0, 0, 0, 34, 0, 0xff, 0xff},
		"field across the end":  {1, 0, 0, 0, 0, 0, 0xed, 0x0b, 0, 0},
		"start in Ethernet":     {1, 0, 0, 0, 0, 0, 13, 0, 16, 0},
		"no segment size":       {1, 1, 54, 0, 0, 0, 34, 0, 16, 0},
		"too many frames":       {1, 1, 54, 0, 1, 0, 34, 0, 16, 0},
		"no checksum state":     {0, 1, 54, 0, 0, 4, 34, 0, 16, 0},
		"wrong IP version":      {1, 4, 54, 0, 0, 4, 34, 0, 16, 0},
		"wrong protocol":        {1, 5, 54, 0, 0, 4, 34, 0, 16, 0},
		"UDP fragmentation":     {1, 3, 54, 0, 0, 4, 34, 0, 16, 0},
		"ECN alone":             {1, 0x80, 54, 0, 0, 4, 34, 0, 16, 0},
		"start of inner header": {1, 1, 104, 0, 0, 4, 84, 0, 16, 0},
	} {
		if h.Decode(received(t, c, shapes[1].frame())) {
			t.Errorf("%s: accepted", name)
		}
	}
	for _, start := range []int{84, 3050} {
		b := shapes[1].packet(t, c)
		if b.SetUnfinishedChecksum(start, 16); new(Header).Encode(b) {
			t.Errorf("encoded a large packet with its checksum at %d", start)
		}
	}
}

func TestChecksumsThatAReceiverWouldGetWrong(t *testing.T) {
	c := newCache(t)
	sctp := shapes[0].packet(t, c)
	if sctp.SetUnfinishedChecksum(34, 8); new(Header).Encode(sctp) {
		t.Error("SCTP's CRC was encoded as an Internet checksum")
	}
	inner, h := shapes[0].packet(t, c), NativeHeader{}
	if inner.SetUnfinishedChecksum(84, 16); !h.Encode(inner) || h != (NativeHeader{}) || inner.Checksum() != mbuf.ChecksumGood {
		t.Errorf("Linux was left a checksum inside a tunnel: %x", h)
	}
}

func TestNumBuffers(t *testing.T) {
	header := make([]byte, MergeableLen)
	SetNumBuffers(header, 0x102)
	if want := []byte{10: 2, 11: 1}; !bytes.Equal(header, want) || NumBuffers(header) != 0x102 {
		t.Errorf("header %x", header)
	}
}

func TestNoAllocations(t *testing.T) {
	b := shapes[2].packet(t, newCache(t))
	if n := testing.AllocsPerRun(10, func() {
		var h NativeHeader
		h.Encode(b)
		h.Decode(b)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// Whatever Decode accepts can be sent on, with or without offloads.
func FuzzDecode(f *testing.F) {
	for _, s := range shapes {
		f.Add(append(s.header[:], s.frame()...))
	}
	c := newCache(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) < Len || len(data) > 1<<16 {
			return
		}
		b := received(t, c, data[Len:])
		if !(*Header)(data).Decode(b) {
			return
		}
		if b.Offloads()&mbuf.OffloadCRC != 0 { // as ethdev does
			packet.FinishChecksum(b)
		}
		if !new(Header).Encode(b) || (b.SegmentSize() != 0) != (packet.SegmentCount(b) != 0) || !packet.FinishChecksum(b) {
			t.Errorf("accepted %x, which cannot be sent", data[:Len])
		}
	})
}

func BenchmarkEncodeDecode(b *testing.B) {
	c := newCache(b)
	for name, buf := range map[string]mbuf.Buf{
		"plain": received(b, c, shapes[0].frame()), "checksum": shapes[0].packet(b, c), "large": shapes[1].packet(b, c),
	} {
		b.Run(name, func(b *testing.B) {
			h := new(Header)
			for range b.N {
				if !h.Encode(buf) || !h.Decode(buf) {
					b.Fatal("refused")
				}
			}
		})
	}
}
