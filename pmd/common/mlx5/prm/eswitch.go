package prm

// Pages of capabilities that the e-switch's manager has.
const (
	CapTypeSwitchTables CapType = 8
	CapTypeSwitch       CapType = 9
)

// The e-switch's capabilities.
var (
	SwitchCap = layout("e_switch_cap", 0x800)

	SwitchCapUplinkACL = SwitchCap.flag("esw_uplink_ingress_acl", 0x8)
	SwitchCapMerged    = SwitchCap.flag("merged_eswitch", 0x1d)

	switchManagerCap      = layoutFrom(DPDK, "esw_cap", 0x800)
	SwitchCapManagerKnown = switchManagerCap.flag("esw_manager_vport_number_valid", 0x60)
	SwitchCapManager      = switchManagerCap.field("esw_manager_vport_number", 0x70, 16)

	SwitchTablesCap = layout("flow_table_eswitch_cap", 0x8000)

	SwitchTablesCapRegisters = SwitchTablesCap.field("fdb_to_vport_reg_c_id", 0x0, 8)
	SwitchTablesCapFDB       = SwitchTablesCap.part("flow_table_properties_nic_esw_fdb", 0x200, 0x200)
	SwitchTablesCapIngress   = SwitchTablesCap.part("flow_table_properties_esw_acl_ingress", 0x400, 0x200)
)

// The e-switch's ports that are not the host's functions.
const (
	VportEmbeddedCPU = 0xfffe
	VportUplink      = 0xffff
)

// More values of TableType, and one of DestType.
const (
	TableIngressACL = 3
	TableFDB        = 4
	DestVport       = 0
)

// Where a packet came from, and whose vport it goes to.
var (
	MiscSourceSQ   = Misc.field("source_sqn", 0x8, 24)
	MiscSourcePort = Misc.field("source_port", 0x30, 16)

	MatchMisc2 = Match.part("misc_parameters_2", 0x600, 0x200)
	Misc2RegC0 = layout("fte_match_set_misc2", 0x200).field("metadata_reg_c_0", 0x160, 32)

	DestOwnerValid = Dest.flag("destination_eswitch_owner_vhca_id_valid", 0x20)
	DestOwner      = Dest.field("destination_eswitch_owner_vhca_id", 0x30, 16)
)

// What the model needs of Linux's e-switch commands.
var (
	// Every command on a vport or its tables names it so.
	OtherVport  = TableIn.flag("other_vport", 0x40)
	VportNumber = TableIn.field("vport_number", 0x50, 16)

	hostParameters = layout("host_params_context", 0x200) // follows the header of QUERY_ESW_FUNCTIONS's output
	HostActiveVFs  = hostParameters.field("host_num_of_vfs", 0x10, 16)
	HostTotalVFs   = hostParameters.field("host_total_vfs", 0x20, 16)

	FlowPropMaxChanges = FlowProp.field("max_modify_header_actions", 0x30, 8)
	FlowModifyHeader   = Flow.field("modify_header_id", 0xe0, 32)

	ModifyHeaderIn    = layout("alloc_modify_header_context_in", 0x80)
	ModifyHeaderCount = ModifyHeaderIn.field("num_of_actions", 0x78, 8)

	SetAction       = layout("set_action_in", 0x40)
	SetActionType   = SetAction.field("action_type", 0x0, 4)
	SetActionField  = SetAction.field("field", 0x4, 12)
	SetActionOffset = SetAction.field("offset", 0x13, 5)
	SetActionData   = SetAction.field("data", 0x20, 32)

	SwitchVportRegisters = layout("esw_vport_context", 0x800).field("fdb_to_vport_reg_c_id", 0x8, 8)
)

// Link aggregation (LAG) of an adapter's ports. A LAG follows the first 8 bytes of
// CREATE_LAG's input and QUERY_LAG's output, and the first 16 of MODIFY_LAG's input.
var (
	CapLAGMaster  = Cap.flag("lag_master", 0x27b)
	CapLAGPorts   = Cap.field("num_lag_ports", 0x27c, 4)
	CapNativePort = Cap.field("native_port_num", 0x608, 8)

	LAG = layout("lagc", 0x40)

	LAGSelectMode = LAG.field("port_select_mode", 0x15, 3) // 0 follows TiscAffinity
	LAGSecondPort = LAG.field("tx_remap_affinity_2", 0x34, 4)
	LAGFirstPort  = LAG.field("tx_remap_affinity_1", 0x3c, 4)

	// CreateTableLAGNext takes the first port's frames, in the table that sorts a LAG's by port.
	CreateTableLAGNext = CreateTableIn.field("flow_table_context.lag_master_next_table_id", 0x108, 24)

	TiscOwnPort  = Tisc.flag("strict_lag_tx_port_affinity", 0x0)
	TiscAffinity = Tisc.field("lag_tx_port_affinity", 0x4, 4)
)

// The capabilities of a function that has sub-functions. Each has an equal slice of BAR 2.
var (
	CapVHCAState    = Cap.flag("vhca_state", 0x3ea)
	CapMaxSFs       = Cap.field("max_num_sf", 0x640, 16)
	CapSF           = Cap.flag("sf", 0x680)
	CapLogMinSFSize = Cap.field("log_min_sf_size", 0x690, 8) // in pages of 4 KiB
	CapSFBaseID     = Cap.field("sf_base_id", 0x6f0, 16)
)

// RoCECapOwnSourcePort lets a queue pair choose its UDP source port.
var RoCECapOwnSourcePort = RoCECap.flag("sw_r_roce_src_udp_port", 0x4)

// InitNICState is InitNICInterface with the third bit that Linux and rdma-core read.
var InitNICState = Field{InitNICInterface.at, InitNICInterface.shift, 7}

// NICReset is the InitNICState of a function that is being reset.
const NICReset = 7
