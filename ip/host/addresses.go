package host

import (
	"encoding/binary"
	"net/netip"
)

// martian reports whether no host can have the address (RFC 1812, section 5.3.7).
func martian(a netip.Addr) bool {
	if a.Is4() {
		first := a.As4()[0]
		return first == 0 || first == 127 || first >= 224
	}
	first := a.As16()[0] // zero in the unspecified, loopback and IPv4-mapped addresses
	return first == 0xff || first == 0 && !nat64.Contains(a)
}

// specialFirst marks the first bytes of martian and link-local IPv4 addresses.
var specialFirst = func() (special [256]bool) {
	for first := range special {
		a := netip.AddrFrom4([4]byte{byte(first), 254})
		special[first] = martian(a) || a.IsLinkLocalUnicast()
	}
	return special
}()

var nat64 = netip.MustParsePrefix("64:ff9b::/32")

// linkLocal6 addresses belong to one port, and so are in no routing table.
func linkLocal6(a netip.Addr) bool { return a.Is6() && a.IsLinkLocalUnicast() }

// broadcast returns a network's broadcast address, or zero if it has none.
func broadcast(network netip.Prefix) netip.Addr {
	if !network.Addr().Is4() || network.Bits() > 30 {
		return netip.Addr{}
	}
	a := network.Addr().As4()
	binary.BigEndian.PutUint32(a[:], binary.BigEndian.Uint32(a[:])|^uint32(0)>>network.Bits())
	return netip.AddrFrom4(a)
}

func ending(a netip.Addr) uint16 {
	bytes := a.AsSlice()
	if len(bytes) == 0 {
		return 0
	}
	return binary.LittleEndian.Uint16(bytes[len(bytes)-2:])
}
