package netif

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestNextHop(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{})
	testenv.Must(t, n.SetUp("lo", true), n.AddAddress("a", "192.0.2.1/24"))
	testenv.Must(t, n.Do(func() error {
		link, err := netlink.LinkByName("a")
		if err != nil {
			return err
		}
		index, router, routerMAC := link.Attrs().Index, net.IPv4(192, 0, 2, 2), [6]byte{2, 0, 0, 0, 0, 2}
		err = errors.Join(
			netlink.NeighAdd(&netlink.Neigh{LinkIndex: index, IP: router, HardwareAddr: routerMAC[:], State: netlink.NUD_PERMANENT}),
			netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: router}))
		for to, want := range map[string][6]byte{
			"192.0.2.1": [6]byte(link.Attrs().HardwareAddr), "192.0.2.2": routerMAC, "198.51.100.1": routerMAC, "192.0.2.3": {},
		} {
			if got, err := NextHop(index, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr(to)); got != want || (err != nil) != (want == [6]byte{}) {
				t.Errorf("the next hop to %s is %x, %v; want %x", to, got, err, want)
			}
		}
		return err
	}))
}
