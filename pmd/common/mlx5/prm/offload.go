package prm

// Compressed completions.
var (
	CapCompression    = Cap.flag("cqe_compression", 0x5bf)
	CapCompressionMax = Cap.field("cqe_compression_max_num", 0x5d0, 16)

	CqcMiniFormat        = Cqc.field("mini_cqe_res_format", 0x12, 2)
	CqcCompressionLayout = Cqc.only(DPDK).field("cqe_comp_layout", 0x1e, 2)
)

// Values of CqcMiniFormat.
const (
	MiniHash           = 0
	MiniChecksum       = 1
	MiniChecksumStride = 3
)

// MiniCQE is what sets one frame's completion apart from the title of its session.
//
// A session of n frames takes n entries of the ring. The first is the title, whose
// ByteCount is n. Arrays of minis are in entries 1, 8, 16 and so on, and the adapter
// does not write the others.
type MiniCQE struct {
	Result    BE32 // the hash, or a checksum and a stride's index
	ByteCount BE32
}

const (
	// MinisPerEntry is the length of an array.
	MinisPerEntry = 8
	// CQECompressed, in OpOwn, marks a title.
	CQECompressed = 3 << 2
)

// Multi-packet receive queues, whose entries each point at a row of strides.
var (
	CapStridingRQ = Cap.flag("striding_rq", 0x201)
	CapFewStrides = Cap.flag("ext_stride_num_range", 0x3a0)

	// WQLogStrides counts from LogStridesBase, and may be negative. WQLogStrideSize
	// counts from MinLogStrideSize.
	WQLogStrides    = WQ.inLinux("log_wqe_num_of_strides").field("single_wqe_log_num_of_strides", 0x134, 4)
	WQLogStrideSize = WQ.inLinux("log_wqe_stride_size").field("single_stride_log_num_of_bytes", 0x13d, 3)
)

const (
	// WQCyclicStriding is such a queue's WQType. An entry is an unused segment and a DataSeg.
	WQCyclicStriding = 3

	// An entry has at least 1<<LogStridesBase strides or, with CapFewStrides, 1<<MinLogStrides.
	LogStridesBase, MinLogStrides      = 9, 3
	MinLogStrideSize, MaxLogStrideSize = 6, 13
	MinLogStridingEntry                = 14 // in bytes

	// The parts of a completion's ByteCount. A filler has no frame, and uses up the entry.
	StrideLengthMask = 0xffff
	StrideCountShift = 16
	StrideCountMask  = 0x3fff << StrideCountShift
	StrideFiller     = 1 << 31
)

// Large receive offload.
var (
	EthCapLRO        = EthCap.flag("lro_cap", 0x2)
	EthCapLROPeriods = EthCap.part("lro_timer_supported_periods", 0x180, 0x80) // four, in rising microseconds

	TircLROTimeout = Tirc.field("lro_timeout_period_usecs", 0x84, 16)
	TircLRO        = Tirc.inLinux("packet_merge_mask").field("lro_enable_mask", 0x94, 4)
	TircLROMaxSize = Tirc.inLinux("lro_max_ip_payload_size").field("lro_max_msg_sz", 0x98, 8)
)

const (
	// LROIPv4 and LROIPv6 are bits of TircLRO.
	LROIPv4, LROIPv6 = 1, 2
	// LROSizeUnit is that of TircLROMaxSize.
	LROSizeUnit = 256
	// CQELROPush is a bit of CQE.LROFlags.
	CQELROPush = 0x40
	// CQEBareACK and CQEDataACK are the transport types in CQE.HeaderTypes that have an acknowledgement.
	CQEBareACK, CQEDataACK = 3 << 4, 4 << 4
)

// Merged returns how many TCP segments a received packet was made from, or 0.
func (c *CQE) Merged() int { return int(c.UserIndex[0]) }

// Tunnels. The adapter's parser knows some, and a request can give the offsets of any.
var (
	EthCapTunnelFixedID  = EthCap.flag("tunnel_lso_const_out_ip_id", 0x1b)
	EthCapGRE            = EthCap.flag("tunnel_stateless_gre", 0x1e)
	EthCapVXLAN          = EthCap.flag("tunnel_stateless_vxlan", 0x1f)
	EthCapOffsets        = EthCap.flag("swp", 0x20)
	EthCapOffsetChecksum = EthCap.flag("swp_csum", 0x21)
	EthCapOffsetTSO      = EthCap.flag("swp_lso", 0x22)

	SqcAllowOffsets = Sqc.flag("allow_swp", 0xd)
)

// HeaderOffsets says where a tunnelled frame's headers are on the wire, in units of two bytes.
type HeaderOffsets struct{ OuterL4, OuterL3, InnerL4, InnerL3 uint8 }

// More bits of EthSeg.Checksums, and the bits of EthSeg.HeaderTypes.
const (
	EthInnerL3Checksum = 1 << 4
	EthInnerL4Checksum = 1 << 5

	EthInnerIPv6 = 1 << 0
	EthInnerUDP  = 1 << 1
	EthOuterIPv6 = 1 << 4
	EthOuterUDP  = 1 << 5
)

const (
	// VXLANPort is the one that the parser knows without being told.
	VXLANPort = 4789

	// Linux tells it of others.
	OpAddVXLANPort    Opcode = 0x827
	OpDeleteVXLANPort Opcode = 0x828
)

// Values of CapRQTSFormat, and then of RqcTSFormat.
const (
	CapOnlyFreeRunning, CapOnlyRealTime = 0, 1

	TSFreeRunning, TSDefault, TSRealTime = 0, 1, 2
)

// Where BAR 0 has the two clocks, high half first. The real-time one's halves are
// seconds and nanoseconds.
const (
	ClockPage     = 0x1000
	FreeRunningAt = 0x00
	RealTimeAt    = 0x40
)
