package prm

// CREATE_FLOW_TABLE.
var (
	CreateTableIn = layout("create_flow_table_in", 0x200)

	CreateTableType    = CreateTableIn.field("table_type", 0x80, 8)
	CreateTableLevel   = CreateTableIn.field("flow_table_context.level", 0xc8, 8)
	CreateTableLogSize = CreateTableIn.field("flow_table_context.log_size", 0xd8, 8)
)

// DESTROY_FLOW_TABLE. Every command on a table, group or entry names its table so.
var (
	TableIn = layout("destroy_flow_table_in", 0x200)

	TableType = TableIn.field("table_type", 0x80, 8)
	TableID   = TableIn.field("table_id", 0xa8, 24)
)

// CREATE_FLOW_GROUP.
var (
	CreateGroupIn = layout("create_flow_group_in", 0x2000)

	CreateGroupStart    = CreateGroupIn.field("start_flow_index", 0xe0, 32)
	CreateGroupEnd      = CreateGroupIn.field("end_flow_index", 0x120, 32)
	CreateGroupCriteria = CreateGroupIn.field("match_criteria_enable", 0x1f8, 8)
	CreateGroupMask     = CreateGroupIn.part("match_criteria", 0x200, 0x1000)
)

// DESTROY_FLOW_GROUP.
var (
	DestroyGroupIn = layout("destroy_flow_group_in", 0x200)

	DestroyGroupID = DestroyGroupIn.field("group_id", 0xc0, 32)
)

// SET_FLOW_TABLE_ENTRY. DELETE_FLOW_TABLE_ENTRY is a TableIn with the same index.
var (
	SetFlowIn = layout("set_fte_in", 0x1a00)

	SetFlowIndex   = SetFlowIn.field("flow_index", 0x100, 32)
	SetFlowContext = SetFlowIn.part("flow_context", 0x200, 0x1800)
)

// A flow table entry. Its list has Dest entries.
var (
	Flow = layout("flow_context", 0x1800)

	FlowGroupID      = Flow.field("group_id", 0x20, 32)
	FlowTag          = Flow.field("flow_tag", 0x48, 24)
	FlowAction       = Flow.field("action", 0x70, 16)
	FlowDestCount    = Flow.field("destination_list_size", 0x88, 24)
	FlowCounterCount = Flow.field("flow_counter_list_size", 0xa8, 24)
	FlowValue        = Flow.part("match_value", 0x200, 0x1000)
	FlowList         = Flow.part("destination", 0x1800, 0x0)
)

// Where an entry sends packets.
var (
	Dest = layout("dest_format_struct", 0x40)

	DestType = Dest.field("destination_type", 0x0, 8)
	DestID   = Dest.field("destination_id", 0x8, 24)
)

// The mask or value of a rule.
var (
	Match = layout("fte_match_param", 0x1000)

	MatchOuter = Match.part("outer_headers", 0x0, 0x200)
)

// The headers in a Match.
var (
	MatchHeaders = layout("fte_match_set_lyr_2_4", 0x200)

	MatchSourceHigh = MatchHeaders.field("smac_47_16", 0x0, 32)
	MatchSourceLow  = MatchHeaders.field("smac_15_0", 0x20, 16)
	MatchEtherType  = MatchHeaders.field("ethertype", 0x30, 16)
	MatchDestHigh   = MatchHeaders.field("dmac_47_16", 0x40, 32)
	MatchDestLow    = MatchHeaders.field("dmac_15_0", 0x60, 16)
	MatchVLANID     = MatchHeaders.field("first_vid", 0x74, 12)
	MatchIPProtocol = MatchHeaders.field("ip_protocol", 0x80, 8)
	MatchHasVLAN    = MatchHeaders.flag("cvlan_tag", 0x90)
	MatchFragment   = MatchHeaders.flag("frag", 0x92)
	MatchIPVersion  = MatchHeaders.field("ip_version", 0x93, 4)
	MatchTCPSport   = MatchHeaders.field("tcp_sport", 0xa0, 16)
	MatchTCPDport   = MatchHeaders.field("tcp_dport", 0xb0, 16)
	MatchUDPSport   = MatchHeaders.field("udp_sport", 0xe0, 16)
	MatchUDPDport   = MatchHeaders.field("udp_dport", 0xf0, 16)
	MatchSourceIP   = MatchHeaders.part("src_ipv4_src_ipv6", 0x100, 0x80)
	MatchDestIP     = MatchHeaders.part("dst_ipv4_dst_ipv6", 0x180, 0x80)
)

const (
	// TableNICReceive is the TableType of received packets.
	TableNICReceive = 0
	// CriteriaOuter is the bit of CreateGroupCriteria for MatchOuter.
	CriteriaOuter = 1
)

// Bits of FlowAction.
const (
	ActionAllow   = 1
	ActionDrop    = 2
	ActionForward = 4
)

// Values of DestType.
const (
	DestTable = 1
	DestTIR   = 2
)
