package afpacket_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func TestFullSizedTaggedFramesCrossInOrder(t *testing.T) {
	r := newRig(t)
	a, b := r.open("iface=a", 1), r.open("iface=b", 1)
	testenv.Must(t, b.SetMTU(9004)) // a veth allows for one tag only
	var frames [][]byte
	for i := range 60 {
		tags := [][]byte{{0x81, 0, 0, 1}, {0x88, 0xa8, 0, 2}, {0x88, 0xa8, 0, 3, 0x81, 0, 0, 4}, {0x81, 0, 0, 5, 0x81, 0, 0, 6}}[i%4]
		frames = append(frames, slices.Insert(frame(packet.EthernetLen+9000, byte(i)), len(addresses), tags...), frame(60, byte(i)))
	}
	r.send(a, frames...)
	r.expect(b.rx[0], frames...)
}

// writeSegment hands Linux a large TCP segment on "a", through a socket of its own.
func (r *rig) writeSegment(frame []byte, segmentSize uint16) error {
	const tcpAt = packet.EthernetLen + packet.IPv4Len
	header, _ := binary.Append([]byte{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_TCPV4},
		binary.NativeEndian, []uint16{tcpAt + packet.TCPLen, segmentSize, tcpAt, 16})
	return r.net.Do(func() error {
		a, err := net.InterfaceByName("a")
		testenv.Must(r, err)
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		testenv.Must(r, err, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1))
		defer unix.Close(fd)
		return unix.Sendto(fd, append(header, frame...), 0, &unix.SockaddrLinklayer{Ifindex: a.Index})
	})
}

func TestLargestBigTCPPacketArrivesWhole(t *testing.T) {
	const gsoMaxSize = 8 * 65535
	for _, room := range []int{256, 2048} {
		r := newRigWith(t, 1500, mbuf.PoolConfig{DataRoom: room, Size: 4096})
		b := r.open("iface=b", 1)
		testenv.Must(t, r.net.WithLink("a", func(a netlink.Link) error { return r.net.Netlink.LinkSetGSOIPv4MaxSize(a, gsoMaxSize) }))
		headers := make([]byte, packet.IPv4Len+packet.TCPLen) // with an IP length of zero
		headers[0], headers[9], headers[packet.IPv4Len+12] = 0x45, byte(packet.ProtocolTCP), 5<<4
		want := slices.Concat(addresses, []byte{8, 0}, headers, pooltest.Noise(room, gsoMaxSize-100))
		err := r.writeSegment(want, 1400)
		if errors.Is(err, unix.EMSGSIZE) || errors.Is(err, unix.ENOBUFS) {
			t.Skip("this kernel's packet sockets cannot send so large a packet:", err)
		}
		testenv.Must(t, err)
		if got := r.next(b.rx[0]); !bytes.Equal(pooltest.Bytes(got), want) || got.SegmentSize() != 1400 {
			t.Errorf("buffers of %d: got %d bytes in segments of %d, want %d", room, got.Len(), got.SegmentSize(), len(want))
		}
	}
}
