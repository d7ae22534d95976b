package mlx5_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// eachSendMode runs a test in every way that the driver writes requests. The
// rings are short, so that requests wrap and fill them.
func eachSendMode(t *testing.T, test func(*netRig)) {
	for name, mode := range map[string]struct {
		keys   string
		adjust func(mlx5model.Capabilities)
	}{
		"Pointers":     {},
		"Inline":       {keys: ",txqs_min_inline=0"},
		"Single":       {keys: ",txq_mpw_en=0"},
		"SingleInline": {keys: ",txq_mpw_en=0x0,txqs_min_inline=+1,txq_inline_max=02000"},
		"InlineMin":    {keys: ",txq_inline_min=100"},
		"ConnectX4":    {adjust: likeConnectX4},
		"NoOffloads":   {adjust: func(c mlx5model.Capabilities) { prm.EthCapChecksum.Set(c.Page(prm.CapTypeEthernet), false) }},
	} {
		t.Run(name, func(t *testing.T) { test(newNetRig(t, mode.adjust).open(mode.keys, ethdev.Config{Depth: 64})) })
	}
}

func TestNetSendSizes(t *testing.T) {
	eachSendMode(t, func(r *netRig) {
		tiny := r.newCache(mbuf.PoolConfig{Size: 4096, DataRoom: 16, Headroom: -1})
		whole := netFlow{payload: 1400}.frame()
		var bufs []mbuf.Buf
		var want [][]byte
		for n := 14; n < 1100; n++ {
			frame := whole[:n]
			b := r.packet(frame)
			if n%23 == 0 { // up to more segments than a request has
				r.cache.Free(b)
				b = pooltest.Packet(r, tiny, frame)
			}
			if n%7 < 2 {
				tag := mbuf.VLAN{TPID: []uint16{0x8100, 0x88a8}[n%7], TCI: uint16(n)}
				b.SetVLAN(tag)
				frame = netTagged(frame, tag)
			}
			bufs, want = append(bufs, b), append(want, frame)
		}
		r.expectFrames(r.send(bufs...), want...)
	})
}

// unfinished returns a packet that leaves its checksum, and perhaps more, to the port.
func (r *netRig) unfinished(c *mbuf.Cache, f netFlow, mss int, tag mbuf.VLAN) mbuf.Buf {
	frame, start, offset := f.build()
	source, destination := f.addresses()
	protocol := packet.ProtocolTCP
	if f.udp {
		protocol = packet.ProtocolUDP
	}
	binary.BigEndian.PutUint16(frame[start+offset:], packet.PseudoHeaderSum(source, destination, protocol, len(frame)-start))
	b := pooltest.Packet(r, c, frame)
	b.SetUnfinishedChecksum(start, offset)
	b.SetSegmentSize(uint16(mss))
	if tag.TPID != 0 {
		b.SetVLAN(tag)
	}
	return b
}

// inSoftware returns the frames that package packet makes of b, and frees it.
func (r *netRig) inSoftware(b mbuf.Buf) (frames [][]byte) {
	parts := []mbuf.Buf{b}
	if b.SegmentSize() != 0 {
		parts = make([]mbuf.Buf, packet.SegmentCount(b))
		packet.Segment(r.cache, b, parts)
		r.cache.Free(b)
	}
	for _, part := range parts {
		packet.FinishChecksum(part)
		part, _ = packet.InsertVLAN(r.cache, part)
		frames = append(frames, pooltest.Bytes(part))
		r.cache.Free(part)
	}
	return frames
}

func TestNetSendOffloads(t *testing.T) {
	eachSendMode(t, func(r *netRig) {
		small := r.newCache(mbuf.PoolConfig{Size: 8192, DataRoom: 48})
		var bufs []mbuf.Buf
		var want [][]byte
		for _, f := range []netFlow{{}, {udp: true}, {ipv6: true}, {ipv6: true, udp: true}, {ipv6: true, extension: true}} {
			for _, size := range []struct{ payload, mss int }{{0, 0}, {101, 0}, {1300, 0}, {500, 1000}, {2001, 1000}, {9000, 1400}} {
				for _, tag := range []mbuf.VLAN{{}, {TPID: 0x8100, TCI: 5}, {TPID: 0x88a8, TCI: 6}} {
					for _, c := range []*mbuf.Cache{r.cache, small} {
						f.payload = size.payload
						bufs = append(bufs, r.unfinished(c, f, size.mss, tag))
						want = append(want, r.inSoftware(r.unfinished(c, f, size.mss, tag))...)
					}
				}
			}
		}
		r.expectFrames(r.send(bufs...), want...)
	})
}

// Work that the adapter does takes no buffer, even for a read-only packet.
func TestNetOffloadsAreTheAdapters(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{})
	var bufs, hoard []mbuf.Buf
	var want [][]byte
	tag := mbuf.VLAN{TPID: 0x8100, TCI: 5}
	for f, mss := range map[netFlow]int{{payload: 60000}: 1400, {ipv6: true, payload: 3000}: 1400, {udp: true, payload: 100}: 0} {
		b := r.unfinished(r.cache, f, mss, tag)
		clone, _ := r.cache.Clone(b)
		bufs, hoard = append(bufs, clone), append(hoard, b)
		want = append(want, r.inSoftware(r.unfinished(r.cache, f, mss, tag))...)
	}
	for b, ok := r.cache.Alloc(); ok; b, ok = r.cache.Alloc() {
		hoard = append(hoard, b)
	}
	defer r.cache.Free(hoard...)
	r.expectFrames(r.send(bufs...), want...)
}

func TestNetCutsMoreFramesThanDescriptors(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{Depth: 64})
	large := func() mbuf.Buf { return r.unfinished(r.cache, netFlow{udp: true, payload: 16550}, 100, mbuf.VLAN{}) }
	b := large()
	length := uint64(b.Len())
	r.expectFrames(r.send(b), r.inSoftware(large())...)
	if s := r.port.Stats(); s.TxPackets != 1 || s.TxBytes != length {
		t.Errorf("counters %+v, want one packet of %d bytes", s, length)
	}
}

func TestNetSendDrops(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{Depth: 64})
	good, tag := netFlow{payload: 20}.frame(), mbuf.VLAN{TPID: 0x8100}
	beyond, uncuttable := r.packet(good), r.packet(good)
	beyond.SetUnfinishedChecksum(200, 16)
	uncuttable.SetSegmentSize(10)
	r.expectFrames(r.send(slices.Concat([]mbuf.Buf{beyond, uncuttable}, []mbuf.Buf{
		r.unfinished(r.cache, netFlow{payload: 1522 - 54}, 0, tag),
		r.unfinished(r.cache, netFlow{payload: 4000}, 1500, mbuf.VLAN{}),
		r.unfinished(r.cache, netFlow{udp: true, payload: 4000}, 1500, mbuf.VLAN{}),
		r.packet(good),
	})...), good)
	if s := r.port.Stats(); s.TxPackets != 1 || s.Drops[ethdev.TxMalformed] != 2 || s.Drops[ethdev.TxTooLong] != 3 {
		t.Errorf("counters %+v", s)
	}
}

// A busy queue checks long bursts itself, and frees their packets in batches.
func TestNetSendLongBursts(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{})
	whole := slices.Concat(netFlow{payload: 1400}.frame(), make([]byte, 500))
	const bursts, length = 40, 32
	var want [][]byte
	var bytes uint64
	for i := range bursts {
		var bufs []mbuf.Buf
		for j := range length {
			frame := whole[:60+j]
			if bad, ok := map[int]int{7: 13, 23: 1600}[i]; ok && j == i {
				frame = whole[:bad]
			} else {
				want, bytes = append(want, frame), bytes+uint64(len(frame))
			}
			bufs = append(bufs, r.packet(frame))
		}
		if n := r.tx.Send(bufs); n != length {
			t.Fatalf("burst %d: the queue took %d packets", i, n)
		}
		r.settle()
	}
	r.expectFrames(r.model.Sent(), want...)
	if stats := r.port.Stats(); stats.TxPackets != bursts*length-2 || stats.TxBytes != bytes || stats.Drops[ethdev.TxTooLong] != 1 {
		t.Errorf("the counters are %+v", stats)
	}
}
