package hns

import (
	"errors"

	"github.com/gopmd/gopmd/barrier"
	hw "github.com/gopmd/gopmd/internal/abi/hns"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/rdma"
)

type completionQueue struct {
	entries  [][hw.CQESize]byte
	stride   uint32 // 2 where completions are twice that size, else 1
	depth    uint32
	consumed uint32
	record   record
	made     hw.CQ

	device *device
	handle uverbs.Handle
	memory rings
}

func (d *device) NewCQ(config rdma.CQConfig) (rdma.CQBackend, error) {
	depth := max(config.Depth, hw.MinDepth)
	size := depth * int(d.context.CQESize)
	memory, err := newRings(size)
	if err != nil {
		return nil, err
	}
	cq := &completionQueue{
		entries: shm.View[[hw.CQESize]byte](memory, 0, size/hw.CQESize), stride: d.context.CQESize / hw.CQESize,
		depth: uint32(depth), record: memory.record(0), device: d, memory: memory,
	}
	private := uverbs.Private{
		In:  uverbs.Encode(hw.CreateCQ{Buffer: uverbs.Address(memory), Record: cq.record.address(), CQESize: d.context.CQESize}),
		Out: uverbs.Blank[hw.CQ](),
	}
	made, err := d.CreateCQ(depth, 0, private)
	if err != nil {
		return nil, errors.Join(err, memory.free())
	}
	cq.handle, cq.made = made.Handle, uverbs.Decode[hw.CQ](private.Out)
	return cq, nil
}

func (cq *completionQueue) Close() error {
	if err := cq.device.DestroyCQ(cq.handle); err != nil {
		return err
	}
	return cq.memory.free()
}

func (cq *completionQueue) Poll(completions []rdma.Completion) int {
	entries, stride, depth, first := cq.entries, cq.stride, cq.depth, cq.consumed
	// Finding them all first lets one barrier serve the burst.
	n := 0
	for index := first; n < len(completions); n, index = n+1, index+1 {
		if owner := hw.CQEOwner.Of(uint64(entries[index&(depth-1)*stride][0])); (owner == 0) == (index&depth == 0) {
			break
		}
	}
	if n == 0 {
		return 0
	}
	barrier.FromDevice()
	for i := range completions[:n] {
		entry, c := &entries[(first+uint32(i))&(depth-1)*stride], &completions[i]
		head := le.Uint64(entry[:])
		*c = rdma.Completion{ID: hw.CQEIndex.Of(head), QPN: uint32(hw.CQEQPN.Of(le.Uint64(entry[8:])))}
		if head&(hw.CQEStatus.Bits(0xff)|hw.CQEReceive.Bits(1)) != 0 {
			decodeRest(entry, c)
		}
	}
	cq.consumed += uint32(n)
	if cq.made.Flags&hw.CQRecordDoorbell != 0 {
		cq.record.store(cq.consumed & hw.CQRecordMask)
	} else {
		cq.device.doorbells.Write64(hw.DoorbellAt,
			hw.DBQueue.Bits(cq.made.Number)|hw.DBCommand.Bits(hw.DBCompletion)|hw.DBConsumer.Bits(uint64(cq.consumed))|hw.DBSequence.Bits(1))
	}
	return n
}

// decodeRest reads what a receive or a failure adds.
func decodeRest(entry *[hw.CQESize]byte, c *rdma.Completion) {
	head := le.Uint64(entry[:])
	c.Status = statusOf(hw.CQEStatus.Of(head))
	if hw.CQEReceive.Of(head) == 0 {
		return
	}
	c.Len, c.SrcQPN = uint32(hw.CQELength.Of(le.Uint64(entry[16:]))), uint32(hw.CQERemoteQPN.Of(le.Uint64(entry[24:])))
	switch hw.CQEOpcode.Of(head) {
	case hw.RecvWriteImm:
		c.Op, c.Imm = rdma.OpReceiveWriteImm, uint32(hw.CQEImmediate.Of(head))
	case hw.RecvSendImm:
		c.Op, c.Imm = rdma.OpReceiveImm, uint32(hw.CQEImmediate.Of(head))
	default:
		c.Op = rdma.OpReceive
	}
	if hw.CQEDataInRing.Of(head) != 0 && c.Status == rdma.OK {
		c.Status = rdma.DeviceError // it was not asked for, and the buffer lacks the data
	}
}

func statusOf(status uint64) rdma.Status {
	switch status {
	case hw.StatusOK:
		return rdma.OK
	case hw.StatusFlushed:
		return rdma.Flushed
	case hw.StatusLocalLength:
		return rdma.LocalLength
	case hw.StatusLocalProtection, hw.StatusLocalAccess:
		return rdma.LocalProtection
	case hw.StatusRemoteInvalid:
		return rdma.RemoteInvalid
	case hw.StatusRemoteAccess:
		return rdma.RemoteAccess
	case hw.StatusRemoteOperation:
		return rdma.RemoteOperation
	case hw.StatusRetryExceeded:
		return rdma.RetryExceeded
	case hw.StatusRNRExceeded:
		return rdma.RNRExceeded
	}
	return rdma.DeviceError
}
