package hnssim

import "encoding/binary"

// The model keeps its own reading of rdma-core's hns-abi.h and
// hns_roce_u_hw_v2.h, so that a slip in the provider's is not repeated here.

const (
	vendorHuawei = 0x19e5
	deviceID     = 0xa228
	hip08Version = 0x100
	hip09Version = 0x130

	hardwarePage   = 4096
	doorbellOffset = 0x230
	directPageSize = 64 << 10
	wqeShift       = 6
	sgeSize        = 16
	sgesInWQE      = 2
	sgeTerminator  = 0x80000000
	minDepth       = 64
	reservedQPs    = 12

	mtu4096 = 5
	// transportOverhead is the most that headers add to a packet's payload.
	transportOverhead = 88
)

// The model's own limits.
const (
	maxDepth   = 1 << 15
	maxCQE     = 1 << 22
	maxSGE     = 32
	maxInline  = 1024
	maxObjects = 1 << 16
	maxFetches = 128
)

const (
	configExtendedSGE = 1 << 0

	cqRecordDoorbell      = 1 << 0
	receiveRecordDoorbell = 1 << 0
	sendRecordDoorbell    = 1 << 1
	ownerDoorbell         = 1 << 2
	directWQE             = 1 << 5
)

type (
	contextResponse struct {
		QPTableSize, CQESize, SRQTableSize uint32
		_                                  uint32
		Config, MaxInline                  uint32
		_                                  [8]byte
	}
	cqRequest struct {
		Buffer, Doorbell uint64
		CQESize          uint32
	}
	qpRequest struct {
		Buffer, ReceiveDoorbell uint64
		LogDepth, LogStride     uint8
		_                       [6]byte
		SendDoorbell            uint64
	}
)

// bits is a little-endian field, by its highest and lowest bit. None crosses 32 bits.
type bits struct{ high, low int }

func (b bits) of(entry []byte) uint32 {
	return binary.LittleEndian.Uint32(entry[b.low/32*4:]) >> (b.low % 32) & (1<<(b.high-b.low+1) - 1)
}

func (b bits) isSet(entry []byte) bool { return b.of(entry) != 0 }

// fill sets a field that is zero.
func (b bits) fill(entry []byte, value uint32) {
	word := entry[b.low/32*4:]
	binary.LittleEndian.PutUint32(word, binary.LittleEndian.Uint32(word)|value&(1<<(b.high-b.low+1)-1)<<(b.low%32))
}

// Of work requests and completions alike.
var opcodeBits, ownerBit = bits{4, 0}, bits{7, 7}

var wqe = struct {
	signaled, ordered, solicited, inline, length, immediate, sges, firstSGE, inlineOutside bits
	rkey                                                                                   bits
	qkey, destination, loopback                                                            bits
}{
	signaled: bits{8, 8}, ordered: bits{10, 10}, solicited: bits{11, 11}, inline: bits{12, 12},
	length: bits{63, 32}, immediate: bits{95, 64}, sges: bits{127, 120}, firstSGE: bits{151, 128}, inlineOutside: bits{159, 159},
	rkey: bits{191, 160},
	qkey: bits{223, 192}, destination: bits{247, 224}, loopback: bits{319, 319},
}

// Byte offsets in a work request.
const (
	remoteAddrAt = 24
	dataAt       = 32
	valueAt      = 48
	compareAt    = 56
	macAt        = 40
	gidAt        = 48
)

// datagramInline lists the bytes of a datagram's request that hold inline data.
var datagramInline = [8]int{6, 7, 15, 16, 17, 18, 20, 21}

var cqe = struct{ receive, status, index, immediate, qp, length, remoteQP, hasRoute bits }{
	receive: bits{6, 6}, status: bits{15, 8}, index: bits{31, 16}, immediate: bits{63, 32},
	qp: bits{119, 96}, length: bits{159, 128}, remoteQP: bits{247, 224}, hasRoute: bits{254, 254},
}

const sourceMACAt = 20
