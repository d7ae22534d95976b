package packet_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

var (
	vxlanHeader  = []byte{8, 0, 0, 0, 0, 0, 1, 0}
	geneveHeader = []byte{0, 0, 0x65, 0x58, 0, 0, 1, 0}
	// Eight words of options make the first byte look like VXLAN's.
	geneveOptions = slices.Concat([]byte{8, 0, 0x65, 0x58, 0, 0, 1, 0, 0xff, 0xff, 1, 7}, noise(1, 28))
)

// tunnel describes what goes around an Ethernet frame.
type tunnel struct {
	outer    spec
	header   []byte
	summed   bool
	protocol packet.Protocol // zero for UDP
	bare     bool            // the inner frame loses its Ethernet header
}

// drawTunnel returns a tunnel of any kind that can carry inner.
func drawTunnel(t *rapid.T, inner spec) tunnel {
	kind, gpe, protocol := []byte{8, 0}, byte(1), packet.ProtocolIPv4
	if inner.source.Is6() {
		kind, gpe, protocol = []byte{0x86, 0xdd}, 2, packet.ProtocolIPv6
	}
	u := rapid.SampledFrom([]tunnel{
		{header: vxlanHeader},
		{header: []byte{0x88, 0, 0x65, 0x58, 0, 0, 1, 0}}, // a group policy that looks like Geneve's protocol
		{header: []byte{0x0c, 0, 0, 3, 0, 0, 1, 0}},
		{header: []byte{0x0c, 0, 0, gpe, 0, 0, 1, 0}, bare: true},
		{header: geneveHeader},
		{header: geneveOptions},
		{header: []byte{0, 0, kind[0], kind[1], 0, 0, 1, 0}, bare: true},
		{protocol: protocol, bare: true},
		{header: []byte{0x20, 0, 0x65, 0x58, 0, 0, 0, 9}}, // GRE in FOU
		{header: []byte{0, 47, 0, 0, 0, 0, 0x65, 0x58}},   // and in GUE
		{bare: true}, // FOU
		{header: []byte{0, byte(protocol), 0, 0}, bare: true},                                                  // GUE
		{protocol: packet.ProtocolGRE, header: []byte{0, 0, 0x88, 0x47, 0, 1, 0, 64, 0, 2, 1, 64}, bare: true}, // MPLS
		{protocol: packet.ProtocolGRE, header: []byte{0, 0, 0x65, 0x58}},
		{protocol: packet.ProtocolGRE, header: []byte{0x20, 0, kind[0], kind[1], 0, 0, 0, 9}, bare: true},
		{protocol: packet.ProtocolGRE, header: []byte{0xa0, 0, 0x65, 0x58, 0, 0, 0, 0, 0, 0, 0, 9}},
	}).Draw(t, "tunnel")
	u.outer, u.summed = drawSpec(t), rapid.Bool().Draw(t, "summed")
	return u
}

// wrap returns frame number i of the tunnel, with inner in it.
func (u tunnel) wrap(t fataler, i int, inner []byte) []byte {
	if u.bare {
		_, inner = packet.Ethernet(inner).Network()
	}
	u.outer.udp, u.outer.payload = true, slices.Concat(u.header, inner)
	u.outer.id += uint16(i)
	if u.outer.other = u.protocol; u.protocol != 0 {
		if u.protocol == packet.ProtocolGRE && u.header[0]&0x80 != 0 {
			binary.BigEndian.PutUint16(u.outer.payload[4:], slowChecksum(u.outer.payload))
		}
		return u.outer.link(u.outer.network(t, u.outer.payload))
	}
	frame, start := u.outer.frame(t)
	if !u.summed {
		packet.UDP(frame[start:]).SetChecksum(0)
	}
	return frame
}

func (u tunnel) large(t fataler, c *mbuf.Cache, s spec, size int, segments ...int) mbuf.Buf {
	inner, start := s.unfinished(t)
	frame := u.wrap(t, 0, inner)
	b := chain(t, c, frame, segments...)
	b.SetUnfinishedChecksum(len(frame)-len(inner)+start, s.checksumOffset())
	b.SetSegmentSize(uint16(size))
	return b
}

func TestTunnelSegmentsEqualGopacketFrames(t *testing.T) {
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		s, size := drawSpec(t), rapid.IntRange(40, 3000).Draw(t, "size")
		u := drawTunnel(t, s)
		b := u.large(t, c, s, size, rapid.SliceOfN(rapid.IntRange(0, 700), 0, 8).Draw(t, "segments")...)
		defer func() { c.Free(b) }()
		equal(t, "Tunnelled", packet.Tunnelled(b), true)
		count := max((len(s.payload)+size-1)/size, 1)
		skipped := rapid.IntRange(0, count-1).Draw(t, "skipped")
		if skipped > 0 {
			b, _ = packet.SkipSegments(c, b, skipped)
		}
		frames := wireFrames(t, c, b)
		equal(t, "frames", len(frames), count-skipped)
		for i, frame := range frames {
			inner, _ := s.piece(size, skipped+i, 1).frame(t)
			wantBytes(t, "frame", frame, u.wrap(t, skipped+i, inner))
		}
	})
}

func TestUnknownTunnelsAreNotCut(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	for name, header := range map[string][]byte{
		"VXLAN without its flag": make([]byte, 8),
		"a remote checksum":      {8, 0x20, 0, 0, 0, 0, 1, 0},
		"more after the header":  slices.Concat(vxlanHeader, make([]byte, 4)),
		"a later Geneve":         {0x40, 0, 0x65, 0x58, 0, 0, 1, 0},
		"options past the end":   {0x37, 0, 0x65, 0x58, 0, 0, 1, 0},
	} {
		b := tunnel{outer: plain(true, 0), header: header}.large(t, c, plain(false, 100), 50)
		equal(t, name, packet.SegmentCount(b), 0)
		c.Free(b)
	}
	b := plain(true, 100).large(t, c, 50)
	defer c.Free(b)
	equal(t, "plain UDP is Tunnelled", packet.Tunnelled(b), false)
}

func TestMPLSInUDPIsATunnel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		inner, u := drawSpec(t), tunnel{outer: drawSpec(t), header: []byte{0, 1, 1, 64}, bare: true}
		inner.other, u.outer.to = packet.ProtocolSCTP, 6635
		frame := u.wrap(t, 0, inner.link(inner.network(t, slices.Concat(make([]byte, 12), chunk(0, 100)))))
		if first, _ := packet.CutSCTP(nil, frame, len(frame)); first == nil {
			t.Fatalf("the inner packet of %x was not found", frame)
		}
	})
}
