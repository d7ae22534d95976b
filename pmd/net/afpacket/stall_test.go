package afpacket_test

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// addTap makes "tap", and returns a function that hands Linux a frame on it.
func (r *rig) addTap(mtu int) (write func(header, frame []byte)) {
	netlab.NeedTap(r)
	tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "tap"}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR, Queues: 1}
	testenv.Must(r, r.net.Do(func() error { return netlink.LinkAdd(tap) }), r.net.SetMTU("tap", mtu), r.net.SetUp("tap", true))
	r.Cleanup(func() { tap.Fds[0].Close() })
	return func(header, frame []byte) {
		_, err := tap.Fds[0].Write(slices.Concat(header, frame))
		testenv.Must(r, err)
	}
}

// A datagram that a virtual machine leaves for its tap to fragment is a large packet
// that no Linux can describe to a packet socket.
func TestQueueOutlivesPacketsThatLinuxCannotDescribe(t *testing.T) {
	r := newRig(t)
	write := r.addTap(9000)
	const udpAt = packet.EthernetLen + packet.IPv4Len
	fragmentIt, _ := binary.Append([]byte{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_UDP},
		binary.NativeEndian, []uint16{udpAt + packet.UDPLen, 1000, udpAt, 6})
	datagram := make(packet.IPv4, 3000)
	datagram[0], datagram[9] = 0x45, byte(packet.ProtocolUDP)
	datagram.SetTotalLen(uint16(len(datagram)))

	port := r.open("iface=tap", 1)
	var written uint64
	var one [1]mbuf.Buf
	testenv.Eventually(t, "the queue reads without its ring", func() bool {
		write(fragmentIt, slices.Concat(addresses, []byte{8, 0}, datagram))
		written++
		for range 1024 {
			if port.rx[0].Receive(one[:]) != 0 {
				t.Fatalf("got %.40x", pooltest.Bytes(one[0]))
			}
		}
		return port.Stats().Drops[ethdev.RxError] > 0
	})
	if stats := port.Stats(); stats.RxMissed+stats.RxErrors != written {
		t.Errorf("%d packets were lost, and counted as %+v", written, stats)
	}
	frames := [][]byte{frame(60, 1), frame(9014, 2), slices.Insert(frame(60, 3), len(addresses), 0x88, 0xa8, 0, 3, 0x81, 0, 0, 4), frame(60, 4)}
	for _, f := range frames {
		write(make([]byte, vnet.Len), f)
	}
	testenv.Must(t, r.net.Delete("tap"))
	r.expect(port.rx[0], frames...)
	testenv.Eventually(t, "the queue ends", func() bool { return port.rx[0].Receive(one[:]) == 0 && errors.Is(port.rx[0].Err(), unix.ENODEV) })
}
