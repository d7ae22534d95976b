package flow

import (
	"math/big"
	"net/netip"

	"github.com/gopmd/gopmd/packet"
)

// An item is a header in a pattern. Parse and String both go by these tables.
type item struct {
	name      string
	layer     layer
	etherType packet.EtherType // that it implies or, in the transport layer, needs
	protocol  packet.Protocol
	fields    []itemField
}

type layer int

const (
	noLayer layer = iota
	linkLayer
	tagLayer
	networkLayer
	transportLayer
	tunnelLayer
)

// A scope is the headers that an item describes: the outer or the inner of a match.
type scope struct {
	*Match
	*Headers
}

// An itemField moves a field between a scope and numbers of up to 128 bits.
type itemField struct {
	name  string
	bits  int
	style style
	get   func(scope) (value, mask *big.Int) // nil if String writes other fields in its place
	set   func(_ scope, value, mask *big.Int)
}

// A style is how a field's values are written.
type style int

const (
	inDecimal style = iota
	inHex
	asMAC
	asAddress
)

// The bits of IPv4's fragment_offset that are zero in a whole packet.
const fragmentBits = 0x3fff

var items = []item{
	{name: "eth", layer: linkLayer, fields: []itemField{
		macField("dst", func(s scope) *Field[packet.MAC] { return &s.DstMAC }),
		macField("src", func(s scope) *Field[packet.MAC] { return &s.SrcMAC }),
		numberField("type", 16, 0, inHex, func(s scope) *Field[packet.EtherType] { return &s.EtherType }),
		{name: "has_vlan", bits: 1, set: func(s scope, value, _ *big.Int) { s.Tag = [...]Tag{TagNone, Tag8021Q}[value.Bit(0)] }},
	}},
	{name: "vlan", layer: tagLayer, fields: []itemField{
		{name: "tci", bits: 16, set: numberField("", 16, 0, inHex, vlanOf).set},
		numberField("pcp", 3, 13, inDecimal, vlanOf),
		numberField("dei", 1, 12, inDecimal, vlanOf),
		numberField("vid", 12, 0, inDecimal, vlanOf),
		numberField("inner_type", 16, 0, inHex, func(s scope) *Field[packet.EtherType] { return &s.EtherType }),
	}},
	{name: "ipv4", layer: networkLayer, etherType: packet.EtherTypeIPv4, fields: ipFields(32, "tos", "ttl",
		itemField{name: "fragment_offset", bits: 16, set: setFragment})},
	{name: "ipv6", layer: networkLayer, etherType: packet.EtherTypeIPv6, fields: ipFields(128, "tc", "hop",
		itemField{name: "has_frag_ext", bits: 1, set: setFragment})},
	{name: "tcp", layer: transportLayer, protocol: packet.ProtocolTCP, fields: append(portFields(),
		numberField("flags", 8, 0, inHex, func(s scope) *Field[packet.TCPFlags] { return &s.TCPFlags }))},
	{name: "udp", layer: transportLayer, protocol: packet.ProtocolUDP, fields: portFields()},
	{name: "icmp", layer: transportLayer, etherType: packet.EtherTypeIPv4, protocol: packet.ProtocolICMP, fields: icmpFields()},
	{name: "icmp6", layer: transportLayer, etherType: packet.EtherTypeIPv6, protocol: packet.ProtocolICMPv6, fields: icmpFields()},
	{name: "vxlan", layer: tunnelLayer, fields: []itemField{
		numberField("vni", 24, 0, inDecimal, func(s scope) *Field[uint32] { return &s.VNI }),
	}},
}

func vlanOf(s scope) *Field[uint16] { return &s.VLAN }

func setFragment(s scope, value, _ *big.Int) { s.Fragment = Fragmented(value.Sign() != 0) }

func ipFields(addressBits int, tos, ttl string, fragment itemField) []itemField {
	return []itemField{
		addressField("src", addressBits, func(s scope) *Field[netip.Addr] { return &s.Src }),
		addressField("dst", addressBits, func(s scope) *Field[netip.Addr] { return &s.Dst }),
		numberField(tos, 8, 0, inHex, func(s scope) *Field[uint8] { return &s.TOS }),
		numberField(ttl, 8, 0, inDecimal, func(s scope) *Field[uint8] { return &s.TTL }),
		numberField("proto", 8, 0, inDecimal, func(s scope) *Field[packet.Protocol] { return &s.Protocol }),
		fragment,
	}
}

func portFields() []itemField {
	return []itemField{
		numberField("src", 16, 0, inDecimal, func(s scope) *Field[uint16] { return &s.SrcPort }),
		numberField("dst", 16, 0, inDecimal, func(s scope) *Field[uint16] { return &s.DstPort }),
	}
}

func icmpFields() []itemField {
	return []itemField{
		numberField("type", 8, 0, inDecimal, func(s scope) *Field[uint8] { return &s.ICMPType }),
		numberField("code", 8, 0, inDecimal, func(s scope) *Field[uint8] { return &s.ICMPCode }),
	}
}

// numberField is so many bits of a Field, above its lowest shift bits.
func numberField[T number](name string, bits, shift int, style style, of func(scope) *Field[T]) itemField {
	part := func(n T) *big.Int { return big.NewInt(int64(n>>shift) & (1<<bits - 1)) }
	return itemField{name, bits, style,
		func(s scope) (value, mask *big.Int) { return part(of(s).Value), part(of(s).Mask) },
		func(s scope, value, mask *big.Int) {
			f, m := of(s), T(mask.Uint64()<<shift)
			f.Value, f.Mask = f.Value&^m|T(value.Uint64()<<shift), f.Mask|m
		}}
}

func macField(name string, of func(scope) *Field[packet.MAC]) itemField {
	return itemField{name, 48, asMAC,
		func(s scope) (value, mask *big.Int) { return bigEndian(of(s).Value[:]), bigEndian(of(s).Mask[:]) },
		func(s scope, value, mask *big.Int) {
			value.FillBytes(of(s).Value[:])
			mask.FillBytes(of(s).Mask[:])
		}}
}

func addressField(name string, bits int, of func(scope) *Field[netip.Addr]) itemField {
	return itemField{name, bits, asAddress,
		func(s scope) (value, mask *big.Int) {
			return bigEndian(of(s).Value.AsSlice()), bigEndian(of(s).Mask.AsSlice())
		},
		func(s scope, value, mask *big.Int) {
			*of(s) = Field[netip.Addr]{addressOf(value, bits), addressOf(mask, bits)}
		}}
}

func bigEndian(b []byte) *big.Int { return new(big.Int).SetBytes(b) }

func addressOf(n *big.Int, bits int) netip.Addr {
	addr, _ := netip.AddrFromSlice(n.FillBytes(make([]byte, bits/8)))
	return addr
}

// lowBits returns a number whose lowest n bits are set.
func lowBits(n int) *big.Int {
	one := big.NewInt(1)
	return new(big.Int).Sub(new(big.Int).Lsh(one, uint(n)), one)
}

// prefixMask returns the mask of a field's first n bits.
func (f *itemField) prefixMask(n int) *big.Int {
	return new(big.Int).Lsh(lowBits(n), uint(f.bits-n))
}
