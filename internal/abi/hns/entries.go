package hns

import "encoding/binary"

// Sizes in bytes, and counts.
const (
	PageSize      = 4096 // the engine's, whatever the CPU's
	MinDepth      = 64   // of any queue
	WQESize       = 64
	SGESize       = 16
	CQESize       = 32 // HIP09's are twice that, with the same start
	RCSGEs        = 2  // in the entry itself; UD has none there
	RCDataOffset  = 32 // of those, or of inline data
	RCInline      = 32 // the most inline data in the entry itself
	UDInline      = 8
	UDMACOffset   = 40
	UDGIDOffset   = 48
	DoorbellAt    = 0x230 // in the page mapped at offset 0
	DirectWQESize = 65536 // of the mapping at QP.DirectOffset
	// LastSGE is the length that ends the list of a HIP08 receive entry.
	LastSGE = 0x80000000
)

// Field is a range of bits in a little-endian entry: its highest bit in the upper
// half and its lowest in the lower. None crosses a 64-bit word.
type Field uint32

func (f Field) mask() uint64 { return ^uint64(0) >> ((63 - (f>>16 - f)) & 63) }

// Bits returns v in its place within the field's 64-bit word.
func (f Field) Bits(v uint64) uint64 { return v & f.mask() << (f & 63) }

// Bits32 is Bits for a field of 32 bits, which needs no mask.
func (f Field) Bits32(v uint32) uint64 { return uint64(v) << (f & 63) }

// Of returns the field's value from its 64-bit word.
func (f Field) Of(word uint64) uint64 { return word >> (f & 63) & f.mask() }

// Get returns the field's value in an entry.
func (f Field) Get(entry []byte) uint64 { return f.Of(binary.LittleEndian.Uint64(entry[f.offset():])) }

// Set changes the field's value in an entry.
func (f Field) Set(entry []byte, v uint64) {
	word := entry[f.offset():]
	binary.LittleEndian.PutUint64(word, binary.LittleEndian.Uint64(word)&^f.Bits(^uint64(0))|f.Bits(v))
}

func (f Field) offset() int { return int(f&0xffff) / 64 * 8 }

// Fields of both kinds of send entry (RCWQE_ and UDWQE_).
const (
	WQEOpcode     Field = 4<<16 + 0
	WQEDirectSLLo Field = 6<<16 + 5
	WQEOwner      Field = 7<<16 + 7 // 1 on the first lap, and flips on each
	WQESignaled   Field = 8<<16 + 8
	WQESolicited  Field = 11<<16 + 11
	WQEInline     Field = 12<<16 + 12
	WQEDirectSLHi Field = 14<<16 + 13
	WQEDirectHead Field = 30<<16 + 15 // the producer index after this entry
	WQEDirect     Field = 31<<16 + 31
	WQELength     Field = 63<<16 + 32
	WQEImmediate  Field = 95<<16 + 64
	WQESGECount   Field = 127<<16 + 120
	WQEFirstSGE   Field = 151<<16 + 128 // in the extended ring
	WQEInlineExt  Field = 159<<16 + 159 // the inline data is in the extended ring
)

// Fields of an RC entry.
const (
	RCFence       Field = 10<<16 + 10 // RCWQE_SO; RCWQE_FENCE is not the verbs fence
	RCKey         Field = 191<<16 + 160
	RCAddress     Field = 255<<16 + 192
	RCAtomicValue Field = 447<<16 + 384 // to add or to swap in
	RCCompare     Field = 511<<16 + 448
)

// Fields of a UD entry.
const (
	UDPD           Field = 119<<16 + 96
	UDSourcePort   Field = 191<<16 + 176
	UDQKey         Field = 223<<16 + 192
	UDDestQPN      Field = 247<<16 + 224
	UDHopLimit     Field = 279<<16 + 272
	UDTrafficClass Field = 287<<16 + 280 // the DSCP alone, with RoCEv2
	UDFlowLabel    Field = 307<<16 + 288
	UDServiceLevel Field = 311<<16 + 308
	UDLoopback     Field = 319<<16 + 319 // UDWQE_LBI
	UDSourceGID    Field = 375<<16 + 368

	// Short inline data overlays other fields, which leaves 16 bits of WQELength.
	UDInline0 Field = 63<<16 + 48   // bytes 0 and 1
	UDInline2 Field = 127<<16 + 120 // byte 2
	UDInline3 Field = 151<<16 + 128 // bytes 3 to 5
	UDInline6 Field = 175<<16 + 160 // bytes 6 and 7
)

// Fields of a scatter-gather entry.
const (
	SGELength  Field = 31<<16 + 0
	SGEKey     Field = 63<<16 + 32
	SGEAddress Field = 127<<16 + 64
)

// Values of WQEOpcode, and of CQEOpcode for a send queue.
const (
	OpSend        = 0
	OpSendImm     = 2
	OpWrite       = 3
	OpWriteImm    = 4
	OpRead        = 5
	OpCompareSwap = 6
	OpFetchAdd    = 7
)

// Fields of a completion.
const (
	CQEOpcode     Field = 4<<16 + 0
	CQEDataInRing Field = 5<<16 + 5 // CQE_RQ_INLINE
	CQEReceive    Field = 6<<16 + 6
	CQEOwner      Field = 7<<16 + 7 // 1 on the first lap, and flips on each
	CQEStatus     Field = 15<<16 + 8
	CQEIndex      Field = 31<<16 + 16 // of the work request
	CQEImmediate  Field = 63<<16 + 32
	CQEQPN        Field = 119<<16 + 96
	CQELength     Field = 159<<16 + 128
	CQEPortType   Field = 209<<16 + 208 // 1 for IPv4 and 2 for IPv6
	CQERemoteQPN  Field = 247<<16 + 224
	CQEGRH        Field = 254<<16 + 254
)

// Values of CQEOpcode for a receive queue.
const (
	RecvWriteImm = 0
	RecvSend     = 1
	RecvSendImm  = 2
)

// Values of CQEStatus.
const (
	StatusOK              = 0x00
	StatusLocalLength     = 0x01
	StatusLocalOperation  = 0x02
	StatusLocalProtection = 0x04
	StatusFlushed         = 0x05
	StatusBadResponse     = 0x10
	StatusLocalAccess     = 0x11
	StatusRemoteInvalid   = 0x12
	StatusRemoteAccess    = 0x13
	StatusRemoteOperation = 0x14
	StatusRetryExceeded   = 0x15
	StatusRNRExceeded     = 0x16
	StatusGeneral         = 0x23
)

// Fields of a doorbell, which is one 64-bit word.
const (
	DBQueue        Field = 23<<16 + 0
	DBCommand      Field = 27<<16 + 24
	DBProducer     Field = 47<<16 + 32
	DBServiceLevel Field = 50<<16 + 48
	DBConsumer     Field = 55<<16 + 32
	DBSequence     Field = 58<<16 + 57
)

// Values of DBCommand.
const (
	DBSend       = 0
	DBRecv       = 1
	DBCompletion = 3
)

// The bits of an index that a record doorbell, a 32-bit word in memory, holds.
const (
	QPRecordMask = 1<<16 - 1
	CQRecordMask = 1<<24 - 1
)
