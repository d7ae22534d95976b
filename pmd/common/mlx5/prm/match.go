package prm

import "slices"

// The sections of a Match after the outer headers. Each has a bit of
// CreateGroupCriteria, in this order.
var (
	MatchMisc  = Match.part("misc_parameters", 0x200, 0x200)
	MatchInner = Match.part("inner_headers", 0x400, 0x200)
	MatchMisc3 = Match.part("misc_parameters_3", 0x800, 0x200)
)

// More fields of a Match.
var (
	MatchVLANPriority = MatchHeaders.field("first_prio", 0x70, 3)
	MatchVLANDEI      = MatchHeaders.flag("first_cfi", 0x73)
	MatchTTL          = MatchHeaders.field("ttl_hoplimit", 0xd8, 8)

	Misc    = layout("fte_match_set_misc", 0x200)
	MiscVNI = Misc.field("vxlan_vni", 0xa0, 24)

	Misc3           = layout("fte_match_set_misc3", 0x200)
	Misc3ICMPType   = Misc3.field("icmp_type", 0x100, 8)
	Misc3ICMPCode   = Misc3.field("icmp_code", 0x108, 8)
	Misc3ICMPv6Type = Misc3.field("icmpv6_type", 0x110, 8)
	Misc3ICMPv6Code = Misc3.field("icmpv6_code", 0x118, 8)
)

// Flow counters. An entry lists its counter after its destinations.
var (
	FlowPropCounters       = FlowProp.flag("flow_counter", 0x2)
	CapMaxFlowCountersLow  = Cap.field("max_flow_counter_15_0", 0x350, 16)
	FlowCounterItem        = layout("flow_counter_list", 0x40)
	FlowCounterItemID      = FlowCounterItem.field("flow_counter_id", 0x0, 32)
	AllocFlowCounterIn     = layout("alloc_flow_counter_in", 0x80)
	AllocFlowCounterBulk   = AllocFlowCounterIn.field("flow_counter_bulk", 0x78, 8)
	QueryFlowCounterIn     = layout("query_flow_counter_in", 0x100)
	QueryFlowCounterClear  = QueryFlowCounterIn.flag("clear", 0xc0)
	QueryFlowCounterNumber = QueryFlowCounterIn.field("num_of_counters", 0xd0, 16)
	QueryFlowCounterID     = QueryFlowCounterIn.field("flow_counter_id", 0xe0, 32)

	// Traffic follows the header of QUERY_FLOW_COUNTER's output.
	Traffic        = layout("traffic_counter", 0x80)
	TrafficPackets = Traffic.field64("packets", 0x0)
	TrafficOctets  = Traffic.field64("octets", 0x40)
)

// ActionCount is a bit of FlowAction.
const ActionCount = 8

// CapFlexParsers has a bit for each protocol that firmware's flexible parser knows.
var CapFlexParsers = Cap.field("flex_parser_protocols", 0x540, 32)

// Bits of CapFlexParsers.
const (
	FlexICMP   = 1 << 8
	FlexICMPv6 = 1 << 9
)

// FlowPropPartialFields is like FlowPropFields, for fields whose mask need not be whole.
var FlowPropPartialFields = FlowProp.part("ft_field_bitmask_support", 0x180, 0x80)

// matchField is a run of bits in a Match, and what says that firmware offers it.
type matchField struct {
	name          string
	offset, width int
	flag          Flag   // in FlowPropFields, if it has one
	parser        uint32 // in CapFlexParsers, if it needs one
}

var matchFields = func() (all []matchField) {
	support := layout("flow_table_fields_supported", 0x80)
	add := func(name string, bit, offset, width int) {
		all = append(all, matchField{name, offset, width, support.flag(name, bit), 0})
	}
	for _, f := range []struct {
		name               string
		bit, offset, width int
	}{
		{"dmac", 0, 0x40, 48}, {"smac", 1, 0, 48}, {"ether_type", 2, 0x30, 16}, {"ip_version", 3, 0x93, 4},
		{"first_prio", 4, 0x70, 3}, {"first_cfi", 5, 0x73, 1}, {"first_vid", 6, 0x74, 12},
		{"sip", 12, 0x100, 128}, {"dip", 13, 0x180, 128}, {"frag", 14, 0x92, 1}, {"ip_protocol", 15, 0x80, 8},
		{"ip_ecn", 16, 0x8e, 2}, {"ip_dscp", 17, 0x88, 6}, {"udp_sport", 18, 0xe0, 16}, {"udp_dport", 19, 0xf0, 16},
		{"tcp_sport", 20, 0xa0, 16}, {"tcp_dport", 21, 0xb0, 16}, {"tcp_flags", 22, 0x97, 9},
	} {
		add("outer_"+f.name, f.bit, f.offset, f.width)
		add("inner_"+f.name, 32+f.bit, 8*MatchInner.Offset+f.offset, f.width)
	}
	add("outer_ipv4_ttl", 7, 0xd8, 8)
	add("outer_vxlan_vni", 25, 8*MatchMisc.Offset+0xa0, 24)
	return append(all,
		matchField{name: "the kind of tag", offset: 0x90, width: 2},
		matchField{name: "the kind of inner tag", offset: 8*MatchInner.Offset + 0x90, width: 2},
		matchField{name: "ICMP's type or code", offset: 8*MatchMisc3.Offset + 0x100, width: 16, parser: FlexICMP},
		matchField{name: "ICMPv6's type or code", offset: 8*MatchMisc3.Offset + 0x110, width: 16, parser: FlexICMPv6})
}()

// Unmatchable names a field of a mask that firmware does not offer for received packets,
// given two pages of capabilities, or returns "". It knows only the fields of this package.
func Unmatchable(mask, general, flowTable []byte) string {
	caps, rest := FlowCapReceive.In(flowTable), slices.Clone(mask)
	for _, f := range matchFields {
		used := 0
		for bit := f.offset; bit < f.offset+f.width; bit++ {
			used += int(rest[bit/8] >> (7 - bit%8) & 1)
			rest[bit/8] &^= 0x80 >> (bit % 8)
		}
		switch flagged := f.flag != (Flag{}); {
		case used == 0:
		case flagged && !f.flag.Get(FlowPropFields.In(caps)) || f.parser&^CapFlexParsers.Get(general) != 0:
			return f.name
		case flagged && used < f.width && !f.flag.Get(FlowPropPartialFields.In(caps)):
			return "part of " + f.name
		}
	}
	switch {
	case MatchTTL.Get(MatchInner.In(rest)) != 0: // no capability promises it
		return "the inner TTL"
	case slices.Max(rest) != 0:
		return "an unknown field"
	}
	return ""
}
