package prm

// ACCESS_REG. The register follows the header in both directions.
var (
	AccessRegIn = layout("access_register_in", 0x80)

	AccessRegID       = AccessRegIn.field("register_id", 0x50, 16)
	AccessRegArgument = AccessRegIn.field("argument", 0x60, 32)
	AccessRegData     = AccessRegIn.part("register_data", 0x80, 0x0)
)

// The port's MTU, which counts the Ethernet header and FCS.
var (
	PMTU = layout("pmtu_reg", 0x80)

	PMTULocalPort = PMTU.field("local_port", 0x8, 8)
	PMTUMax       = PMTU.field("max_mtu", 0x20, 16)
	PMTUAdmin     = PMTU.field("admin_mtu", 0x40, 16)
	PMTUOper      = PMTU.field("oper_mtu", 0x60, 16)
)

// The port's state.
var (
	PAOS = layout("paos_reg", 0x80)

	PAOSLocalPort = PAOS.field("local_port", 0x8, 8)
	PAOSAdmin     = PAOS.field("admin_status", 0x14, 4)
	PAOSOper      = PAOS.field("oper_status", 0x1c, 4)
	PAOSSetAdmin  = PAOS.flag("ase", 0x20)
)

// The port's speeds, as a bit for each link mode.
var (
	PTYS = layout("ptys_reg", 0x200)

	PTYSNoAutoneg     = PTYS.flag("an_disable_admin", 0x1)
	PTYSLocalPort     = PTYS.field("local_port", 0x8, 8)
	PTYSProtoMask     = PTYS.field("proto_mask", 0x1d, 3)
	PTYSExtCapability = PTYS.field("ext_eth_proto_capability", 0x40, 32)
	PTYSCapability    = PTYS.field("eth_proto_capability", 0x60, 32)
	PTYSExtAdmin      = PTYS.field("ext_eth_proto_admin", 0xa0, 32)
	PTYSAdmin         = PTYS.field("eth_proto_admin", 0xc0, 32)
	PTYSExtOper       = PTYS.field("ext_eth_proto_oper", 0x100, 32)
	PTYSOper          = PTYS.field("eth_proto_oper", 0x120, 32)
)

// The function's own port.
var (
	Vport = layout("nic_vport_context", 0x800)

	VportMinInline  = Vport.field("min_wqe_inline_mode", 0x5, 3)
	VportRoCE       = Vport.flag("roce_en", 0x1f)
	VportMTU        = Vport.field("mtu", 0x130, 16)
	VportSystemGUID = Vport.field64("system_image_guid", 0x140)
	VportPortGUID   = Vport.field64("port_guid", 0x180)
	VportNodeGUID   = Vport.field64("node_guid", 0x1c0)
	VportPromiscUC  = Vport.flag("promisc_uc", 0x780)
	VportPromiscMC  = Vport.flag("promisc_mc", 0x781)
	VportPromiscAll = Vport.flag("promisc_all", 0x782)
	VportListType   = Vport.field("allowed_list_type", 0x785, 3)
	VportListSize   = Vport.field("allowed_list_size", 0x794, 12)
	VportAddress    = Vport.part("permanent_address", 0x7a0, 0x40)
	VportList       = Vport.part("current_uc_mac_address", 0x800, 0x0)
)

// QUERY_NIC_VPORT_CONTEXT.
var (
	QueryVportOut = layout("query_nic_vport_context_out", 0x880)

	QueryVportContext = QueryVportOut.part("nic_vport_context", 0x80, 0x800)
)

// MODIFY_NIC_VPORT_CONTEXT.
var (
	ModifyVportIn = layout("modify_nic_vport_context_in", 0x1000)

	ModifyVportMTU     = ModifyVportIn.flag("field_select.mtu", 0x79)
	ModifyVportPromisc = ModifyVportIn.flag("field_select.promisc", 0x7b)
	ModifyVportAddress = ModifyVportIn.flag("field_select.permanent_address", 0x7c)
	ModifyVportList    = ModifyVportIn.flag("field_select.addresses_list", 0x7d)
	ModifyVportRoCE    = ModifyVportIn.flag("field_select.roce_en", 0x7e)
	ModifyVportContext = ModifyVportIn.part("nic_vport_context", 0x800, 0x800)
)

// QUERY_VPORT_STATE.
var (
	VportStateOut = layout("query_vport_state_out", 0x80)

	VportStateAdmin = VportStateOut.field("admin_state", 0x78, 4)
	VportStateOper  = VportStateOut.field("state", 0x7c, 4)
)

// SET_L2_TABLE_ENTRY. DELETE_L2_TABLE_ENTRY has the same size and index.
var (
	SetL2In = layout("set_l2_table_entry_in", 0x200)

	SetL2Index   = SetL2In.field("table_index", 0xa8, 24)
	SetL2Address = SetL2In.part("mac_address", 0x100, 0x40)
)

// Registers of ACCESS_REG.
const (
	RegPMTU           = 0x5003
	RegPTYS           = 0x5004
	RegPAOS           = 0x5006
	RegHostEndianness = 0x7004
)

// The op_mod of ACCESS_REG.
const (
	RegWrite = 0
	RegRead  = 1
)

// Values of PAOSAdmin and PAOSOper. PortUp is also that of VportStateOper.
const (
	PortUp   = 1
	PortDown = 2
)

// ProtoEthernet is the PTYSProtoMask of an Ethernet port.
const ProtoEthernet = 4

// Values of VportListType.
const (
	ListUnicast   = 0
	ListMulticast = 1
)

// MACOffset is where the address starts in VportAddress, SetL2Address and each
// 8-byte entry of VportList.
const MACOffset = 2
