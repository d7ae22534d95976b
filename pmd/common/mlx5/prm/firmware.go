package prm

// The start of BAR 0.
var (
	InitSeg = layout("initial_seg", 0x20060)

	InitFWRevMinor     = InitSeg.field("fw_rev_minor", 0x0, 16)
	InitFWRevMajor     = InitSeg.field("fw_rev_major", 0x10, 16)
	InitInterfaceRev   = InitSeg.field("cmd_interface_rev", 0x20, 16)
	InitFWRevSubminor  = InitSeg.field("fw_rev_subminor", 0x30, 16)
	InitQueueHigh      = InitSeg.field("cmdq_phy_addr_63_32", 0x80, 32)
	InitQueueLow       = InitSeg.field("cmdq_phy_addr_31_12", 0xa0, 20)
	InitNICInterface   = InitSeg.field("nic_interface", 0xb6, 2)
	InitLogQueueSize   = InitSeg.field("log_cmdq_size", 0xb8, 4)
	InitLogQueueStride = InitSeg.field("log_cmdq_stride", 0xbc, 4)
	InitDoorbell       = InitSeg.field("command_doorbell_vector", 0xc0, 32)
	InitInitializing   = InitSeg.flag("initializing", 0xfe0)
	InitEmbeddedCPU    = InitSeg.flag("embedded_cpu", 0xfe8)
	InitHealth         = InitSeg.part("health_buffer", 0x1000, 0x200)
	InitHealthCounter  = InitSeg.field("health_counter", 0x8088, 24)
)

// What firmware reports when it fails.
var (
	Health = layout("health_buffer", 0x200)

	HealthAssertPointer = Health.field("assert_existptr", 0x100, 32)
	HealthFWVersion     = Health.field("fw_version", 0x180, 32)
	HealthResetRequired = Health.flag("rfr", 0x1c0)
	HealthSyndrome      = Health.field("synd", 0x1e8, 8)
	HealthExtSyndrome   = Health.field("ext_synd", 0x1f0, 16)
)

// An entry of the command queue.
// The low halves of its pointers lack their low 9 bits.
var (
	Entry = layout("cmd_queue_entry", 0x200)

	EntryType         = Entry.field("type", 0x0, 8)
	EntryInputLength  = Entry.field("input_length", 0x20, 32)
	EntryInputHigh    = Entry.field("input_mailbox_pointer_63_32", 0x40, 32)
	EntryInputLow     = Entry.field("input_mailbox_pointer_31_9", 0x60, 23)
	EntryInput        = Entry.part("command_input_inline_data", 0x80, 0x80)
	EntryOutput       = Entry.part("command_output_inline_data", 0x100, 0x80)
	EntryOutputHigh   = Entry.field("output_mailbox_pointer_63_32", 0x180, 32)
	EntryOutputLow    = Entry.field("output_mailbox_pointer_31_9", 0x1a0, 23)
	EntryOutputLength = Entry.field("output_length", 0x1c0, 32)
	EntryToken        = Entry.field("token", 0x1e0, 8)
	EntrySignature    = Entry.field("signature", 0x1e8, 8)
	EntryStatus       = Entry.field("status", 0x1f8, 7)
	EntryOwnership    = Entry.flag("ownership", 0x1ff)
)

// A block of a command beyond its inline bytes.
// The low half of its pointer lacks its low 10 bits.
var (
	Mailbox = layout("cmd_if_box", 0x1200)

	MailboxData          = Mailbox.part("mailbox_data", 0x0, 0x1000)
	MailboxNextHigh      = Mailbox.field("next_pointer_63_32", 0x1180, 32)
	MailboxNextLow       = Mailbox.field("next_pointer_31_10", 0x11a0, 22)
	MailboxBlockNumber   = Mailbox.field("block_number", 0x11c0, 32)
	MailboxToken         = Mailbox.field("token", 0x11e8, 8)
	MailboxCtrlSignature = Mailbox.field("ctrl_signature", 0x11f0, 8)
	MailboxSignature     = Mailbox.field("signature", 0x11f8, 8)
)

// QUERY_ISSI.
var (
	QueryISSIOut = layout("query_issi_out", 0x380)

	QueryISSICurrent   = QueryISSIOut.field("current_issi", 0x50, 16)
	QueryISSISupported = QueryISSIOut.field("supported_issi_dw0", 0x360, 32)
)

// SET_ISSI.
var (
	SetISSIIn = layout("set_issi_in", 0x80)

	SetISSICurrent = SetISSIIn.field("current_issi", 0x50, 16)
)

// QUERY_PAGES. The count is signed.
var (
	QueryPagesOut = layout("query_pages_out", 0x80)

	QueryPagesFunctionID = QueryPagesOut.field("function_id", 0x50, 16)
	QueryPagesCount      = QueryPagesOut.field("num_pages", 0x60, 32)
)

// MANAGE_PAGES. Its lists have 8-byte page addresses.
var (
	ManagePagesIn = layout("manage_pages_in", 0x80)

	ManagePagesFunctionID = ManagePagesIn.field("function_id", 0x50, 16)
	ManagePagesCount      = ManagePagesIn.field("input_num_entries", 0x60, 32)
	ManagePagesList       = ManagePagesIn.part("pas", 0x80, 0x0)
)

// The pages that MANAGE_PAGES returns.
var (
	ManagePagesOut = layout("manage_pages_out", 0x80)

	ReturnedCount = ManagePagesOut.field("output_num_entries", 0x40, 32)
	ReturnedList  = ManagePagesOut.part("pas", 0x80, 0x0)
)

// INIT_HCA.
var (
	InitHCAIn = layout("init_hca_in", 0x100)

	InitHCAOwner = InitHCAIn.part("sw_owner_id", 0x80, 0x80)
)

// TEARDOWN_HCA.
var (
	TeardownIn = layout("teardown_hca_in", 0x80)

	TeardownProfile = TeardownIn.field("profile", 0x50, 16)
)

const (
	// InterfaceRev is the InitInterfaceRev that these layouts describe.
	InterfaceRev = 5
	// EntryTypePCI is the only EntryType.
	EntryTypePCI = 7
	// MailboxAlign is the alignment of a Mailbox.
	MailboxAlign = 1024
	// FirmwarePageSize is the bytes in a page of MANAGE_PAGES.
	FirmwarePageSize = 4096
)

// Values of InitNICInterface.
const (
	NICFull     = 0
	NICDisabled = 1
)

// The op_mod of QUERY_PAGES.
const (
	PagesBoot    = 1
	PagesInit    = 2
	PagesRegular = 3
)

// The op_mod of MANAGE_PAGES.
const (
	PagesCannotGive = 0
	PagesGive       = 1
	PagesTake       = 2
)
