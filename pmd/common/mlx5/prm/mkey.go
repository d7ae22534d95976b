package prm

// A memory key's context.
var (
	Mkc = layout("mkc", 0x200)

	MkcFree                    = Mkc.flag("free", 0x1)
	MkcAccessModeHigh          = Mkc.field("access_mode_4_2", 0x3, 3)
	MkcRelaxedOrderingWrite    = Mkc.flag("relaxed_ordering_write", 0xd)
	MkcUMREnable               = Mkc.flag("umr_en", 0x10)
	MkcAtomic                  = Mkc.flag("a", 0x11)
	MkcRemoteWrite             = Mkc.flag("rw", 0x12)
	MkcRemoteRead              = Mkc.flag("rr", 0x13)
	MkcLocalWrite              = Mkc.flag("lw", 0x14)
	MkcLocalRead               = Mkc.flag("lr", 0x15)
	MkcAccessMode              = Mkc.field("access_mode_1_0", 0x16, 2)
	MkcQPN                     = Mkc.field("qpn", 0x20, 24)
	MkcVariant                 = Mkc.field("mkey_7_0", 0x38, 8)
	MkcLength64                = Mkc.flag("length64", 0x60)
	MkcBSFEnable               = Mkc.flag("bsf_en", 0x61)
	MkcPD                      = Mkc.field("pd", 0x68, 24)
	MkcStartAddr               = Mkc.field64("start_addr", 0x80)
	MkcLen                     = Mkc.field64("len", 0xc0)
	MkcBSFOctwordSize          = Mkc.field("bsf_octword_size", 0x100, 32)
	MkcTranslationsOctwordSize = Mkc.field("translations_octword_size", 0x1a0, 32)
	MkcOrderReadAfterWrite     = Mkc.only(DPDK).field("order_read_after_write", 0x1d6, 2)
	MkcRelaxedOrderingRead     = Mkc.flag("relaxed_ordering_read", 0x1d9)
	MkcLogPageSize             = Mkc.field("log_page_size", 0x1da, 6)
	MkcCryptoEnable            = Mkc.only(DPDK).field("crypto_en", 0x1e3, 2)
)

// CREATE_MKEY. Its list has DataSeg entries, or 8-byte page addresses.
var (
	CreateMkeyIn = layout("create_mkey_in", 0x880)

	CreateMkeyPageAccess = CreateMkeyIn.flag("pg_access", 0x60)
	CreateMkeyUmemValid  = CreateMkeyIn.flag("mkey_umem_valid", 0x61)
	CreateMkeyContext    = CreateMkeyIn.part("memory_key_mkey_entry", 0x80, 0x200)
	CreateMkeyOctwords   = CreateMkeyIn.field("translations_octword_actual_size", 0x300, 32)
	CreateMkeyUmemID     = CreateMkeyIn.only(DPDK).field("mkey_umem_id", 0x320, 32)
	CreateMkeyUmemOffset = CreateMkeyIn.only(DPDK).field64("mkey_umem_offset", 0x340)
	CreateMkeyList       = CreateMkeyIn.part("klm_pas_mtt", 0x880, 0x0)
)

// QUERY_SPECIAL_CONTEXTS.
var (
	SpecialContextsOut = layout("query_special_contexts_out", 0x100)

	SpecialDumpFillMkey = SpecialContextsOut.field("dump_fill_mkey", 0x40, 32)
	SpecialReservedKey  = SpecialContextsOut.field("resd_lkey", 0x60, 32)
	SpecialNullMkey     = SpecialContextsOut.field("null_mkey", 0x80, 32)
)

// Memory that objects name by number. Its list has 8-byte page addresses.
var (
	Umem = layout("umem", 0x100)

	UmemLogPageSize = Umem.field("log_page_size", 0x9b, 5)
	UmemPageOffset  = Umem.field("page_offset", 0xa0, 32)
	UmemNumOfMTT    = Umem.field64("num_of_mtt", 0xc0)
	UmemList        = Umem.part("mtt", 0x100, 0x0)
)

// CREATE_UMEM.
var (
	CreateUmemIn = layout("create_umem_in", 0x180)

	CreateUmemContext = CreateUmemIn.part("umem", 0x80, 0x100)
)

// Values of MkcAccessMode.
const (
	AccessModePA  = 0
	AccessModeMTT = 1
	AccessModeKLM = 2
	AccessModeKSM = 3
)

// Values of MkcOrderReadAfterWrite. 2 is reserved; see docs/mlx5.md.
const (
	ReadAfterWriteStrong  = 0
	ReadAfterWriteRelaxed = 1
)

// Permissions in the low bits of a page address.
const (
	MTTRead  = 1
	MTTWrite = 2
)

// PageShift is the base of most log_page_size fields, though not of an Mkc's.
const PageShift = 12

// NoQPN in MkcQPN lets any queue use a key.
const NoQPN = 0xffffff
