package flow

import (
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/packet"
)

func (p *parser) pattern() {
	var names []string
	for _, it := range items {
		names = append(names, it.name)
	}
	s, previous := scope{&p.rule.Match, &p.rule.Match.Outer}, &item{}
	for {
		name := p.choose("a supported item of a pattern", append(names, "void", "end")...)
		if name == "void" {
			p.choose("the end of the item", "/")
			continue
		}
		i := slices.Index(names, name)
		if i < 0 {
			return
		}
		it := &items[i]
		if problem := s.add(it, previous); problem != "" {
			p.failf("%s", problem)
		}
		p.fields(s, it)
		if previous = it; it.layer == tunnelLayer {
			s.Headers, previous = &s.Inner, &item{}
		}
	}
}

// add sets what an item implies, or returns why it cannot follow the previous one.
func (s scope) add(it, previous *item) (problem string) {
	if it.layer <= previous.layer {
		if it.layer == tagLayer && previous.layer == tagLayer {
			return "is not supported, as only the first tag is matched: remove it, and later items will look past a second tag"
		}
		return fmt.Sprintf("cannot follow %q: list each header once, from the outermost", previous.name)
	}
	switch it.layer {
	case tagLayer:
		if s.Tag == TagNone || s.EtherType.Used() {
			return `contradicts "eth": give the type after the tag as "inner_type"`
		}
		s.Tag = max(s.Tag, Tag8021Q)
	case networkLayer:
		if !imply(&s.EtherType, it.etherType) {
			return "contradicts the type before it: remove one of them"
		}
	case transportLayer:
		switch {
		case previous.layer != networkLayer:
			return `must follow "ipv4" or "ipv6": write a rule for each if you want both`
		case it.etherType != 0 && it.etherType != previous.etherType:
			return fmt.Sprintf(`cannot follow %q: "icmp" goes with "ipv4", and "icmp6" with "ipv6"`, previous.name)
		case !imply(&s.Protocol, it.protocol):
			return `contradicts the "proto" before it: remove one of them`
		}
	case tunnelLayer:
		switch {
		case s.VXLAN:
			return "is not supported inside a tunnel: remove it"
		case previous.protocol != packet.ProtocolUDP:
			return `must follow "udp"`
		case !holds(s.DstPort, VXLANPort):
			return fmt.Sprintf(`is matched only at UDP port %d: remove the other "dst"`, VXLANPort)
		}
		s.VXLAN = true
	}
	return ""
}

// A comparison is what an item says about one field. A nil number was not given.
type comparison struct {
	spec, last, mask *big.Int
	position         int // of the field's name
}

// fields reads the rest of an item.
func (p *parser) fields(s scope, it *item) {
	var names []string
	for _, f := range it.fields {
		names = append(names, f.name)
	}
	comparisons := make([]comparison, len(names))
	for {
		i := slices.Index(names, p.choose("a supported field of "+it.name, append(names, "/")...))
		if i < 0 {
			break
		}
		f, c := &it.fields[i], &comparisons[i]
		c.position = p.read
		switch how := p.choose("a comparison", "is", "spec", "mask", "prefix", "last"); how {
		case "is", "spec":
			if c.spec != nil {
				p.failAt(c.position, "already has a value: write a rule for each")
			}
			if c.spec = p.value(f); how == "is" {
				c.mask = lowBits(f.bits)
			}
		case "mask":
			c.mask = p.value(f)
		case "prefix":
			c.mask = f.prefixMask(int(p.number(uint32(f.bits))))
		case "last":
			c.last = p.value(f)
		}
	}
	for i, c := range comparisons {
		if c.position == 0 || p.err != nil {
			continue
		}
		if problem := c.apply(s, &it.fields[i]); problem != "" {
			p.failAt(c.position, problem)
		}
	}
	// The type in an Ethernet header that announces a tag is not a rule's EtherType.
	if tag := tagOf(s.EtherType.Value); it.layer == linkLayer && s.EtherType.Mask == math.MaxUint16 && tag != TagNone {
		if s.Tag == TagNone {
			p.failAt(comparisons[slices.Index(names, "has_vlan")].position, `contradicts "type": remove one of them`)
		}
		s.Tag, s.EtherType = tag, Field[packet.EtherType]{}
	}
}

func (p *parser) value(f *itemField) *big.Int {
	word := p.next()
	switch {
	case f.style == asMAC:
		var mac packet.MAC
		if mac.UnmarshalText([]byte(word)) != nil {
			p.reject("an Ethernet address", "write one as in 02:00:5e:10:00:01")
		}
		return bigEndian(mac[:])
	case f.style == asAddress && (f.bits > 32 || strings.ContainsAny(word, ".:")): // testpmd takes IPv4 as a number too
		addr, _ := netip.ParseAddr(word) // the zero Addr has no bits
		if addr.BitLen() == f.bits && addr.Zone() == "" {
			return bigEndian(addr.AsSlice())
		}
		if f.bits == 32 {
			p.reject("an IPv4 address", "write one as in 192.0.2.1")
		}
		p.reject("an IPv6 address", "write one as in 2001:db8::1")
		return new(big.Int)
	case f.style == asAddress:
		return big.NewInt(int64(p.numberIn(word, math.MaxUint32, ", or an address as in 192.0.2.1")))
	}
	return big.NewInt(int64(p.numberIn(word, 1<<f.bits-1, "")))
}

// apply sets the field, or returns why it cannot.
func (c comparison) apply(s scope, f *itemField) (problem string) {
	switch {
	case c.spec == nil:
		return fmt.Sprintf(`has no value: add "%s spec" and one`, f.name)
	case c.mask == nil && c.last == nil:
		// DPDK would ignore the field, or else compare the item's other fields with zero.
		return fmt.Sprintf(`has no mask: write "is" in place of "spec", or add "%s mask" or "%[1]s prefix"`, f.name)
	case c.mask == nil:
		c.mask = lowBits(f.bits)
	case c.mask.Sign() == 0:
		return ""
	}
	low := new(big.Int).And(c.spec, c.mask)
	high := low
	if c.last != nil && c.last.Sign() != 0 { // as in DPDK, 0 means no range
		high = new(big.Int).And(c.last, c.mask)
	}
	// A range is a mask if its ends differ in all the bits from some bit down.
	varying := new(big.Int).And(c.mask, lowBits(new(big.Int).Xor(low, high).BitLen()))
	switch {
	case f.name == "fragment_offset":
		whole, fragments := high.Sign() == 0 && low.Sign() == 0, low.Int64() == 1 && high.Int64() == fragmentBits
		if c.mask.Int64() != fragmentBits || !whole && !fragments {
			return fmt.Sprintf("can only tell whole packets from fragments: write %q or %q", wholeIPv4, fragmentOfIPv4)
		}
	case low.Cmp(high) > 0:
		return `has its "last" below its "spec": exchange them`
	case new(big.Int).Sub(high, low).Cmp(varying) != 0:
		return "has a range that is not one mask, as 1024 to 2047 is: divide it among several rules"
	case varying.Cmp(c.mask) == 0:
		return ""
	}
	f.set(s, low, new(big.Int).AndNot(c.mask, varying))
	return ""
}

const (
	wholeIPv4      = "fragment_offset spec 0 fragment_offset mask 0x3fff"
	fragmentOfIPv4 = "fragment_offset spec 1 fragment_offset last 0x3fff fragment_offset mask 0x3fff"
)
