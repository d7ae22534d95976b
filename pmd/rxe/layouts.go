package rxe

import "github.com/gopmd/gopmd/rdma"

// The structures of rdma_user_rxe.h, in host order and padded by hand.

// mapInfo is mminfo: where to map a ring.
type mapInfo struct {
	Offset uint64
	Size   uint32
	_      uint32
}

// ringHeader is rxe_queue_buf, which the slots follow.
type ringHeader struct {
	logSlotSize, mask uint32
	_                 [30]uint32
	producer          uint32
	_                 [31]uint32
	consumer          uint32
	_                 [31]uint32
}

// sendEntry is rxe_send_wqe, which SGEs or inline data follow.
type sendEntry struct {
	id            uint64
	_             uint32
	opcode, flags uint32
	immediate     [4]byte // big-endian
	// operands is a union; see the offsets below.
	operands [120]byte
	_        [2]uint32
	iova     uint64
	_        [6]uint32
	dma      dmaInfo
}

// recvEntry is rxe_recv_wqe, which SGEs follow.
type recvEntry struct {
	_   [2]uint64
	dma dmaInfo
}

// dmaInfo is rxe_dma_info.
type dmaInfo struct {
	length, left uint32
	_            uint32
	sges         uint32
	_            [2]uint32
}

// completion is ib_uverbs_wc.
type completion struct {
	id                 uint64
	status, opcode     uint32
	_                  uint32
	length             uint32
	immediate          [4]byte
	qpn, srcQPN, flags uint32
	_                  [2]uint32
}

// Sizes of those structures, and offsets within sendEntry.operands.
const (
	ringHeaderSize, sendEntrySize, recvEntrySize, completionSize, sgeSize = 384, 208, 40, 48, 16

	remoteAddrAt, remoteKeyAt                = 0, 8
	atomicFirstAt, atomicSwapAt, atomicKeyAt = 8, 16, 24
	destQPNAt, destQKeyAt, destHandleAt      = 0, 4, 12
)

// From verbs.h.
const (
	sendFence, sendSignaled, sendSolicited, sendInline = 1 << 0, 1 << 1, 1 << 2, 1 << 3

	completedRecvWriteImm = 129
	completedWithImm      = 1 << 1
)

// opcodes is enum ibv_wr_opcode.
var opcodes = [...]uint32{
	rdma.OpWrite: 0, rdma.OpWriteImm: 1, rdma.OpSend: 2, rdma.OpSendImm: 3, rdma.OpRead: 4, rdma.OpCompareSwap: 5, rdma.OpFetchAdd: 6,
}

// statuses is enum ibv_wc_status, but for success.
var statuses = map[uint32]rdma.Status{
	1: rdma.LocalLength, 4: rdma.LocalProtection, 5: rdma.Flushed, 8: rdma.LocalProtection, 9: rdma.RemoteInvalid,
	10: rdma.RemoteAccess, 11: rdma.RemoteOperation, 12: rdma.RetryExceeded, 13: rdma.RNRExceeded,
}
