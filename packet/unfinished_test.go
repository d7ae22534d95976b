package packet_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// markAndFinish returns what a port sends for a frame that came without metadata.
func markAndFinish(t fataler, c *mbuf.Cache, frame []byte, segments ...int) (sent []byte, marked bool) {
	b := chain(t, c, frame, segments...)
	defer c.Free(b)
	marked = packet.MarkUnfinished(b)
	equal(t, "FinishChecksum", packet.FinishChecksum(b), true)
	return pooltest.Bytes(b), marked
}

func TestMarkUnfinished(t *testing.T) {
	check(t, func(t *rapid.T, c *mbuf.Cache) {
		s := drawSpec(t)
		want, _ := s.frame(t)
		frame, start := s.unfinished(t)
		rest := frame[start:]
		for range rapid.IntRange(0, 2).Draw(t, "tunnels") {
			u := drawTunnel(t, s)
			want, s = u.wrap(t, 0, want), u.outer
		}
		padding := noise(3, rapid.SampledFrom([]int{0, 0, 7}).Draw(t, "padding"))
		// The tunnels' checksums are final, as Linux's local checksum offload makes them.
		frame, want = slices.Concat(want[:len(want)-len(rest)], rest, padding), append(want, padding...)
		segments := rapid.SliceOfN(rapid.IntRange(0, 700), 0, 4).Draw(t, "segments")
		got, marked := markAndFinish(t, c, frame, segments...)
		equal(t, "marked", marked, true)
		wantBytes(t, "unfinished frame", got, want)
		b := chain(t, c, frame, segments...)
		defer c.Free(b)
		equal(t, "RepairChecksum", packet.RepairChecksum(b), true)
		wantBytes(t, "repaired frame", pooltest.Bytes(b), want)
		got, _ = markAndFinish(t, c, want, segments...)
		wantBytes(t, "finished frame", got, want)
	})
}

// The tunnel's own checksum is the unfinished one when the inner packet needs
// nothing, when the receiver is to finish that, or when a program sent it as data.
func TestMarkUnfinishedTunnel(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	finished, _ := plain(false, 100).frame(t)
	unfinished, _ := plain(false, 100).unfinished(t)
	for name, payload := range map[string][]byte{
		"finished inside": slices.Concat(vxlanHeader, finished),
		"remote checksum": slices.Concat([]byte{8, 0x20, 0, 0, 0, 0, 1, 0x11}, unfinished),
		"sent as data":    slices.Concat(vxlanHeader, unfinished),
	} {
		outer := plain(true, 0)
		outer.payload = payload
		want, _ := outer.frame(t)
		frame, _ := outer.unfinished(t)
		got, _ := markAndFinish(t, c, frame)
		wantBytes(t, name, got, want)
		_, marked := markAndFinish(t, c, want)
		equal(t, name+", finished, is marked", marked, false)
	}
	gre := tunnel{outer: plain(true, 0), protocol: packet.ProtocolGRE, header: []byte{0x90, 0, 0x65, 0x58, 0, 0, 0, 0, 0, 0, 0, 1}}
	want := gre.wrap(t, 0, finished)
	got, _ := markAndFinish(t, c, slices.Concat(want[:38], []byte{0, 0}, want[40:]))
	wantBytes(t, "GRE", got, want)
}

func TestMarkUnfinishedSCTP(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	s := plain(false, 0)
	s.other = packet.ProtocolSCTP
	sctp := serialize(t, &layers.SCTP{SrcPort: 1, DstPort: 2}, gopacket.Payload(noise(1, 100)))
	bare := s.link(s.network(t, sctp))
	for _, want := range [][]byte{bare, tunnel{outer: plain(true, 0), header: vxlanHeader}.wrap(t, 0, bare)} {
		for _, padding := range [][]byte{nil, {0, 0}} {
			frame := slices.Concat(want, padding)
			clear(frame[len(want)-len(sctp)+8:][:4])
			got, _ := markAndFinish(t, c, frame)
			wantBytes(t, "frame", got, slices.Concat(want, padding))
		}
	}
}

// Two bytes of payload bring a right checksum to every value, the pseudo-header's
// sum among them, and the address brings that sum to both ordinary and 0xffff.
func TestMarkUnfinishedKeepsRightFrames(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	for _, udp := range []bool{false, true} {
		for _, allOnes := range []bool{false, true} {
			s := plain(udp, 2)
			frame, start := s.unfinished(t)
			field := frame[start+s.checksumOffset():]
			if allOnes {
				address := binary.BigEndian.Uint16(frame[28:])
				binary.BigEndian.PutUint16(frame[28:], ^slowChecksum(binary.BigEndian.AppendUint16([]byte{^field[0], ^field[1]}, address)))
				field[0], field[1] = 0xff, 0xff
			}
			clear(frame[len(frame)-2:])
			copy(frame[len(frame)-2:], binary.BigEndian.AppendUint16(nil, slowChecksum(slices.Concat(field[:2], frame[start:]))))
			got, _ := markAndFinish(t, c, frame)
			wantBytes(t, "frame", got, frame)
		}
	}
}

func TestMarkUnfinishedLeavesAlone(t *testing.T) {
	c := newCache(t, mbuf.PoolConfig{})
	frame, _ := plain(true, 100).unfinished(t)
	for name, spoil := range map[string]func(mbuf.Buf){
		"known bad":   func(b mbuf.Buf) { b.SetChecksum(mbuf.ChecksumBad) },
		"corrupt":     func(b mbuf.Buf) { b.Bytes()[41]++ },
		"fragment":    func(b mbuf.Buf) { b.Bytes()[20] = 0x20 },
		"no checksum": func(b mbuf.Buf) { packet.UDP(b.Bytes()[34:]).SetChecksum(0) },
		"cut short":   func(b mbuf.Buf) { b.TrimBack(1) },
	} {
		b := chain(t, c, frame)
		spoil(b)
		equal(t, name, packet.MarkUnfinished(b), false)
		c.Free(b)
	}
}
