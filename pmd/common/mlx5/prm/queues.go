package prm

// A completion queue's context.
var (
	Cqc = layout("cqc", 0x200)

	CqcStatus          = Cqc.field("status", 0x0, 4)
	CqcDBRUmemValid    = Cqc.flag("dbr_umem_valid", 0x6)
	CqcCQESize         = Cqc.field("cqe_sz", 0x8, 3)
	CqcCollapsed       = Cqc.flag("cc", 0xb)
	CqcIgnoreOverrun   = Cqc.flag("oi", 0xe)
	CqcCompression     = Cqc.flag("cqe_comp_en", 0x11)
	CqcState           = Cqc.field("st", 0x14, 4)
	CqcDBRUmemID       = Cqc.only(DPDK).field("dbr_umem_id", 0x20, 32)
	CqcPageOffset      = Cqc.field("page_offset", 0x54, 6)
	CqcLogSize         = Cqc.field("log_cq_size", 0x63, 5)
	CqcUARPage         = Cqc.field("uar_page", 0x68, 24)
	CqcPeriod          = Cqc.field("cq_period", 0x84, 12)
	CqcMaxCount        = Cqc.field("cq_max_count", 0x90, 16)
	CqcEQN             = Cqc.field("c_eqn_or_apu_element", 0xa0, 32)
	CqcLogPageSize     = Cqc.field("log_page_size", 0xc3, 5)
	CqcConsumerCounter = Cqc.field("consumer_counter", 0x148, 24)
	CqcProducerCounter = Cqc.field("producer_counter", 0x168, 24)
	CqcDBRAddr         = Cqc.field64("dbr_addr", 0x1c0)
)

// CREATE_CQ.
var (
	CreateCQIn = layout("create_cq_in", 0x880)

	CreateCQContext    = CreateCQIn.part("cq_context", 0x80, 0x200)
	CreateCQUmemOffset = CreateCQIn.only(DPDK).field64("cq_umem_offset", 0x280)
	CreateCQUmemID     = CreateCQIn.only(DPDK).field("cq_umem_id", 0x2c0, 32)
	CreateCQUmemValid  = CreateCQIn.flag("cq_umem_valid", 0x2e0)
	CreateCQPAS        = CreateCQIn.part("pas", 0x880, 0x0)
)

// An event queue's context.
var (
	Eqc = layout("eqc", 0x200)

	EqcStatus          = Eqc.field("status", 0x0, 4)
	EqcIgnoreOverrun   = Eqc.flag("oi", 0xe)
	EqcState           = Eqc.field("st", 0x14, 4)
	EqcPageOffset      = Eqc.field("page_offset", 0x54, 6)
	EqcLogSize         = Eqc.field("log_eq_size", 0x63, 5)
	EqcUARPage         = Eqc.field("uar_page", 0x68, 24)
	EqcVector          = Eqc.field("intr", 0xb4, 12)
	EqcLogPageSize     = Eqc.field("log_page_size", 0xc3, 5)
	EqcConsumerCounter = Eqc.field("consumer_counter", 0x148, 24)
	EqcProducerCounter = Eqc.field("producer_counter", 0x168, 24)
)

// CREATE_EQ. The mask is four 64-bit words, and event n is bit n%64 of word n/64.
var (
	CreateEQIn = layout("create_eq_in", 0x880)

	CreateEQContext = CreateEQIn.part("eq_context_entry", 0x80, 0x200)
	CreateEQMask    = CreateEQIn.part("event_bitmask", 0x2c0, 0x100)
	CreateEQPAS     = CreateEQIn.part("pas", 0x880, 0x0)
)

// The ring of an SQ or RQ.
var (
	WQ = layout("wq", 0x600)

	WQType           = WQ.field("wq_type", 0x0, 4)
	WQEndPaddingMode = WQ.field("end_padding_mode", 0x5, 2)
	WQPageOffset     = WQ.field("page_offset", 0x2b, 5)
	WQPD             = WQ.field("pd", 0x48, 24)
	WQUARPage        = WQ.field("uar_page", 0x68, 24)
	WQDBRAddr        = WQ.field64("dbr_addr", 0x80)
	WQHWCounter      = WQ.field("hw_counter", 0xc0, 32)
	WQSWCounter      = WQ.field("sw_counter", 0xe0, 32)
	WQLogStride      = WQ.field("log_wq_stride", 0x10c, 4)
	WQLogPageSize    = WQ.field("log_wq_pg_sz", 0x113, 5)
	WQLogSize        = WQ.field("log_wq_sz", 0x11b, 5)
	WQDBRUmemValid   = WQ.flag("dbr_umem_valid", 0x120)
	WQUmemValid      = WQ.flag("wq_umem_valid", 0x121)
	WQDBRUmemID      = WQ.field("dbr_umem_id", 0x140, 32)
	WQUmemID         = WQ.field("wq_umem_id", 0x160, 32)
	WQUmemOffset     = WQ.field64("wq_umem_offset", 0x180)
	WQPAS            = WQ.part("pas", 0x600, 0x0)
)

// A queue pair's context.
var (
	Qpc = layout("qpc", 0x740)

	QpcState          = Qpc.field("state", 0x0, 4)
	QpcService        = Qpc.field("st", 0x8, 8)
	QpcMigration      = Qpc.field("pm_state", 0x13, 2)
	QpcPD             = Qpc.field("pd", 0x28, 24)
	QpcMTU            = Qpc.field("mtu", 0x40, 3)
	QpcLogMsgMax      = Qpc.field("log_msg_max", 0x43, 5)
	QpcLogRQSize      = Qpc.field("log_rq_size", 0x49, 4)
	QpcLogRQStride    = Qpc.field("log_rq_stride", 0x4d, 3)
	QpcNoSQ           = Qpc.flag("no_sq", 0x50)
	QpcLogSQSize      = Qpc.field("log_sq_size", 0x51, 4)
	QpcTSFormat       = Qpc.field("ts_format", 0x58, 2)
	QpcReservedKey    = Qpc.flag("rlky", 0x5b)
	QpcCounterSetID   = Qpc.field("counter_set_id", 0x60, 8)
	QpcUARPage        = Qpc.field("uar_page", 0x68, 24)
	QpcUserIndex      = Qpc.field("user_index", 0x88, 24)
	QpcLogPageSize    = Qpc.field("log_page_size", 0xa3, 5)
	QpcRemoteQPN      = Qpc.field("remote_qpn", 0xa8, 24)
	QpcPath           = Qpc.part("primary_address_path", 0xc0, 0x160)
	QpcLogAckReqFreq  = Qpc.field("log_ack_req_freq", 0x380, 4)
	QpcLogSraMax      = Qpc.field("log_sra_max", 0x388, 3)
	QpcRetryCount     = Qpc.field("retry_count", 0x38d, 3)
	QpcRNRRetry       = Qpc.field("rnr_retry", 0x390, 3)
	QpcNextSendPSN    = Qpc.field("next_send_psn", 0x3c8, 24)
	QpcSendCQN        = Qpc.field("cqn_snd", 0x3e8, 24)
	QpcLogRraMax      = Qpc.field("log_rra_max", 0x488, 3)
	QpcAtomicMode     = Qpc.field("atomic_mode", 0x48c, 4)
	QpcRemoteRead     = Qpc.flag("rre", 0x490)
	QpcRemoteWrite    = Qpc.flag("rwe", 0x491)
	QpcRemoteAtomic   = Qpc.flag("rae", 0x492)
	QpcPageOffset     = Qpc.field("page_offset", 0x494, 6)
	QpcCdSlaveReceive = Qpc.flag("cd_slave_receive", 0x49d)
	QpcCdSlaveSend    = Qpc.flag("cd_slave_send", 0x49e)
	QpcCdMaster       = Qpc.flag("cd_master", 0x49f)
	QpcMinRNRNak      = Qpc.field("min_rnr_nak", 0x4a3, 5)
	QpcNextRcvPSN     = Qpc.field("next_rcv_psn", 0x4a8, 24)
	QpcReceiveCQN     = Qpc.field("cqn_rcv", 0x4e8, 24)
	QpcDBRAddr        = Qpc.field64("dbr_addr", 0x500)
	QpcQKey           = Qpc.field("q_key", 0x540, 32)
	QpcRQType         = Qpc.field("rq_type", 0x565, 3)
	QpcSRQN           = Qpc.field("srqn_rmpn_xrqn", 0x568, 24)
	QpcHWSendCounter  = Qpc.field("hw_sq_wqebb_counter", 0x5a0, 16)
	QpcSWSendCounter  = Qpc.field("sw_sq_wqebb_counter", 0x5b0, 16)
	QpcDBRUmemValid   = Qpc.flag("dbr_umem_valid", 0x683)
	QpcDBRUmemID      = Qpc.only(DPDK).field("dbr_umem_id", 0x720, 32)
)

// A queue pair's path to its peer.
var (
	Path = layout("ads", 0x160)

	PathForceLoopback = Path.flag("fl", 0x0)
	PathPkeyIndex     = Path.field("pkey_index", 0x10, 16)
	PathGRH           = Path.flag("grh", 0x28)
	PathRlid          = Path.field("rlid", 0x30, 16)
	PathAckTimeout    = Path.field("ack_timeout", 0x40, 5)
	PathSrcAddrIndex  = Path.field("src_addr_index", 0x48, 8)
	PathHopLimit      = Path.field("hop_limit", 0x58, 8)
	PathRemoteGID     = Path.part("rgid_rip", 0x80, 0x80)
	PathUDPSport      = Path.field("udp_sport", 0x110, 16)
	PathPort          = Path.field("vhca_port_num", 0x128, 8)
	PathRemoteMACHigh = Path.field("rmac_47_32", 0x130, 16)
	PathRemoteMACLow  = Path.field("rmac_31_0", 0x140, 32)
)

// CREATE_QP. With CreateQPExtended, a QpcExtension comes before the page list.
var (
	CreateQPIn = layout("create_qp_in", 0x880)

	CreateQPExtended   = CreateQPIn.flag("qpc_ext", 0x40)
	CreateQPContext    = CreateQPIn.part("qpc", 0xc0, 0x740)
	CreateQPUmemOffset = CreateQPIn.field64("wq_umem_offset", 0x800)
	CreateQPUmemID     = CreateQPIn.field("wq_umem_id", 0x840, 32)
	CreateQPUmemValid  = CreateQPIn.flag("wq_umem_valid", 0x860)
	CreateQPPAS        = CreateQPIn.part("pas", 0x880, 0x0)
)

// More of a queue pair's context.
var (
	QpcExtension = layoutFrom(DPDK, "qpc_extension", 0x600)

	QpcExtensionMMO = QpcExtension.flag("mmo", 0x2)
)

// RST2INIT_QP, and the other transitions that take a context.
var (
	ModifyQPIn = layout("rst2init_qp_in", 0x880)

	ModifyQPOptional = ModifyQPIn.field("opt_param_mask", 0x80, 32)
	ModifyQPContext  = ModifyQPIn.part("qpc", 0xc0, 0x740)
)

// QUERY_QP.
var (
	QueryQPOut = layout("query_qp_out", 0xe80)

	QueryQPContext = QueryQPOut.part("qpc", 0xc0, 0x740)
)

// The data of a completion event.
var (
	CompletionEvent = layout("comp_event", 0xe0)

	CompletionEventCQN = CompletionEvent.field("cq_number", 0xc8, 24)
)

// The data of a page request. The count is signed.
var (
	PageEvent = layout("pages_req_event", 0xe0)

	PageEventFunctionID = PageEvent.field("function_id", 0x10, 16)
	PageEventCount      = PageEvent.field("num_pages", 0x20, 32)
)

// Values of QpcService.
const (
	ServiceRC = 0
	ServiceUD = 2
)

// Values of QpcState.
const (
	QPStateReset = 0
	QPStateInit  = 1
	QPStateRTR   = 2
	QPStateRTS   = 3
	QPStateError = 6
)

// Values of QpcRQType.
const (
	RQTypeRegular = 0
	RQTypeNone    = 3
)

const (
	// QPMigrated is the QpcMigration of a queue pair with one path.
	QPMigrated = 3
	// WQCyclic is the WQType of a plain ring.
	WQCyclic = 1
)

// The data of an error event of a completion queue.
var (
	CQErrorEvent = layout("cq_error", 0xe0)

	CQErrorEventCQN      = CQErrorEvent.field("cqn", 0x8, 24)
	CQErrorEventSyndrome = CQErrorEvent.field("syndrome", 0x58, 8)
)

// The data of an event of a general object.
var (
	ObjectEvent = layout("affiliated_event_header", 0x40)

	ObjectEventType = ObjectEvent.field("obj_type", 0x10, 16)
	ObjectEventID   = ObjectEvent.field("obj_id", 0x20, 32)
)
