package vnet

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// throughTap sends b with its header out of a tap in a new network namespace,
// and returns a function that reads what Linux made of it.
func throughTap(t *testing.T, b mbuf.Buf, offloads int) func() (*NativeHeader, []byte) {
	testenv.Root(t)
	runtime.LockOSThread() // for good: the thread and its namespace end with the test
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		testenv.Missing(t, "needs CAP_SYS_ADMIN for a network namespace: "+err.Error())
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		testenv.Missing(t, "needs /dev/net/tun: modprobe tun")
	}
	request, err := unix.NewIfreq("tap0")
	testenv.Must(t, err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	testenv.Must(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	tap := os.NewFile(uintptr(fd), "tap0")
	t.Cleanup(func() { tap.Close() })
	testenv.Must(t, tap.SetReadDeadline(time.Now().Add(testenv.Patience)))
	if err := unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_USO4|unix.TUN_F_USO6); errors.Is(err, unix.EINVAL) {
		testenv.Missing(t, "needs Linux 6.2 for UDP segmentation")
	}
	testenv.Must(t, unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, offloads))
	link, err := netlink.LinkByName("tap0")
	testenv.Must(t, err)
	testenv.Must(t, netlink.LinkSetMTU(link, 9000))
	testenv.Must(t, netlink.LinkSetUp(link))

	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	testenv.Must(t, err)
	defer unix.Close(socket)
	testenv.Must(t, unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1))
	var h NativeHeader
	if !h.Encode(b) {
		t.Fatal("Encode refused")
	}
	testenv.Must(t, unix.Sendto(socket, append(h[:], pooltest.Bytes(b)...), 0, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index}))

	return func() (*NativeHeader, []byte) {
		for data := make([]byte, 1<<16); ; {
			n, err := tap.Read(data)
			testenv.Must(t, err)
			if frame := data[Len:n]; packet.Ethernet(frame).Source() == testMAC {
				return (*NativeHeader)(data), frame
			}
		}
	}
}

func TestLinuxCutsAsWeDo(t *testing.T) {
	for _, s := range shapes {
		t.Run(s.name, func(t *testing.T) {
			c := newCache(t)
			b := s.packet(t, c)
			read := throughTap(t, b, 0)
			ours := []mbuf.Buf{b}
			if s.size != 0 {
				ours = make([]mbuf.Buf, 3)
				defer c.Free(ours...)
				if n := packet.Segment(c, b, ours); n != 3 {
					t.Fatalf("%d frames", n)
				}
			}
			for i, piece := range ours {
				packet.FinishChecksum(piece)
				if _, theirs := read(); !bytes.Equal(pooltest.Bytes(piece), theirs) {
					t.Errorf("frame %d:\n ours %.80x\nLinux %.80x", i, piece.Bytes(), theirs)
				}
			}
		})
	}
}

func TestDecodeLinuxHeaders(t *testing.T) {
	const offloads = unix.TUN_F_CSUM | unix.TUN_F_TSO4 | unix.TUN_F_TSO6 | unix.TUN_F_TSO_ECN | unix.TUN_F_USO4 | unix.TUN_F_USO6
	for _, s := range shapes {
		t.Run(s.name, func(t *testing.T) {
			c := newCache(t)
			h, frame := throughTap(t, s.packet(t, c), offloads)()
			b := received(t, c, frame)
			if !h.Decode(b) || !bytes.Equal(frame, s.frame()) {
				t.Errorf("header %x before %d bytes: refused or changed", *h, len(frame))
			}
			s.wantMetadata(t, b)
		})
	}
}
