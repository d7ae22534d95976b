package prm

// A send ring is made of blocks, and a work request of segments.
const (
	BlockSize   = 64
	SegmentSize = 16
	MaxSegments = 63 // in one request
)

// WQEOpcode says what a work request does.
type WQEOpcode uint8

// The work requests.
const (
	WQENop               WQEOpcode = 0x00
	WQESendInvalidate    WQEOpcode = 0x01
	WQERDMAWrite         WQEOpcode = 0x08
	WQERDMAWriteImm      WQEOpcode = 0x09
	WQESend              WQEOpcode = 0x0a
	WQESendImm           WQEOpcode = 0x0b
	WQETSO               WQEOpcode = 0x0e
	WQERDMARead          WQEOpcode = 0x10
	WQECompareSwap       WQEOpcode = 0x11
	WQEFetchAdd          WQEOpcode = 0x12
	WQEMaskedCompareSwap WQEOpcode = 0x14
	WQEMaskedFetchAdd    WQEOpcode = 0x15
	WQEUMR               WQEOpcode = 0x25
	WQEEnhancedMPSW      WQEOpcode = 0x29 // only in Linux's device.h
	WQEMMO               WQEOpcode = 0x2f
)

// CtrlSeg starts every work request.
type CtrlSeg struct {
	OpmodIndexOpcode BE32  `c:"opmod_idx_opcode"` // 8, 16 and 8 bits
	QPNSegments      BE32  `c:"qpn_ds"`           // 24 and 8 bits
	Signature        uint8 `c:"signature"`
	_                [2]byte
	Flags            uint8 `c:"fm_ce_se"`
	Immediate        BE32  `c:"imm"` // or the key that a UMR changes
}

// Bits of CtrlSeg.Flags.
const (
	CtrlSolicited      = 1 << 1
	CtrlFirstErrorOnly = 1 << 2
	CtrlCompletion     = 2 << 2
	CtrlSmallFence     = 1 << 5
	CtrlFence          = 4 << 5
)

// Set fills in the whole segment. index is the ring's count of blocks so far.
func (c *CtrlSeg) Set(op WQEOpcode, opmod uint8, index uint16, qpn uint32, segments int, flags uint8, immediate uint32) {
	*c = CtrlSeg{Flags: flags}
	c.OpmodIndexOpcode.Set(uint32(opmod)<<24 | uint32(index)<<8 | uint32(op))
	c.QPNSegments.Set(qpn<<8 | uint32(segments))
	c.Immediate.Set(immediate)
}

// Opcode returns what the request does.
func (c *CtrlSeg) Opcode() WQEOpcode { return WQEOpcode(c.OpmodIndexOpcode[3]) }

// Opmod returns the opcode's modifier.
func (c *CtrlSeg) Opmod() uint8 { return c.OpmodIndexOpcode[0] }

// Index returns the count of blocks before the request.
func (c *CtrlSeg) Index() uint16 { return uint16(c.OpmodIndexOpcode.Get() >> 8) }

// QPN returns the number of the queue.
func (c *CtrlSeg) QPN() uint32 { return c.QPNSegments.Get() >> 8 }

// Segments returns the length of the request, this segment included.
func (c *CtrlSeg) Segments() int { return int(c.QPNSegments[3] & MaxSegments) }

// EthSeg follows the control segment on an Ethernet queue. Inline bytes beyond
// the first two continue in the next segments.
type EthSeg struct {
	Offsets     HeaderOffsets `c:"rsvd0"`
	Checksums   uint8         `c:"cs_flags"`
	HeaderTypes uint8         `c:"rsvd1"` // goes with Offsets
	MSS         BE16          `c:"mss"`
	_           [4]byte
	InlineSize  BE16    `c:"inline_hdr_sz"`
	InlineStart [2]byte `c:"inline_hdr_start"`
}

// Bits of EthSeg.Checksums, and of InlineSize.
const (
	EthL3Checksum = 1 << 6
	EthL4Checksum = 1 << 7
	EthInsertVLAN = 1 << 15 // InlineStart is then the tag's control word
)

// DataSeg points at memory. An entry of a KLM or KSM list has the same form.
type DataSeg struct {
	ByteCount BE32 `c:"byte_count"`
	Key       BE32 `c:"lkey"`
	Addr      BE64 `c:"addr"`
}

const (
	// InlineData in a byte count says that the bytes follow it, padded to a segment.
	InlineData = 1 << 31
	// InvalidKey ends a receive scatter list early.
	InvalidKey = 0x100
)

// Set fills in the whole segment.
func (d *DataSeg) Set(byteCount, key uint32, addr uint64) {
	d.ByteCount.Set(byteCount)
	d.Key.Set(key)
	d.Addr.Set(addr)
}

// RemoteSeg names the responder's memory.
type RemoteSeg struct {
	Addr BE64 `c:"raddr"`
	Key  BE32 `c:"rkey"`
	_    [4]byte
}

// AtomicSeg has the operands of a plain atomic operation.
type AtomicSeg struct {
	SwapOrAdd BE64 `c:"swap_add"`
	Compare   BE64 `c:"compare"`
}

// UMRSeg follows the control segment of a UMR. After it come an Mkc and the list.
type UMRSeg struct {
	Flags        uint8 `c:"flags"`
	_            [3]byte
	KLMOctowords BE16 `c:"klm_octowords"`
	BSFOctowords BE16 `c:"bsf_octowords"` // or, with UMRTranslationOffset, that
	Mask         BE64 `c:"mkey_mask"`
	_            [32]byte
}

// Bits of UMRSeg.Flags.
const (
	UMRCheckQPN          = 1 << 3
	UMRTranslationOffset = 1 << 4
	UMRCheckFree         = 1 << 5
	UMRInline            = 1 << 7
)

// Bits of UMRSeg.Mask, which select what is taken from the Mkc.
const (
	UMRMaskLen         = 1 << 0
	UMRMaskStartAddr   = 1 << 6
	UMRMaskBSFEnable   = 1 << 12
	UMRMaskKey         = 1 << 13
	UMRMaskQPN         = 1 << 14
	UMRMaskLocalWrite  = 1 << 18
	UMRMaskRemoteRead  = 1 << 19
	UMRMaskRemoteWrite = 1 << 20
	UMRMaskAtomic      = 1 << 21
	UMRMaskFree        = 1 << 29
)

var (
	_ = segment[CtrlSeg]("mlx5_wqe_ctrl_seg")
	_ = segment[EthSeg]("mlx5_wqe_eth_seg")
	_ = segment[DataSeg]("mlx5_wqe_data_seg")
	_ = segment[RemoteSeg]("mlx5_wqe_raddr_seg")
	_ = segment[AtomicSeg]("mlx5_wqe_atomic_seg")
	_ = segment[UMRSeg]("mlx5_wqe_umr_ctrl_seg")
)

// Byte offsets of the registers in a UAR page.
const (
	UARSize         = 4096
	UARArmCQ        = 0x20
	UARArmEQ        = 0x40
	UARUpdateEQ     = 0x48
	UARSendDoorbell = 0x800
)

// Byte offsets of the counters in a doorbell record.
const (
	RecordReceive    = 0
	RecordSend       = 4
	RecordCQConsumer = 0
	RecordCQArm      = 4
)
