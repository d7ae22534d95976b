package flow

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/gopmd/gopmd/packet"
)

// How deep rules look into a frame.
const (
	MaxTags       = 2    // VLAN tags before the EtherType
	MaxExtensions = 8    // IPv6 extension headers before the protocol
	VXLANPort     = 4789 // the UDP destination port of VXLAN
)

// Match says which frames a rule applies to. The zero Match takes every frame.
//
// A field is compared only if its whole header is in the frame, and otherwise it
// does not match. Length fields and checksums are ignored.
type Match struct {
	Outer Headers
	// VXLAN asks for a VXLAN header, whatever its flags, in UDP to VXLANPort. VNI and
	// Inner imply it. Outer must say whether the tunnel is over IPv4 or IPv6.
	VXLAN bool
	VNI   Field[uint32]
	Inner Headers
}

// Headers matches the headers of one Ethernet frame.
type Headers struct {
	DstMAC, SrcMAC Field[packet.MAC]
	// Tag is the kind of the first VLAN tag, and VLAN is its priority, drop
	// eligibility and id; see [VLANID]. VLAN alone implies Tag8021Q.
	Tag  Tag
	VLAN Field[uint16]
	// EtherType is the one that follows up to MaxTags tags.
	EtherType Field[packet.EtherType]

	// Src and Dst imply the EtherType; see [Prefix]. The fields after them need it
	// to be IPv4 or IPv6.
	Src, Dst Field[netip.Addr]
	TOS      Field[uint8] // or the traffic class
	TTL      Field[uint8] // or the hop limit
	// Protocol is the one that follows IPv6's hop-by-hop, routing, destination and
	// fragment headers. Nothing past a fragment header is read.
	Protocol Field[packet.Protocol]
	// Fragment is true of every fragment, including the first.
	Fragment Field[bool]

	// These need the Protocol, and match no fragment, not even the first.
	SrcPort, DstPort   Field[uint16] // TCP or UDP
	TCPFlags           Field[packet.TCPFlags]
	ICMPType, ICMPCode Field[uint8] // ICMP over IPv4, or ICMPv6 over IPv6
}

// Tag is a kind of VLAN tag.
type Tag uint8

// The kinds. A frame of type 0x9100 counts as untagged.
const (
	TagAny    Tag = iota // tagged or not
	TagNone              // untagged
	Tag8021Q             // type 0x8100
	Tag8021AD            // type 0x88a8
)

// Field matches a header field whose bits under Mask are those of Value. The zero
// Field matches anything.
type Field[T comparable] struct{ Value, Mask T }

// Used reports whether the field is compared at all.
func (f Field[T]) Used() bool {
	var zero T
	return f.Mask != zero
}

type number interface{ ~uint8 | ~uint16 | ~uint32 }

// Is matches exactly one number.
func Is[T number](value T) Field[T] { return Field[T]{value, ^T(0)} }

// MAC matches exactly one Ethernet address.
func MAC(mac packet.MAC) Field[packet.MAC] {
	return Field[packet.MAC]{mac, packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}}
}

// VLANID matches a VLAN's id, at any priority.
func VLANID(id uint16) Field[uint16] { return Field[uint16]{id, 0xfff} }

// Fragmented matches fragments if yes is true, and otherwise whole packets.
func Fragmented(yes bool) Field[bool] { return Field[bool]{yes, true} }

// Prefix matches the addresses of a network. An invalid prefix makes the rule invalid.
func Prefix(p netip.Prefix) Field[netip.Addr] {
	if !p.IsValid() {
		return Field[netip.Addr]{Mask: netip.IPv4Unspecified()}
	}
	mask, _ := netip.AddrFromSlice(net.CIDRMask(p.Bits(), p.Addr().BitLen()))
	return Field[netip.Addr]{p.Addr(), mask}
}

// Addr matches exactly one IP address.
func Addr(a netip.Addr) Field[netip.Addr] { return Prefix(netip.PrefixFrom(a, a.BitLen())) }

// UsesIP reports whether h compares a field of the IP header, or one after it.
func (h *Headers) UsesIP() bool {
	return h.Src.Used() || h.Dst.Used() || h.TOS.Used() || h.TTL.Used() || h.Protocol.Used() || h.Fragment.Used() || h.UsesTransport()
}

// UsesTransport reports whether h compares a field of TCP, UDP or ICMP.
func (h *Headers) UsesTransport() bool {
	return h.SrcPort.Used() || h.DstPort.Used() || h.TCPFlags.Used() || h.ICMPType.Used() || h.ICMPCode.Used()
}

// Canonical checks the match, and returns it with nothing implied: values have no
// bits outside their masks, and every field that another implies or needs is set.
// So a match on a port has an exact EtherType and Protocol, and excludes fragments.
func (m Match) Canonical() (Match, error) {
	const vniBits = 1<<24 - 1
	if m.VNI.Value > vniBits {
		return Match{}, fmt.Errorf("VNI %d: choose 0 to %d", m.VNI.Value, vniBits)
	}
	if err := trim("VNI", &m.VNI); err != nil {
		return Match{}, err
	}
	m.VNI.Mask &= vniBits
	if m.VXLAN = m.VXLAN || m.VNI.Used() || m.Inner != (Headers{}); m.VXLAN {
		if !imply(&m.Outer.Protocol, packet.ProtocolUDP) || !imply(&m.Outer.DstPort, VXLANPort) {
			return Match{}, fmt.Errorf("VXLAN is matched only in UDP to port %d: remove the other protocol or port", VXLANPort)
		}
	}
	if err := m.Outer.complete(); err != nil {
		return Match{}, err
	}
	if err := m.Inner.complete(); err != nil {
		return Match{}, fmt.Errorf("inner headers: %w", err)
	}
	return m, nil
}

func (h *Headers) complete() error {
	if h.VLAN.Mask == 0xfff && h.VLAN.Value > 0xfff {
		return fmt.Errorf("VLAN id %d: choose 0 to 4095", h.VLAN.Value)
	}
	for _, err := range []error{
		trimMAC("DstMAC", &h.DstMAC), trimMAC("SrcMAC", &h.SrcMAC), trim("VLAN", &h.VLAN), trim("EtherType", &h.EtherType),
		h.trimAddr("Src", &h.Src), h.trimAddr("Dst", &h.Dst), trim("TOS", &h.TOS), trim("TTL", &h.TTL), trim("Protocol", &h.Protocol),
		needsMask("Fragment", h.Fragment), trim("SrcPort", &h.SrcPort), trim("DstPort", &h.DstPort), trim("TCPFlags", &h.TCPFlags),
		trim("ICMPType", &h.ICMPType), trim("ICMPCode", &h.ICMPCode),
	} {
		if err != nil {
			return err
		}
	}
	if h.VLAN.Used() && h.Tag == TagAny {
		h.Tag = Tag8021Q
	}
	if h.UsesTransport() && !h.Fragment.Used() {
		h.Fragment = Fragmented(false)
	}
	return h.checkLayers()
}

// checkLayers refuses fields that no frame has together.
func (h *Headers) checkLayers() error {
	ipv4, ipv6 := h.EtherType == Is(packet.EtherTypeIPv4), h.EtherType == Is(packet.EtherTypeIPv6)
	tcp, udp := h.Protocol == Is(packet.ProtocolTCP), h.Protocol == Is(packet.ProtocolUDP)
	icmp := ipv4 && h.Protocol == Is(packet.ProtocolICMP) || ipv6 && h.Protocol == Is(packet.ProtocolICMPv6)
	switch {
	case h.Tag > Tag8021AD:
		return fmt.Errorf("tag kind %d: choose TagAny, TagNone, Tag8021Q or Tag8021AD", h.Tag)
	case h.Tag == TagNone && h.VLAN.Used():
		return errors.New("an untagged frame has no VLAN: remove one of the two")
	case h.EtherType == Is(packet.EtherTypeVLAN) || h.EtherType == Is(packet.EtherTypeQinQ):
		return fmt.Errorf("EtherType %#04x: rules see the type after the VLAN tags, so match the tag instead", uint16(h.EtherType.Value))
	case h.UsesIP() && !ipv4 && !ipv6:
		return errors.New("IP and transport fields need an EtherType of IPv4 or IPv6: set it, with a rule for each if you want both")
	case ipv6 && h.Protocol.Mask == 0xff && isExtension(h.Protocol.Value):
		return fmt.Errorf("protocol %d is an IPv6 extension header, which rules skip: match the protocol after it, or fragments", h.Protocol.Value)
	case (h.SrcPort.Used() || h.DstPort.Used()) && !tcp && !udp:
		return errors.New("ports need a Protocol of TCP or UDP: set it")
	case h.TCPFlags.Used() && !tcp:
		return errors.New("TCP flags need a Protocol of TCP: set it")
	case (h.ICMPType.Used() || h.ICMPCode.Used()) && !icmp:
		return errors.New("an ICMP type or code needs a Protocol of ICMP over IPv4, or ICMPv6 over IPv6: set it")
	case h.UsesTransport() && h.Fragment.Value:
		return errors.New("transport fields are not matched in fragments: match fragments by address and protocol")
	}
	return nil
}

// imply makes f exactly value, and reports whether it allowed that value.
func imply[T number](f *Field[T], value T) bool {
	allowed := holds(*f, value) && (f.Used() || f.Value == 0)
	*f = Is(value)
	return allowed
}

// needsMask catches a forgotten mask, which would silently match everything.
func needsMask[T comparable](name string, f Field[T]) error {
	if !f.Used() && f != (Field[T]{}) {
		return fmt.Errorf("%s has the value %v but no mask: give one, or remove the value", name, f.Value)
	}
	return nil
}

func trim[T number](name string, f *Field[T]) error {
	err := needsMask(name, *f)
	f.Value &= f.Mask
	return err
}

func trimMAC(name string, f *Field[packet.MAC]) error {
	err := needsMask(name, *f)
	f.Value = packet.MAC(and(f.Value[:], f.Mask[:]))
	return err
}

func (h *Headers) trimAddr(name string, f *Field[netip.Addr]) error {
	if !f.Used() {
		return needsMask(name, *f)
	}
	if f.Value.BitLen() != f.Mask.BitLen() {
		return fmt.Errorf("%s is %v with the mask %v: give a valid address, and a mask of the same IP version", name, f.Value, f.Mask)
	}
	etherType := packet.EtherTypeIPv6
	if f.Value.Is4() {
		etherType = packet.EtherTypeIPv4
	}
	if !imply(&h.EtherType, etherType) {
		return fmt.Errorf("%s is %v, but the EtherType or the other address is of another IP version: use one version in a rule", name, f.Value)
	}
	f.Mask = f.Mask.WithZone("")
	if f.Value, _ = netip.AddrFromSlice(and(f.Value.AsSlice(), f.Mask.AsSlice())); f.Mask.IsUnspecified() {
		*f = Field[netip.Addr]{}
	}
	return nil
}

func and(value, mask []byte) []byte {
	masked := make([]byte, len(value))
	for i := range masked {
		masked[i] = value[i] & mask[i]
	}
	return masked
}
