package netif

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// NextHop returns the MAC address to which an interface sends packets for an IP
// address. It only reads the kernel's tables, so the neighbour must be known.
func NextHop(index int, from, to netip.Addr) (mac [6]byte, err error) {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return mac, err
	}
	hop := net.IP(to.AsSlice())
	routes, err := netlink.RouteGetWithOptions(hop, &netlink.RouteGetOptions{SrcAddr: from.AsSlice()})
	if err != nil {
		return mac, err
	}
	for _, route := range routes {
		if route.Type == unix.RTN_LOCAL {
			copy(mac[:], link.Attrs().HardwareAddr)
			return mac, nil
		} else if route.Gw != nil {
			hop = route.Gw
		}
	}
	neighbours, err := netlink.NeighList(index, netlink.FAMILY_ALL)
	if err != nil {
		return mac, err
	}
	for _, n := range neighbours {
		if n.IP.Equal(hop) && len(n.HardwareAddr) == len(mac) {
			return [6]byte(n.HardwareAddr), nil
		}
	}
	return mac, fmt.Errorf("%s has no neighbour %v: check that it answers ping", link.Attrs().Name, hop)
}
