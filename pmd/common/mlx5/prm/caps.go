package prm

// General capabilities.
var (
	Cap = layout("cmd_hca_cap", 0x800)

	CapVHCAID                        = Cap.field("vhca_id", 0x30, 16)
	CapLogRegexpScatterGatherSize    = Cap.only(DPDK).field("log_regexp_scatter_gather_size", 0x63, 5)
	CapLogMaxSRQSize                 = Cap.field("log_max_srq_sz", 0x80, 8)
	CapLogMaxQPSize                  = Cap.field("log_max_qp_sz", 0x88, 8)
	CapEvents                        = Cap.flag("event_cap", 0x90)
	CapLogMaxQP                      = Cap.field("log_max_qp", 0x9b, 5)
	CapRegexpNumOfEngines            = Cap.only(DPDK).field("regexp_num_of_engines", 0xa4, 4)
	CapLogMaxCQSize                  = Cap.field("log_max_cq_sz", 0xc8, 8)
	CapLogMaxCQ                      = Cap.field("log_max_cq", 0xdb, 5)
	CapLogMaxEQSize                  = Cap.field("log_max_eq_sz", 0xe0, 8)
	CapRelaxedOrderingWrite          = Cap.flag("relaxed_ordering_write", 0xe8)
	CapRelaxedOrderingRead           = Cap.flag("relaxed_ordering_read", 0xe9)
	CapLogMaxMkey                    = Cap.field("log_max_mkey", 0xea, 6)
	CapDumpFillMkey                  = Cap.flag("dump_fill_mkey", 0xf8)
	CapFastTeardown                  = Cap.flag("fast_teardown", 0xfb)
	CapLogMaxEQ                      = Cap.field("log_max_eq", 0xfc, 4)
	CapMaxIndirection                = Cap.field("max_indirection", 0x100, 8)
	CapFixedBufferSize               = Cap.flag("fixed_buffer_size", 0x108)
	CapLogMaxMrwSize                 = Cap.field("log_max_mrw_sz", 0x109, 7)
	CapLogMaxBSFListSize             = Cap.field("log_max_bsf_list_size", 0x112, 6)
	CapNullMkey                      = Cap.flag("null_mkey", 0x119)
	CapLogMaxKLMListSize             = Cap.field("log_max_klm_list_size", 0x11a, 6)
	CapQpcExtension                  = Cap.flag("qpc_extension", 0x122)
	CapLogMaxRaReqQP                 = Cap.field("log_max_ra_req_qp", 0x14a, 6)
	CapLogMaxRaResQP                 = Cap.field("log_max_ra_res_qp", 0x15a, 6)
	CapVportCounters                 = Cap.flag("vport_counters", 0x181)
	CapVportGroupManager             = Cap.flag("vport_group_manager", 0x1a0)
	CapNICFlowTable                  = Cap.flag("nic_flow_table", 0x1a6)
	CapEswitchManager                = Cap.flag("eswitch_manager", 0x1a7)
	CapPortType                      = Cap.field("port_type", 0x1b6, 2)
	CapNumPorts                      = Cap.field("num_ports", 0x1b8, 8)
	CapLogMaxMsg                     = Cap.field("log_max_msg", 0x1c3, 5)
	CapCQEVersion                    = Cap.field("cqe_version", 0x1fc, 4)
	CapCmdifChecksum                 = Cap.field("cmdif_checksum", 0x210, 2)
	CapEthNetOffloads                = Cap.flag("eth_net_offloads", 0x21c)
	CapRoCE                          = Cap.flag("roce", 0x21d)
	CapAtomic                        = Cap.flag("atomic", 0x21e)
	CapCd                            = Cap.flag("cd", 0x22c)
	CapVectorCalc                    = Cap.flag("vector_calc", 0x22f)
	CapXRC                           = Cap.flag("xrc", 0x23c)
	CapUD                            = Cap.flag("ud", 0x23d)
	CapRC                            = Cap.flag("rc", 0x23f)
	CapUAR4k                         = Cap.flag("uar_4k", 0x240)
	CapFlRCQPWhenRoCEDisabled        = Cap.flag("fl_rc_qp_when_roce_disabled", 0x248)
	CapRegexpParams                  = Cap.flag("regexp_params", 0x249)
	CapUARSize                       = Cap.field("uar_sz", 0x24a, 6)
	CapUmemUID0                      = Cap.flag("umem_uid_0", 0x252)
	CapLogPgSize                     = Cap.field("log_pg_sz", 0x258, 8)
	CapBF                            = Cap.flag("bf", 0x260)
	CapLogBFRegSize                  = Cap.field("log_bf_reg_size", 0x26b, 5)
	CapMaxWQESizeSQ                  = Cap.field("max_wqe_sz_sq", 0x290, 16)
	CapRegexpMMOSQ                   = Cap.only(DPDK).flag("regexp_mmo_sq", 0x2ac)
	CapRegexpVersion                 = Cap.only(DPDK).field("regexp_version", 0x2ad, 3)
	CapMaxWQESizeRQ                  = Cap.field("max_wqe_sz_rq", 0x2b0, 16)
	CapLogMaxTransportDomain         = Cap.field("log_max_transport_domain", 0x323, 5)
	CapPCIRelaxedOrderedRead         = Cap.inLinux("relaxed_ordering_read").flag("pci_relaxed_ordered_read", 0x32a)
	CapLogMaxPD                      = Cap.field("log_max_pd", 0x32b, 5)
	CapLogMaxRQ                      = Cap.field("log_max_rq", 0x363, 5)
	CapLogMaxSQ                      = Cap.field("log_max_sq", 0x36b, 5)
	CapLogMaxTIR                     = Cap.field("log_max_tir", 0x373, 5)
	CapLogMaxTIS                     = Cap.field("log_max_tis", 0x37b, 5)
	CapLogMaxRQT                     = Cap.field("log_max_rqt", 0x38b, 5)
	CapLogMaxRQTSize                 = Cap.field("log_max_rqt_size", 0x393, 5)
	CapMkcOrderReadAfterWrite        = Cap.only(DPDK).flag("mkc_order_read_after_write", 0x3a8)
	CapMkcOrderWriteAfterWriteROOnly = Cap.only(DPDK).flag("mkc_order_write_after_write_ro_only", 0x3a9)
	CapLogMaxWQSize                  = Cap.field("log_max_wq_sz", 0x3db, 5)
	CapAESXTSSingleBlockLETweak      = Cap.only(DPDK).flag("aes_xts_single_block_le_tweak", 0x3f1)
	CapAESXTSMultiBlockBETweak       = Cap.only(DPDK).flag("aes_xts_multi_block_be_tweak", 0x3f2)
	CapLogMaxCurrentMcList           = Cap.field("log_max_current_mc_list", 0x3f3, 5)
	CapLogMaxCurrentUCList           = Cap.field("log_max_current_uc_list", 0x3fb, 5)
	CapGeneralObjTypes               = Cap.field64("general_obj_types", 0x400)
	CapSQTSFormat                    = Cap.field("sq_ts_format", 0x440, 2)
	CapRQTSFormat                    = Cap.field("rq_ts_format", 0x442, 2)
	CapLogMaxUCTX                    = Cap.field("log_max_uctx", 0x463, 5)
	CapAESXTS                        = Cap.only(DPDK).flag("aes_xts", 0x468)
	CapCrypto                        = Cap.flag("crypto", 0x469)
	CapLogMaxUmem                    = Cap.field("log_max_umem", 0x46b, 5)
	CapLogMaxL2Table                 = Cap.field("log_max_l2_table", 0x483, 5)
	CapLogUARPageSize                = Cap.field("log_uar_page_sz", 0x490, 16)
	CapDeviceFrequencyKHZ            = Cap.field("device_frequency_khz", 0x4e0, 32)
	CapNumOfUarsPerPage              = Cap.field("num_of_uars_per_page", 0x520, 32)
	CapLogMaxDEK                     = Cap.field("log_max_dek", 0x5b3, 5)
	CapSwOwnerID                     = Cap.flag("sw_owner_id", 0x61e)
	CapUCTXCap                       = Cap.field("uctx_cap", 0x6a0, 32)
	CapRegexpMMOQP                   = Cap.only(DPDK).flag("regexp_mmo_qp", 0x749)
)

// Ethernet offload capabilities.
var (
	EthCap = layout("per_protocol_networking_offload_caps", 0x800)

	EthCapChecksum                = EthCap.flag("csum_cap", 0x0)
	EthCapVLAN                    = EthCap.flag("vlan_cap", 0x1)
	EthCapWQEVLANInsert           = EthCap.flag("wqe_vlan_insert", 0x7)
	EthCapSelfLbEnModifiable      = EthCap.flag("self_lb_en_modifiable", 0x8)
	EthCapMaxLSO                  = EthCap.field("max_lso_cap", 0xb, 5)
	EthCapMultiPktSendWQE         = EthCap.field("multi_pkt_send_wqe", 0x10, 2)
	EthCapWQEInlineMode           = EthCap.field("wqe_inline_mode", 0x12, 2)
	EthCapRSSTable                = EthCap.field("rss_ind_tbl_cap", 0x14, 4)
	EthCapScatterFcs              = EthCap.flag("scatter_fcs", 0x19)
	EthCapEnhancedMultiPktSendWQE = EthCap.flag("enhanced_multi_pkt_send_wqe", 0x1a)
)

// Atomic capabilities.
var (
	AtomicCap = layout("atomic_caps", 0x800)

	AtomicCapEndianness     = AtomicCap.field("atomic_req_8B_endianness_mode", 0x40, 2)
	AtomicCapHostEndianness = AtomicCap.flag("supported_atomic_req_8B_endianness_mode_1", 0x46)
	AtomicCapOperations     = AtomicCap.field("atomic_operations", 0x90, 16)
	AtomicCapSizeQP         = AtomicCap.field("atomic_size_qp", 0xb0, 16)
)

// Crypto capabilities.
var (
	CryptoCap = layoutFrom(DPDK, "crypto_caps", 0x800)

	CryptoCapWrappedOperational  = CryptoCap.flag("wrapped_crypto_operational", 0x0)
	CryptoCapWrappedImportMethod = CryptoCap.field("wrapped_import_method", 0x18, 8)
	CryptoCapLogMaxDEKs          = CryptoCap.field("log_max_num_deks", 0x2b, 5)
	CryptoCapMMOQP               = CryptoCap.flag("crypto_mmo_qp", 0x100)
	CryptoCapGCM256Encrypt       = CryptoCap.flag("crypto_aes_gcm_256_encrypt", 0x101)
	CryptoCapGCM128Encrypt       = CryptoCap.flag("crypto_aes_gcm_128_encrypt", 0x102)
	CryptoCapGCM256Decrypt       = CryptoCap.flag("crypto_aes_gcm_256_decrypt", 0x103)
	CryptoCapGCM128Decrypt       = CryptoCap.flag("crypto_aes_gcm_128_decrypt", 0x104)
	CryptoCapGCMTag128           = CryptoCap.flag("gcm_auth_tag_128", 0x105)
	CryptoCapGCMTag96            = CryptoCap.flag("gcm_auth_tag_96", 0x106)
	CryptoCapLogMMOMaxSize       = CryptoCap.field("log_crypto_mmo_max_size", 0x10a, 6)
)

// The events that users may subscribe to. Each is four 64-bit words, with a bit
// for each EventType.
var (
	EventCap = layout("device_event_cap", 0x200)

	EventCapOfObjects  = EventCap.part("user_affiliated_events", 0x0, 0x100)
	EventCapOfFunction = EventCap.part("user_unaffiliated_events", 0x100, 0x100)
)

// Virtio emulation capabilities.
var (
	VirtioCap = layout("virtio_emulation_cap", 0x800)

	VirtioCapDescTunnelOffloadType = VirtioCap.flag("desc_tunnel_offload_type", 0x0)
	VirtioCapEthFrameOffloadType   = VirtioCap.flag("eth_frame_offload_type", 0x1)
	VirtioCapVersion1              = VirtioCap.flag("virtio_version_1_0", 0x2)
	VirtioCapTSOIPv4               = VirtioCap.only(DPDK).flag("tso_ipv4", 0x3)
	VirtioCapTSOIPv6               = VirtioCap.only(DPDK).flag("tso_ipv6", 0x4)
	VirtioCapTxCsum                = VirtioCap.only(DPDK).flag("tx_csum", 0x5)
	VirtioCapRxCsum                = VirtioCap.only(DPDK).flag("rx_csum", 0x6)
	VirtioCapEventMode             = VirtioCap.field("event_mode", 0x10, 8)
	VirtioCapQueueType             = VirtioCap.field("virtio_queue_type", 0x18, 8)
	VirtioCapLogDoorbellStride     = VirtioCap.field("log_doorbell_stride", 0x33, 5)
	VirtioCapLogDoorbellBarSize    = VirtioCap.field("log_doorbell_bar_size", 0x3b, 5)
	VirtioCapDoorbellBarOffset     = VirtioCap.field64("doorbell_bar_offset", 0x40)
	VirtioCapMaxQueues             = VirtioCap.field("max_num_virtio_queues", 0x88, 24)
	VirtioCapUmem1A                = VirtioCap.field("umem_1_buffer_param_a", 0x100, 32)
	VirtioCapUmem1B                = VirtioCap.field("umem_1_buffer_param_b", 0x120, 32)
	VirtioCapUmem2A                = VirtioCap.field("umem_2_buffer_param_a", 0x140, 32)
	VirtioCapUmem2B                = VirtioCap.field("umem_2_buffer_param_b", 0x160, 32)
	VirtioCapUmem3A                = VirtioCap.field("umem_3_buffer_param_a", 0x180, 32)
	VirtioCapUmem3B                = VirtioCap.field("umem_3_buffer_param_b", 0x1a0, 32)
)

// Flow table capabilities.
var (
	FlowCap = layout("flow_table_nic_cap", 0x8000)

	FlowCapReceive = FlowCap.part("flow_table_properties_nic_receive", 0x200, 0x200)
)

// The capabilities of one type of flow table.
var (
	FlowProp = layout("flow_table_prop_layout", 0x200)

	FlowPropSupported  = FlowProp.flag("ft_support", 0x0)
	FlowPropModifyRoot = FlowProp.flag("modify_root", 0x4)
	FlowPropLogMaxSize = FlowProp.field("log_max_ft_size", 0x22, 6)
	FlowPropMaxLevel   = FlowProp.field("max_ft_level", 0x38, 8)
)

// Vector calc capabilities. Each of the four Calc parts is a CalcOp.
var (
	VectorCalcCap = layout("vector_calc_cap", 0x7e0)

	VectorCalcCapMatrix       = VectorCalcCap.flag("calc_matrix", 0x0)
	VectorCalcCapMaxVecCount  = VectorCalcCap.field("max_vec_count", 0x28, 8)
	VectorCalcCapMaxChunkSize = VectorCalcCap.field("max_chunk_size", 0x3d, 3)
	VectorCalcCapCalc         = [4]Part{
		VectorCalcCap.part("calc0", 0x40, 0x20),
		VectorCalcCap.part("calc1", 0x60, 0x20),
		VectorCalcCap.part("calc2", 0x80, 0x20),
		VectorCalcCap.part("calc3", 0xa0, 0x20),
	}
)

// The operations of one calculator.
var (
	CalcOp = layout("mlx5_ifc_calc_op", 0x20)

	CalcOpSwapEndianness = CalcOp.flag("op_swap_endianness", 0x19)
	CalcOpMin            = CalcOp.flag("op_min", 0x1a)
	CalcOpXor            = CalcOp.flag("op_xor", 0x1b)
	CalcOpOr             = CalcOp.flag("op_or", 0x1c)
	CalcOpAnd            = CalcOp.flag("op_and", 0x1d)
	CalcOpMax            = CalcOp.flag("op_max", 0x1e)
	CalcOpAdd            = CalcOp.flag("op_add", 0x1f)
)

// CapType selects a page of capabilities.
type CapType uint16

// The pages.
const (
	CapTypeGeneral    CapType = 0x00
	CapTypeEthernet   CapType = 0x01
	CapTypeAtomic     CapType = 0x03
	CapTypeRoCE       CapType = 0x04
	CapTypeFlowTable  CapType = 0x07
	CapTypeVectorCalc CapType = 0x0b
	CapTypeVirtio     CapType = 0x13
	CapTypeEvents     CapType = 0x14
	CapTypeCrypto     CapType = 0x1a
)

// CapPageSize is the bytes of a page, which follow the header in the output of
// QUERY_HCA_CAP and in the input of SET_HCA_CAP.
const CapPageSize = 4096

// Current is the op_mod that queries the values in force.
func (t CapType) Current() uint32 { return uint32(t)<<1 | 1 }

// Maximum is the op_mod that queries the limits, and that sets values.
func (t CapType) Maximum() uint32 { return uint32(t) << 1 }

// PortTypeEthernet is a value of CapPortType; InfiniBand is 0.
const PortTypeEthernet = 1

// Bits of AtomicCapOperations.
const (
	AtomicCompareSwap = 1 << iota
	AtomicFetchAdd
	AtomicMaskedCompareSwap
	AtomicMaskedFetchAdd
)

// CryptoWrappedXTS is the bit of CryptoCapWrappedImportMethod for AES-XTS keys.
const CryptoWrappedXTS = 4

// General object types, which are also bit numbers in CapGeneralObjTypes.
const (
	ObjectDEK           = 0x0c
	ObjectVirtq         = 0x0d
	ObjectVirtqCounters = 0x1c
	ObjectCryptoLogin   = 0x1f
)
