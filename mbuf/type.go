package mbuf

// PacketType is the protocols of a packet as it was received: its network protocol,
// after any VLAN tags, and its transport protocol, joined by |. Tunnels are not
// entered. The zero value means that nobody has looked.
type PacketType uint8

// The network protocols, and then the transport protocols.
const (
	TypeNotIP PacketType = 1
	TypeIPv4  PacketType = 2
	TypeIPv6  PacketType = 3

	TypeTCP PacketType = 1 << 2
	TypeUDP PacketType = 2 << 2
	// TypeFragment is any fragment of an IP packet, even the first.
	TypeFragment PacketType = 3 << 2
)

// Network returns TypeNotIP, TypeIPv4, TypeIPv6, or zero if the type is unknown.
func (t PacketType) Network() PacketType { return t & TypeIPv6 }

// Transport returns TypeTCP, TypeUDP, TypeFragment, or zero for anything else.
func (t PacketType) Transport() PacketType { return t & TypeFragment }

// String returns a name such as "IPv4/UDP".
func (t PacketType) String() string {
	return [...]string{"unknown", "not IP", "IPv4", "IPv6"}[t.Network()] + [...]string{"", "/TCP", "/UDP", "/fragment"}[t.Transport()>>2]
}

// PacketType returns the packet's type, if its port was asked for types.
func (b Buf) PacketType() PacketType { return PacketType(b.header().flags & typeFlags >> typeShift) }

// SetPacketType sets what PacketType returns.
func (b Buf) SetPacketType(t PacketType) {
	h := b.header()
	h.flags = h.flags&^typeFlags | uint16(t)<<typeShift&typeFlags
}
