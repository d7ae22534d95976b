package ethdev_test

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Offsets in a TCP frame without options.
const (
	ipAt      = 14
	tcpAt     = 34
	payloadAt = 54
)

var source, destination = netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")

// tcpFrame builds by hand a frame whose checksum is finished, or else holds the pseudo-header's sum.
func tcpFrame(id uint16, sequence int, payload []byte, finished bool) []byte {
	put := binary.BigEndian.PutUint16
	frame := slices.Concat(unicast[:], unicast[:], []byte{8, 0, 0x45, 0, 0, 0, 0, 0, 0, 0, 64, 6, 0, 0},
		source.AsSlice(), destination.AsSlice(), []byte{1: 7, 3: 9, 12: 5 << 4, 13: 0x10, 19: 0}, payload)
	put(frame[ipAt+2:], uint16(len(frame)-ipAt))
	put(frame[ipAt+4:], id)
	put(frame[ipAt+10:], packet.Checksum(frame[ipAt:tcpAt]))
	binary.BigEndian.PutUint32(frame[tcpAt+4:], uint32(sequence))
	put(frame[tcpAt+16:], packet.PseudoHeaderSum(source, destination, packet.ProtocolTCP, len(frame)-tcpAt))
	if finished {
		put(frame[tcpAt+16:], packet.Checksum(frame[tcpAt:]))
	}
	return frame
}

func (h host) unfinished(payload []byte, segmentSize int) mbuf.Buf {
	b := pooltest.Packet(h, h.cache, tcpFrame(0, 0, payload, false))
	b.SetUnfinishedChecksum(tcpAt, 16)
	b.SetSegmentSize(uint16(segmentSize))
	return b
}

// drawPacket returns a packet that needs some offloads, and the frames that it must become.
func (h host) drawPacket(t *rapid.T) (b mbuf.Buf, frames [][]byte) {
	size, longest := rapid.SampledFrom([]int{0, 48, 536, 1460}).Draw(t, "segment size"), 1460
	if size != 0 {
		longest = 9000
	}
	payload := make([]byte, rapid.IntRange(1, longest).Draw(t, "length"))
	for i := range payload {
		payload[i] = byte(i ^ i>>8 ^ len(payload))
	}
	b = h.unfinished(payload, size)
	tagged := rapid.Bool().Draw(t, "tagged")
	if tagged {
		b.SetVLAN(mbuf.VLAN{TPID: 0x8100, TCI: 5})
	}
	if size == 0 {
		size = len(payload)
	}
	for piece := range slices.Chunk(payload, size) {
		frame := tcpFrame(uint16(len(frames)), len(frames)*size, piece, true)
		if tagged {
			frame = slices.Insert(frame, 12, 0x81, 0, 0, 5)
		}
		frames = append(frames, frame)
	}
	return b, frames
}

func TestSoftwareOffloadsSurvivePartialSends(t *testing.T) {
	testenv.Seeded(t)
	h, device := newHost(t), newFake()
	port := h.open(device, ethdev.Config{})
	_, tx := h.lease(port, 0)
	rapid.Check(t, func(t *rapid.T) {
		var burst []mbuf.Buf
		var want [][]byte
		originals, malformed := map[mbuf.Buf][]byte{}, 0
		for range rapid.IntRange(1, 5).Draw(t, "packets") {
			b, frames := h.drawPacket(t)
			if rapid.Bool().Draw(t, "cloned") {
				originals[b] = pooltest.Bytes(b)
				b, _ = h.cache.Clone(b)
			}
			if burst, want = append(burst, b), append(want, frames...); rapid.Bool().Draw(t, "runt") {
				burst, malformed = append(burst, h.packets(13)...), malformed+1
			}
		}
		port.ResetStats()
		device.sent = nil
		rooms := append(rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 2, 3, 63, 64, 65, 1000}), 0, 4).Draw(t, "rooms"), 1)
		for turn := 0; len(burst) > 0; turn++ {
			if device.room = rooms[turn%len(rooms)]; turn > len(rooms)*(len(want)+1) {
				t.Fatal("Send makes no progress")
			}
			burst = burst[tx.Send(burst):]
		}
		for b, data := range originals {
			if !bytes.Equal(pooltest.Bytes(b), data) {
				t.Error("sending a clone changed its original")
			}
			h.cache.Free(b)
		}
		if !slices.EqualFunc(device.sent, want, bytes.Equal) || device.offloads != 0 {
			t.Fatalf("%d frames left, needing %#x; want %d\n got %.60x\nwant %.60x", len(device.sent), device.offloads, len(want), device.sent, want)
		}
		if s := port.Stats(); int(s.TxPackets) != len(want) || int(s.TxBytes) != len(slices.Concat(want...)) || int(s.TxDropped) != malformed {
			t.Fatalf("the counters are %+v", s)
		}
	})
}

func TestOffloadsOfTheDeviceAreLeftToIt(t *testing.T) {
	const all = mbuf.OffloadChecksum | mbuf.OffloadSegmentation | mbuf.OffloadVLAN
	for _, c := range []struct {
		able, left      mbuf.Offload
		payload, frames int
	}{
		{all, all, 5000, 1},
		{all, all, 70000, 2}, // more than IP can describe
		{all &^ mbuf.OffloadVLAN, all &^ mbuf.OffloadVLAN, 5000, 1},
		{all &^ mbuf.OffloadChecksum, mbuf.OffloadVLAN, 5000, 5},
		{mbuf.OffloadChecksum, mbuf.OffloadChecksum, 5000, 5},
	} {
		h, device := newHost(t), newFake()
		device.info.Offloads = c.able
		_, tx := h.lease(h.open(device, ethdev.Config{}), 0)
		b := h.unfinished(make([]byte, c.payload), 1000)
		b.SetVLAN(mbuf.VLAN{TPID: 0x8100})
		if tx.Send([]mbuf.Buf{b}) != 1 || device.offloads != c.left || len(device.sent) != c.frames {
			t.Errorf("%+v: %d frames left, needing %#x", c, len(device.sent), device.offloads)
		}
	}
}

// BIG TCP reaches a device that cuts as packets that state their lengths.
func TestOverlongPacketsAreSplit(t *testing.T) {
	const size, each = 1000, 65 // frames in a piece
	h, device := newHost(t), newFake()
	device.info.Offloads = mbuf.OffloadChecksum | mbuf.OffloadSegmentation
	_, tx := h.lease(h.open(device, ethdev.Config{}), 0)
	payload := make([]byte, 2*each*size+700)
	for i := range payload {
		payload[i] = byte(i % 251)
	}
	var want [][]byte
	for piece := range slices.Chunk(payload, each*size) {
		want = append(want, tcpFrame(uint16(len(want)*each), len(want)*each*size, piece, false))
	}
	for _, room := range []int{1, 1000} {
		burst := []mbuf.Buf{h.unfinished(payload, size)}
		packet.IPv4(burst[0].Bytes()[ipAt:]).SetTotalLen(0)
		device.sent = nil
		for turn := 0; turn < len(want) && len(burst) > 0; turn++ {
			device.room = room
			burst = burst[tx.Send(burst):]
		}
		if !slices.EqualFunc(device.sent, want, bytes.Equal) {
			t.Errorf("with room for %d:\n got %.60x\nwant %.60x", room, device.sent, want)
		}
	}
}

func TestSCTPIsFinishedForADeviceThatSums(t *testing.T) {
	h, device := newHost(t), newFake()
	device.info.Offloads = mbuf.OffloadChecksum | mbuf.OffloadSegmentation | mbuf.OffloadVLAN
	_, tx := h.lease(h.open(device, ethdev.Config{}), 0)
	b := pooltest.Packet(t, h.cache, slices.Concat(tcpFrame(0, 0, nil, true)[:tcpAt], make([]byte, 32)))
	b.SetUnfinishedChecksum(tcpAt, 8)
	want := []byte{0xaa, 0x36, 0x91, 0x8a} // of 32 zeros: RFC 3720, B.4
	if tx.Send([]mbuf.Buf{b}) != 1 || device.offloads != 0 || !bytes.Equal(device.sent[0][tcpAt+8:][:4], want) {
		t.Errorf("%x left, needing %#x", device.sent, device.offloads)
	}
}

func TestTunnelsAreCutEvenForADeviceThatCuts(t *testing.T) {
	const tunnelLen = tcpAt + 8 + 8 // with UDP and VXLAN
	h, device := newHost(t), newFake()
	device.info.Offloads = mbuf.OffloadChecksum | mbuf.OffloadSegmentation | mbuf.OffloadVLAN
	_, tx := h.lease(h.open(device, ethdev.Config{}), 0)
	inner := tcpFrame(0, 0, make([]byte, 300), false) // within the MTU
	frame := slices.Concat(inner[:tcpAt], []byte{8: 8, 15: 0}, inner)
	frame[ipAt+9] = byte(packet.ProtocolUDP)
	b := pooltest.Packet(t, h.cache, frame)
	b.SetUnfinishedChecksum(tunnelLen+tcpAt, 16)
	b.SetSegmentSize(100)
	if tx.Send([]mbuf.Buf{b}) != 1 || len(device.sent) != 3 || device.offloads != mbuf.OffloadChecksum {
		t.Errorf("%d frames left, needing %#x", len(device.sent), device.offloads)
	}
}

func TestImpossibleOffloadsAreCounted(t *testing.T) {
	h := newHost(t)
	port := h.open(newFake(), ethdev.Config{})
	_, tx := h.lease(port, 0)
	bufs := append(h.packets(60, 3000, 1520), h.unfinished(make([]byte, 4000), 2000))
	bufs[0].SetUnfinishedChecksum(50, 16)
	bufs[1].SetSegmentSize(1000)
	bufs[2].SetVLAN(mbuf.VLAN{TPID: 0x8100})
	if n := tx.Send(bufs); n != len(bufs) {
		t.Errorf("%d packets were taken", n)
	}
	wantStats(t, port.Stats(), ethdev.Stats{TxDropped: 5, Drops: drops{ethdev.TxMalformed: 2, ethdev.TxTooLong: 3}})
}

func TestCuttingWithFewBuffers(t *testing.T) {
	for spare, want := range []ethdev.Stats{{TxDropped: 1, Drops: drops{ethdev.TxNoBuffer: 1}}, {TxPackets: 5, TxBytes: 5000 + 5*payloadAt}} {
		h := newHost(t)
		port := h.open(newFake(), ethdev.Config{})
		_, tx := h.lease(port, 0)
		b, hoard := h.unfinished(make([]byte, 5000), 1000), make([]mbuf.Buf, h.pool.Size())
		hoard = hoard[:h.cache.AllocBurst(hoard[:h.pool.Available()-spare])]
		tx.Send([]mbuf.Buf{b})
		h.cache.Free(hoard...)
		wantStats(t, port.Stats(), want)
	}
}
