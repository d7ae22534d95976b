package linux_test

import (
	"errors"
	"net"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/netlab"
)

const leftInTunnel, rightInTunnel = "198.51.100.1", "198.51.100.2"

func addTunnel(t *testing.T, n *netlab.Namespace, remote, inner string) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = "tunnel", 1450
	err := n.Netlink.LinkAdd(&netlink.Vxlan{LinkAttrs: attrs, VxlanId: 1, Group: net.ParseIP(remote), Port: 4789, UDPCSum: true})
	if errors.Is(err, unix.EOPNOTSUPP) {
		t.Skip("the kernel has no VXLAN")
	}
	netlab.Must(t, err, n.AddAddress(attrs.Name, inner+"/24"), n.SetUp(attrs.Name, true))
}

// A ten-byte virtio-net header cannot describe a large segment inside a tunnel.
// Linux cuts those before a tap, but hands them to a packet socket as they are.
func TestTCPInsideVXLAN(t *testing.T) {
	start := func(t *testing.T, c crossing) (netlab.Line, *forwarder) {
		line, f := c.start(t, "--idle=sleep")
		addTunnel(t, line.Left, netlab.RightIPv4, leftInTunnel)
		addTunnel(t, line.Right, netlab.LeftIPv4, rightInTunnel)
		return line, f
	}
	expectClean := func(t *testing.T, line netlab.Line, f *forwarder) {
		checkTCP(t, line, rightInTunnel)
		if ports := f.report(t); ports[0].RxErrors+ports[1].RxErrors != 0 {
			t.Errorf("packets were refused: %+v", ports)
		}
	}
	t.Run("tap", func(t *testing.T) {
		line, f := start(t, tap)
		expectClean(t, line, f)
	})
	t.Run("af_packet once the senders cut", func(t *testing.T) {
		line, f := start(t, afPacket)
		for _, host := range []*netlab.Namespace{line.Left, line.Right} {
			turnOff(t, host, "eth", "tx-udp_tnl-segmentation", "tx-udp_tnl-csum-segmentation")
		}
		expectClean(t, line, f)
	})
	t.Run("af_packet counts what it cannot carry", func(t *testing.T) {
		line, f := start(t, afPacket)
		echoStream(t, line, rightInTunnel+":7000", rightInTunnel+":7000", new(net.Dialer), 8<<10)
		if left := f.report(t)[0]; left.RxErrors+left.RxMissed == 0 {
			t.Errorf("no segment is counted as lost: %+v", left)
		}
	})
}
