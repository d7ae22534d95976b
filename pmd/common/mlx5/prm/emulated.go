package prm

// This file has what only the model needs, in order to serve other drivers.

// More commands and registers.
const (
	OpCreateXRCSRQ     Opcode = 0x705
	OpDestroyXRCSRQ    Opcode = 0x706
	RegFlowControl            = 0x5007
	RegPortCounters           = 0x5008
	RegNodeDescription        = 0x6001
)

// More capabilities.
var (
	CapLogMaxSRQ          = Cap.field("log_max_srq", 0xab, 5)
	CapUMRExtendedOffset  = Cap.flag("umr_extended_translation_offset", 0x118)
	CapModifyRQCounterSet = Cap.flag("modify_rq_counter_set_id", 0x184)
	CapMaxQueueCounters   = Cap.field("max_qp_cnt", 0x186, 10)
	CapCQIgnoreOverrun    = Cap.flag("cq_oi", 0x220)
	CapCQModeration       = Cap.flag("cq_moderation", 0x222)
	CapBasicCyclicReceive = Cap.flag("basic_cyclic_rcv_wqe", 0x380)
	CapLogMaxRMP          = Cap.field("log_max_rmp", 0x383, 5)
	CapLogMaxVLANList     = Cap.field("log_max_vlan_list", 0x3eb, 5)
	CapDeviceFrequencyMHZ = Cap.field("device_frequency_mhz", 0x4c0, 32)

	FlowCapManyTIRs            = FlowCap.flag("nic_rx_multi_path_tirs", 0x0)
	FlowPropModifyEntry        = FlowProp.flag("flow_modify_en", 0x3)
	FlowPropMissTable          = FlowProp.flag("identified_miss_table_mode", 0x5)
	FlowPropModifyTable        = FlowProp.flag("flow_table_modify", 0x6)
	FlowPropLogMaxTables       = FlowProp.field("log_max_ft_num", 0x78, 8)
	FlowPropLogMaxDestinations = FlowProp.field("log_max_destination", 0x98, 8)
	FlowPropLogMaxFlows        = FlowProp.field("log_max_flow", 0xb8, 8)
	FlowPropFields             = FlowProp.part("ft_field_support", 0x100, 0x80)
)

// More fields of queues and of steering.
var (
	SqcUserIndex  = Sqc.field("user_index", 0x28, 24)
	ModifySQMask  = ModifySQIn.field64("modify_bitmask", 0x80)
	RqcScatterFCS = Rqc.flag("scatter_fcs", 0x2)
	RqcMemoryType = Rqc.field("mem_rq_type", 0x4, 4)
	RqcState      = Rqc.field("state", 0x8, 4)
	RqcUserIndex  = Rqc.field("user_index", 0x28, 24)
	RqcRMP        = Rqc.field("rmpn", 0x88, 24)
	RqtcListType  = Rqtc.field("list_q_type", 0xa5, 3)
	TircRQN       = Tirc.field("inline_rqn", 0xe8, 24)
	TircSymmetric = Tirc.flag("rx_hash_symmetric", 0x100)

	CreateTableMissAction = CreateTableIn.field("flow_table_context.table_miss_action", 0xc4, 4)
	CreateTableMissID     = CreateTableIn.field("flow_table_context.table_miss_id", 0xe8, 24)
	MatchDSCP             = MatchHeaders.field("ip_dscp", 0x88, 6)
	MatchECN              = MatchHeaders.field("ip_ecn", 0x8e, 2)
	MatchHasServiceVLAN   = MatchHeaders.flag("svlan_tag", 0x91)
	MatchTCPFlags         = MatchHeaders.field("tcp_flags", 0x97, 9)

	QueryQCounterClear = QueryQCounterIn.flag("clear", 0xc0)
)

// The context of a ring of buffers that receive queues share.
var (
	Rmpc            = layout("rmpc", 0x780)
	RmpcBasicCyclic = Rmpc.flag("basic_cyclic_rcv_wqe", 0x20)
)

// QUERY_ADAPTER, and the input of QUERY_NIC_VPORT_CONTEXT.
var (
	QueryAdapterOut  = layout("query_adapter_out", 0x880)
	QueryAdapterPSID = QueryAdapterOut.part("query_adapter_struct.vsd_contd_psid", 0x800, 0x80)

	QueryVportIn       = layout("query_nic_vport_context_in", 0x80)
	QueryVportListType = QueryVportIn.field("allowed_list_type", 0x65, 3)
)

// QUERY_VPORT_COUNTER. Each part is a 64-bit count of packets, then one of bytes.
var (
	VportCounterIn    = layout("query_vport_counter_in", 0x100)
	VportCounterClear = VportCounterIn.flag("clear", 0xc0)

	VportCounterOut        = layout("query_vport_counter_out", 0x1080)
	VportSendErrors        = VportCounterOut.part("transmit_errors", 0x100, 0x80)
	VportReceivedBroadcast = VportCounterOut.part("received_eth_broadcast", 0x380, 0x80)
	VportSentBroadcast     = VportCounterOut.part("transmitted_eth_broadcast", 0x400, 0x80)
	VportReceivedUnicast   = VportCounterOut.part("received_eth_unicast", 0x480, 0x80)
	VportSentUnicast       = VportCounterOut.part("transmitted_eth_unicast", 0x500, 0x80)
	VportReceivedMulticast = VportCounterOut.part("received_eth_multicast", 0x580, 0x80)
	VportSentMulticast     = VportCounterOut.part("transmitted_eth_multicast", 0x600, 0x80)
)

// The port's counters, and the high halves of some in group 0.
var (
	PortCounters          = layout("ppcnt_reg", 0x800)
	PortCountersLocalPort = PortCounters.field("local_port", 0x8, 8)
	PortCountersGroup     = PortCounters.field("grp", 0x1a, 6)
	PortCountersSet       = PortCounters.part("counter_set", 0x40, 0x7c0)

	IEEECounters       = layout("eth_802_3_cntrs_grp_data_layout", 0x7c0)
	IEEEFramesSent     = IEEECounters.field("a_frames_transmitted_ok_high", 0x0, 32)
	IEEEFramesReceived = IEEECounters.field("a_frames_received_ok_high", 0x40, 32)
	IEEEOctetsSent     = IEEECounters.field("a_octets_transmitted_ok_high", 0x100, 32)
	IEEEOctetsReceived = IEEECounters.field("a_octets_received_ok_high", 0x140, 32)
	IEEEFramesTooLong  = IEEECounters.field("a_frame_too_long_errors_high", 0x300, 32)
)
