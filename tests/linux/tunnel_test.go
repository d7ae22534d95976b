package linux_test

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const leftInTunnel, rightInTunnel = "198.51.100.1", "198.51.100.2"

// tunnels make a link that leads to remote. One is on a port of its own choice.
var tunnels = map[string]func(attrs netlink.LinkAttrs, remote net.IP) netlink.Link{
	"VXLAN": func(attrs netlink.LinkAttrs, remote net.IP) netlink.Link {
		return &netlink.Vxlan{LinkAttrs: attrs, VxlanId: 1, Group: remote, Port: 8472, UDPCSum: true}
	},
	"Geneve": func(attrs netlink.LinkAttrs, remote net.IP) netlink.Link {
		return &netlink.Geneve{LinkAttrs: attrs, ID: 1, Remote: remote}
	},
}

func addTunnel(t *testing.T, n *netlab.Namespace, kind, remote, inner string) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = "tunnel", 1450
	err := n.Netlink.LinkAdd(tunnels[kind](attrs, net.ParseIP(remote)))
	if errors.Is(err, unix.EOPNOTSUPP) {
		t.Skipf("the kernel has no %s: sudo modprobe %s", kind, strings.ToLower(kind))
	}
	testenv.Must(t, err, n.AddAddress(attrs.Name, inner+"/24"), n.SetUp(attrs.Name, true))
}

// A ten-byte virtio-net header cannot describe a large segment inside a tunnel.
// Linux cuts those before a tap, but hands them to a packet socket as they are.
func TestTCPInsideTunnels(t *testing.T) {
	for kind := range tunnels {
		for name, c := range map[string]crossing{"tap": tap, "af_packet": afPacket} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				line, f := c.start(t, "--idle=sleep")
				addTunnel(t, line.Left, kind, netlab.RightIPv4, leftInTunnel)
				addTunnel(t, line.Right, kind, netlab.LeftIPv4, rightInTunnel)
				if name == "af_packet" {
					// Linux verifies both checksums only once the inner one is finished.
					turnOff(t, line.Middle, "right", "tx")
				}
				netlab.CheckTCP(t, line, rightInTunnel)
				ports := f.report(t)
				if ports[0].RxErrors+ports[1].RxErrors != 0 {
					t.Errorf("packets were refused: %+v", ports)
				}
				if name == "af_packet" && ports[1].TxPackets <= ports[0].RxPackets {
					t.Errorf("no packet was cut: %+v", ports)
				}
			})
		}
	}
}
