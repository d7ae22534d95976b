package cli

import (
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// interfaceInUse says which route goes through an interface, directly or by way
// of a bond, bridge or VLAN. It returns "" only if it is sure that none does.
func interfaceInUse(name string) string {
	why, err := findRoute(name)
	if err != nil {
		return fmt.Sprintf("the routes of %q cannot be read (%v)", name, err)
	}
	return why
}

func findRoute(name string) (string, error) {
	link, err := netlink.LinkByName(name)
	if err != nil || link.Attrs().Flags&net.FlagUp == 0 {
		return "", err
	}
	links, err := netlink.LinkList()
	if err != nil {
		return "", err
	}
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return "", err
	}
	for _, carrier := range stackedOn(link.Attrs(), links) {
		for _, route := range routes {
			if carries(route, carrier.Index) {
				return fmt.Sprintf("%q is up, and the route to %v goes through %q", name, route.Dst, carrier.Name), nil
			}
		}
	}
	return "", nil
}

// stackedOn returns a link and all those above it.
func stackedOn(bottom *netlink.LinkAttrs, links []netlink.Link) []*netlink.LinkAttrs {
	stack := []*netlink.LinkAttrs{bottom}
	for i := 0; i < len(stack); i++ {
		for _, link := range links {
			upper := link.Attrs()
			// With a namespace id, the parent's index is one of another namespace.
			above := upper.Index == stack[i].MasterIndex || upper.ParentIndex == stack[i].Index && upper.NetNsID < 0
			if above && !slices.ContainsFunc(stack, func(seen *netlink.LinkAttrs) bool { return seen.Index == upper.Index }) {
				stack = append(stack, upper)
			}
		}
	}
	return stack
}

// carries leaves out the routes that every interface gets by being up.
func carries(route netlink.Route, index int) bool {
	if route.Type != unix.RTN_UNICAST || route.Dst != nil && (route.Dst.IP.IsLinkLocalUnicast() || route.Dst.IP.IsMulticast()) {
		return false
	}
	return route.LinkIndex == index || slices.ContainsFunc(route.MultiPath, func(hop *netlink.NexthopInfo) bool { return hop.LinkIndex == index })
}
