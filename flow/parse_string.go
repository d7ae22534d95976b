package flow

import (
	"bytes"
	"fmt"
	"math/big"
	"strings"

	"github.com/gopmd/gopmd/packet"
)

// String returns the text that Parse reads as the same rule, apart from its Place,
// which testpmd has no word for. An invalid rule prints as its error.
func (r Rule) String() string {
	r, err := r.Canonical()
	if err != nil {
		return "invalid rule: " + err.Error()
	}
	var text strings.Builder
	if r.Priority != 0 {
		fmt.Fprintf(&text, "priority %d ", r.Priority)
	}
	text.WriteString("ingress pattern ")
	scope{&r.Match, &r.Match.Outer}.write(&text)
	if s := (scope{&r.Match, &r.Match.Inner}); s.VXLAN {
		items[len(items)-1].write(&text, s, "")
		if s.Inner != (Headers{}) {
			s.write(&text)
		}
	}
	text.WriteString("end actions ")
	r.writeActions(&text)
	return text.String() + "end"
}

// write writes the items of canonical headers, without the fields that they imply.
func (s scope) write(text *strings.Builder) {
	var network, transport *item
	for i := range items {
		switch it := &items[i]; {
		case it.layer == networkLayer && s.EtherType == Is(it.etherType):
			network = it
		case it.layer == transportLayer && s.Protocol == Is(it.protocol) && (it.etherType == 0 || s.EtherType == Is(it.etherType)):
			transport = it
		}
	}
	if transport != nil {
		s.Protocol = Field[packet.Protocol]{}
	}
	if network != nil {
		s.EtherType = Field[packet.EtherType]{}
	}
	if s.Tag == TagAny || s.Tag == TagNone {
		items[0].write(text, s, map[Tag]string{TagNone: "has_vlan is 0 "}[s.Tag])
	} else {
		addresses := Headers{DstMAC: s.DstMAC, SrcMAC: s.SrcMAC}
		items[0].write(text, scope{Headers: &addresses}, map[Tag]string{Tag8021AD: "type is 0x88a8 "}[s.Tag])
		items[1].write(text, s, "")
	}
	if network != nil {
		network.write(text, s, s.fragmentText(network))
	}
	if transport != nil {
		transport.write(text, s, "")
	}
}

func (s scope) fragmentText(network *item) string {
	switch ipv4 := network.etherType == packet.EtherTypeIPv4; {
	case !s.Fragment.Used() || s.UsesTransport():
		return ""
	case ipv4 && s.Fragment.Value:
		return fragmentOfIPv4 + " "
	case ipv4:
		return wholeIPv4 + " "
	case s.Fragment.Value:
		return "has_frag_ext is 1 "
	}
	return "has_frag_ext is 0 "
}

// write writes an item, with more after its fields.
func (it *item) write(text *strings.Builder, s scope, more string) {
	text.WriteString(it.name + " ")
	for _, f := range it.fields {
		if f.get == nil {
			continue
		}
		value, mask := f.get(s)
		switch prefix := f.bits - int(mask.TrailingZeroBits()); {
		case mask.Sign() == 0:
		case mask.Cmp(lowBits(f.bits)) == 0:
			fmt.Fprintf(text, "%s is %s ", f.name, f.format(value, f.style))
		case f.style == asAddress && mask.Cmp(f.prefixMask(prefix)) == 0:
			fmt.Fprintf(text, "%s spec %s %[1]s prefix %[3]d ", f.name, f.format(value, f.style), prefix)
		default:
			fmt.Fprintf(text, "%s spec %s %[1]s mask %[3]s ", f.name, f.format(value, f.style), f.format(mask, max(f.style, inHex)))
		}
	}
	text.WriteString(more + "/ ")
}

func (f *itemField) format(n *big.Int, style style) string {
	switch style {
	case asMAC:
		return packet.MAC(n.FillBytes(make([]byte, 6))).String()
	case asAddress:
		return addressOf(n, f.bits).String()
	case inHex:
		return fmt.Sprintf("0x%0*x", (f.bits+3)/4, n)
	default:
		return n.String()
	}
}

func (r *Rule) writeActions(text *strings.Builder) {
	if r.Marked {
		fmt.Fprintf(text, "mark id %d / ", r.Mark)
	}
	if r.Count {
		text.WriteString("count / ")
	}
	switch {
	case r.Drop:
		text.WriteString("drop / ")
	case len(r.Queues) == 1:
		fmt.Fprintf(text, "queue index %d / ", r.Queues[0])
	case len(r.Queues) > 1:
		fmt.Fprintf(text, "rss queues %s end ", strings.Trim(fmt.Sprint(r.Queues), "[]"))
		if r.HashFields != packet.HashAll {
			text.WriteString("types ")
			for _, t := range hashTypes[:6] {
				if r.HashFields&t.fields != 0 {
					text.WriteString(t.name + " ")
				}
			}
			text.WriteString("end ")
		}
		if !bytes.Equal(r.HashKey, packet.DefaultRSSKey()) {
			fmt.Fprintf(text, "key %x ", r.HashKey)
		}
		text.WriteString("/ ")
	}
}
