package kubernetes

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const wireAddress, podAddress = "198.18.0.1", "198.18.0.2"

// checkForwarding has Linux send UDP to the pod's device, and requires every datagram
// to come back in order, with its Ethernet addresses exchanged.
func (c *cluster) checkForwarding(t *testing.T) {
	t.Helper()
	const bursts, burst, headers = 25, 16, 14 + 20 + 8
	mac, err := net.ParseMAC(deviceMAC)
	testenv.Must(t, err)
	var out net.Conn
	var in *os.File
	var addresses []byte
	testenv.Must(t, c.network.WithLink("wire", func(link netlink.Link) error {
		index := link.Attrs().Index
		addresses = slices.Concat(link.Attrs().HardwareAddr, mac)
		testenv.Must(t, c.network.Pin("wire", podAddress, mac))
		return c.network.Do(func() error {
			fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
			testenv.Must(t, err)
			in = os.NewFile(uintptr(fd), "wire")
			// A socket for one protocol sees only what the interface receives.
			ipv4 := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP))
			testenv.Must(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: ipv4, Ifindex: index}))
			out, err = net.Dial("udp", podAddress+":9")
			return err
		})
	}))
	defer in.Close()
	defer out.Close()

	testenv.Must(t, in.SetReadDeadline(time.Now().Add(patience)))
	frame := make([]byte, 2048)
	for b := range bursts {
		var payloads [burst][]byte
		for i := range payloads {
			payloads[i] = make([]byte, 18+(b*burst+i)*1454/(bursts*burst-1)) // frames of 60 to 1514 bytes
			rand.Read(payloads[i])
			_, err := out.Write(payloads[i])
			testenv.Must(t, err)
		}
		for i, payload := range payloads {
			n, err := in.Read(frame)
			if err != nil || n < headers || !bytes.HasPrefix(frame, addresses) || !bytes.Equal(frame[headers:n], payload) {
				t.Fatalf("datagram %d of burst %d: %v\ngot the frame %x\nwant addresses %x and payload %x", i, b, err, frame[:n], addresses, payload)
			}
		}
	}
}
