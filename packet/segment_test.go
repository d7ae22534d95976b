package packet_test

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// piece describes the packet that holds so many frames of s from the first on.
func (s spec) piece(size, first, count int) spec {
	if first > 0 {
		s.flags &^= packet.TCPCwr
	}
	end := min((first+count)*size, len(s.payload))
	if end < len(s.payload) {
		s.flags &^= packet.TCPFin | packet.TCPPsh
	}
	s.id += uint16(first)
	s.sequence += uint32(first * size)
	s.payload = s.payload[first*size : end]
	return s
}

func (s spec) large(t fataler, c *mbuf.Cache, size int, segments ...int) mbuf.Buf {
	frame, start := s.unfinished(t)
	b := chain(t, c, frame, segments...)
	b.SetUnfinishedChecksum(start, s.checksumOffset())
	b.SetSegmentSize(uint16(size))
	return b
}

func drawLarge(t *rapid.T, c *mbuf.Cache) (s spec, size int, b mbuf.Buf) {
	s, size = drawSpec(t), rapid.IntRange(40, 3000).Draw(t, "size")
	return s, size, s.large(t, c, size, rapid.SliceOfN(rapid.IntRange(0, 700), 0, 8).Draw(t, "segments")...)
}

// wireFrames cuts b and finishes each frame.
func wireFrames(t fataler, c *mbuf.Cache, b mbuf.Buf) (frames [][]byte) {
	out := make([]mbuf.Buf, packet.SegmentCount(b)+1)
	for _, piece := range out[:packet.Segment(c, b, out)] {
		equal(t, "offloads", piece.Offloads(), b.Offloads()&^mbuf.OffloadSegmentation)
		equal(t, "port", piece.Port(), b.Port())
		equal(t, "FinishChecksum", packet.FinishChecksum(piece), true)
		frames = append(frames, pooltest.Bytes(piece))
		c.Free(piece)
	}
	return frames
}

func TestSegmentsEqualGopacketFrames(t *testing.T) {
	tiny := newCache(t, mbuf.PoolConfig{DataRoom: 33, Headroom: 7})
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		s, size, b := drawLarge(t, c)
		defer c.Free(b)
		b.SetPort(3)
		b.SetVLAN(mbuf.VLAN{TPID: 0x8100})
		before := pooltest.Bytes(b)
		frames := wireFrames(t, rapid.SampledFrom([]*mbuf.Cache{c, tiny}).Draw(t, "pool"), b)
		equal(t, "frames", len(frames), max((len(s.payload)+size-1)/size, 1))
		equal(t, "SegmentCount", packet.SegmentCount(b), len(frames))
		var joined []byte
		for i, frame := range frames {
			want, _ := s.piece(size, i, 1).frame(t)
			wantBytes(t, "frame", frame, want)
			joined = append(joined, frame[len(before)-len(s.payload):]...)
		}
		wantBytes(t, "reassembled payload", joined, s.payload)
		wantBytes(t, "input", pooltest.Bytes(b), before)
	})
}

func TestSkipLeavesTheTail(t *testing.T) {
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		s, size, b := drawLarge(t, c)
		defer func() { c.Free(b) }()
		frames := wireFrames(t, c, b)
		for sent := 0; sent < len(frames)-1; {
			n := rapid.IntRange(1, len(frames)-1-sent).Draw(t, "skip")
			var ok bool
			b, ok = packet.SkipSegments(c, b, n)
			equal(t, "SkipSegments", ok, true)
			sent += n
			want, _ := s.piece(size, sent, len(frames)).unfinished(t)
			wantBytes(t, "remainder", pooltest.Bytes(b), want)
			equal(t, "same frames", slices.EqualFunc(wireFrames(t, c, b), frames[sent:], bytes.Equal), true)
		}
	})
}

func TestSegmentWithFewBuffers(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	s := plain(false, 30000)
	b := s.large(t, c, 3000)
	defer c.Free(b)
	out := make([]mbuf.Buf, 10)
	equal(t, "frames into a short slice", packet.Segment(c, b, out[:3]), 3)
	c.Free(out[:3]...)
	drain(t, c, 5) // each frame takes two
	equal(t, "frames from five buffers", packet.Segment(c, b, out), 2)
	defer c.Free(out[:2]...)
	drain(t, c, 0)
	_, ok := packet.SkipSegments(c, b, 2)
	equal(t, "skip with an empty pool", ok, true)
	equal(t, "frames left", packet.SegmentCount(b), 8)
}

func TestSegmentIgnoresStatedLengthsAndSeed(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	s := plain(false, 60000)
	b := s.large(t, c, 1000)
	defer c.Free(b)
	extra := noise(9, 40000) // past what an IP header can state
	c.Write(b, extra)
	s.payload = append(s.payload, extra...)
	packet.IPv4(b.Bytes()[14:]).SetTotalLen(0)
	packet.TCP(b.Bytes()[34:]).SetChecksum(0xdead)
	frames := wireFrames(t, c, b)
	equal(t, "frames", len(frames), 100)
	for i, frame := range frames {
		want, _ := s.piece(1000, i, 1).frame(t)
		wantBytes(t, "frame", frame, want)
	}
}

func TestSegmentRefusals(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	for name, spoil := range map[string]func(mbuf.Buf){
		"no size":           func(b mbuf.Buf) { b.SetSegmentSize(0) },
		"too many frames":   func(b mbuf.Buf) { b.SetSegmentSize(1) },
		"finished checksum": func(b mbuf.Buf) { b.SetChecksum(mbuf.ChecksumGood) },
		"tunnel":            func(b mbuf.Buf) { b.SetUnfinishedChecksum(84, 16) },
		"UDP's offset":      func(b mbuf.Buf) { b.SetUnfinishedChecksum(34, 6) },
		"fragment":          func(b mbuf.Buf) { b.Bytes()[20] |= 0x20 },
		"not IP":            func(b mbuf.Buf) { b.Bytes()[12] = 9 },
		"short TCP header":  func(b mbuf.Buf) { b.Bytes()[46] = 4 << 4 },
		"cut in the header": func(b mbuf.Buf) { c.Truncate(b, 53) },
		"cut by a capture":  func(b mbuf.Buf) { b.SetWireLen(9000) },
		"jumbogram": func(b mbuf.Buf) {
			s := plain(false, 0)
			s.source, s.destination, s.options = ipv6A, ipv6B, true
			frame, start := s.frame(t)
			copy(frame[18:], []byte{0, 0, 0})
			copy(b.Bytes(), frame)
			b.SetUnfinishedChecksum(start, 16)
		},
	} {
		b := plain(false, 2049).large(t, c, 100)
		spoil(b)
		equal(t, name+": count", packet.SegmentCount(b), 0)
		equal(t, name+": frames", packet.Segment(c, b, make([]mbuf.Buf, 4)), 0)
		_, ok := packet.SkipSegments(c, b, 0)
		equal(t, name+": skip", ok, false)
		c.Free(b)
	}
	b := plain(true, 2048).large(t, c, 1)
	defer c.Free(b)
	equal(t, "count at the limit", packet.SegmentCount(b), 2048)
	for _, n := range []int{-1, 2048} {
		_, ok := packet.SkipSegments(c, b, n)
		equal(t, "skip out of range", ok, false)
	}
}
