package vhost_test

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	tcpAt      = 34
	checksumAt = 16
	payloadAt  = 54
	mss        = 1000

	largeSender = baseFeatures | virtio.NetMergeable | virtio.NetChecksum | virtio.NetHostTSO4
)

// tcpFrame returns the index'th frame of a stream.
func tcpFrame(index int, payload []byte, finished bool) []byte {
	from, to := netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")
	f := append(make([]byte, payloadAt), payload...)
	binary.BigEndian.PutUint16(f[12:], uint16(packet.EtherTypeIPv4))
	packet.IPv4(f[packet.EthernetLen:]).Encode(packet.IPv4Fields{Source: from, Destination: to, Protocol: packet.ProtocolTCP, TTL: 1, ID: uint16(index)})
	tcp := packet.TCP(f[tcpAt:])
	tcp.Encode(packet.TCPFields{Sequence: uint32(index * mss), Flags: packet.TCPAck})
	if tcp.FillChecksum(from, to); !finished {
		binary.BigEndian.PutUint16(tcp[checksumAt:], packet.PseudoHeaderSum(from, to, packet.ProtocolTCP, len(tcp)))
	}
	return f
}

// Headers as far as num_buffers.
var (
	checksumHeader = [10]byte{1, 0, 0, 0, 0, 0, tcpAt, 0, checksumAt, 0}
	largeHeader    = [10]byte{1, 1, payloadAt, 0, mss % 256, mss / 256, tcpAt, 0, checksumAt, 0}
)

func (g *guest) sendWith(header [10]byte, frame []byte) {
	g.tx.offer(slices.Concat(header[:], []byte{0, 0}, frame), shape{})
}

// A large packet goes back to the guest that sent it, through a ring too small
// for its frames.
func TestOffloadsFollowTheGuest(t *testing.T) {
	payload := frame(1, 20*mss+1)
	large := tcpFrame(0, payload, false)
	for name, c := range map[string]struct {
		features virtio.Features
		header   [10]byte
	}{
		"none":     {},
		"checksum": {virtio.NetGuestChecksum, checksumHeader},
		"TSO":      {virtio.NetGuestChecksum | virtio.NetGuestTSO4, largeHeader},
	} {
		t.Run(name, func(t *testing.T) {
			h, g := connected(t, largeSender|c.features, 8)
			g.sendWith(largeHeader, large)
			burst := make([]mbuf.Buf, 1)
			if h.rx.Receive(burst) != 1 || burst[0].SegmentSize() != mss {
				t.Fatalf("%+v, %+v", h.port.Link(), h.port.Stats())
			}
			clone, _ := h.cache.Clone(burst[0])
			defer h.cache.Free(clone)
			var got [][]byte
			for sent := 0; sent == 0; {
				for g.rx.room() > 0 {
					g.post(4096, shape{})
				}
				sent = h.tx.Send(burst)
				frames, headers := g.receive()
				if len(frames) == 0 || slices.ContainsFunc(headers, func(h [10]byte) bool { return h != c.header }) {
					t.Fatalf("headers %x, want %x", headers, c.header)
				}
				got = append(got, frames...)
			}
			want := [][]byte{large}
			if c.header != largeHeader {
				want = nil
				for part := range slices.Chunk(payload, mss) {
					want = append(want, tcpFrame(len(want), part, c.features == 0))
				}
			}
			wantFrames(t, got, want...)
			wantFrames(t, [][]byte{pooltest.Bytes(clone)}, large)
		})
	}
}

func TestPacketThatCannotBeCutIsOnlyDropped(t *testing.T) {
	h, g := connected(t, largeSender, 8)
	tiny := largeHeader
	tiny[4], tiny[5] = 8, 0
	g.sendWith(tiny, tcpFrame(0, frame(1, 60000), false))
	if len(h.receive()) != 0 || h.port.Stats().Drops[ethdev.RxError] != 1 {
		t.Fatalf("%+v", h.port.Stats())
	}
	talk(h, g)
}

func TestGuestCannotVouchForAChecksum(t *testing.T) {
	h, g := connected(t, largeSender, 8)
	g.sendWith([10]byte{2}, frame(1, 60))
	burst := make([]mbuf.Buf, 1)
	if h.rx.Receive(burst) != 1 || burst[0].Checksum() != mbuf.ChecksumUnknown {
		t.Errorf("%+v", h.port.Stats())
	}
	h.cache.Free(burst...)
}
