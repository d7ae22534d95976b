package prm

// An Ethernet send queue's context.
var (
	Sqc = layout("sqc", 0x780)

	SqcFlushInError = Sqc.flag("flush_in_error_en", 0x3)
	SqcMultiPacket  = Sqc.flag("allow_multi_pkt_send_wqe", 0x4)
	SqcMinInline    = Sqc.field("min_wqe_inline_mode", 0x5, 3)
	SqcState        = Sqc.field("state", 0x8, 4)
	SqcTSFormat     = Sqc.field("ts_format", 0x1a, 2)
	SqcCQN          = Sqc.field("cqn", 0x48, 24)
	SqcTISCount     = Sqc.field("tis_lst_sz", 0x100, 16)
	SqcTIS          = Sqc.field("tis_num_0", 0x168, 24)
	SqcWQ           = Sqc.part("wq", 0x180, 0x600)
)

// CREATE_SQ, MODIFY_SQ and QUERY_SQ.
var (
	CreateSQIn      = layout("create_sq_in", 0x880)
	CreateSQContext = CreateSQIn.part("ctx", 0x100, 0x780)

	ModifySQIn      = layout("modify_sq_in", 0x880)
	ModifySQState   = ModifySQIn.field("sq_state", 0x40, 4)
	ModifySQContext = ModifySQIn.part("ctx", 0x100, 0x780)

	QuerySQOut     = layout("query_sq_out", 0x880)
	QuerySQContext = QuerySQOut.part("sq_context", 0x100, 0x780)
)

// An Ethernet receive queue's context.
var (
	Rqc = layout("rqc", 0x780)

	RqcKeepVLAN     = Rqc.flag("vsd", 0x3)
	RqcFlushInError = Rqc.flag("flush_in_error_en", 0xd)
	RqcTSFormat     = Rqc.field("ts_format", 0x1a, 2)
	RqcCQN          = Rqc.field("cqn", 0x48, 24)
	RqcCounterSet   = Rqc.field("counter_set_id", 0x60, 8)
	RqcWQ           = Rqc.part("wq", 0x180, 0x600)
)

// CREATE_RQ.
var (
	CreateRQIn      = layout("create_rq_in", 0x880)
	CreateRQContext = CreateRQIn.part("ctx", 0x100, 0x780)
)

// The states of an SQ or RQ.
const (
	QueueReset = 0
	QueueReady = 1
	QueueError = 3
)

// Values of EthCapWQEInlineMode. The other, 0, demands InlineL2.
const (
	CapInlineByVport     = 1
	CapInlineNotRequired = 2
)

// Values of SqcMinInline and VportMinInline. Higher ones demand more headers.
const (
	InlineNone = 0
	InlineL2   = 1
	InlineIP   = 2
)

// A transport interface for sending, and CREATE_TIS.
var (
	Tisc                = layout("tisc", 0x500)
	TiscTransportDomain = Tisc.field("transport_domain", 0x128, 24)

	CreateTISIn      = layout("create_tis_in", 0x600)
	CreateTISContext = CreateTISIn.part("ctx", 0x100, 0x500)
)

// A transport interface for receiving.
var (
	Tirc = layout("tirc", 0x780)

	TircDispatch          = Tirc.field("disp_type", 0x20, 4)
	TircTable             = Tirc.field("indirect_table", 0x108, 24)
	TircHashFunction      = Tirc.field("rx_hash_fn", 0x120, 4)
	TircSelfLoopbackBlock = Tirc.field("self_lb_block", 0x126, 2)
	TircTransportDomain   = Tirc.field("transport_domain", 0x128, 24)
	TircKey               = Tirc.part("rx_hash_toeplitz_key", 0x140, 0x140)
	TircOuterFields       = Tirc.part("rx_hash_field_selector_outer", 0x280, 0x20)
)

// What a TIR hashes.
var (
	HashSelect = layout("rx_hash_field_select", 0x20)

	HashSelectIPv6   = HashSelect.flag("l3_prot_type", 0x0)
	HashSelectUDP    = HashSelect.flag("l4_prot_type", 0x1)
	HashSelectFields = HashSelect.field("selected_fields", 0x2, 30)
)

// CREATE_TIR and MODIFY_TIR.
var (
	CreateTIRIn      = layout("create_tir_in", 0x880)
	CreateTIRContext = CreateTIRIn.part("ctx", 0x100, 0x780)

	ModifyTIRIn      = layout("modify_tir_in", 0x880)
	ModifyTIRHash    = ModifyTIRIn.flag("bitmask.hash", 0xbd)
	ModifyTIRContext = ModifyTIRIn.part("ctx", 0x100, 0x780)
)

const (
	// DispatchIndirect is the TircDispatch that goes through a table.
	DispatchIndirect = 1
	// HashToeplitz is a value of TircHashFunction.
	HashToeplitz = 2
)

// Bits of TircSelfLoopbackBlock.
const (
	BlockUnicast = 1 << iota
	BlockMulticast
)

// Bits of HashSelectFields.
const (
	HashSourceIP = 1 << iota
	HashDestIP
	HashSourcePort
	HashDestPort
)

// A table of receive queues, whose 32-bit numbers follow it, with CREATE_RQT and
// MODIFY_RQT.
var (
	Rqtc           = layout("rqtc", 0x780)
	RqtcMaxSize    = Rqtc.field("rqt_max_size", 0xb0, 16)
	RqtcActualSize = Rqtc.field("rqt_actual_size", 0xd0, 16)

	CreateRQTIn      = layout("create_rqt_in", 0x880)
	CreateRQTContext = CreateRQTIn.part("rqt_context", 0x100, 0x780)

	ModifyRQTIn   = layout("modify_rqt_in", 0x880)
	ModifyRQTList = ModifyRQTIn.flag("bitmask.rqn_list", 0xbf)
)

// QUERY_Q_COUNTER.
var (
	QueryQCounterIn = layout("query_q_counter_in", 0x100)
	QueryQCounterID = QueryQCounterIn.field("counter_set_id", 0xf8, 8)

	QueryQCounterOut    = layout("query_q_counter_out", 0x800)
	QCounterOutOfBuffer = QueryQCounterOut.field("out_of_buffer", 0x180, 32)
)
