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
	stride   uint // 2 where completions are twice that size, else 1
	next     uint // consumed times stride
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
		entries: shm.View[[hw.CQESize]byte](memory, 0, size/hw.CQESize), stride: uint(d.context.CQESize / hw.CQESize),
		record: memory.record(0), device: d, memory: memory,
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
	if len(completions) == 0 || !cq.written(cq.next) {
		return 0
	}
	// Finding them all first lets one barrier serve the burst.
	first, n := cq.entry(cq.next), 1
	for cq.next += cq.stride; n < len(completions) && cq.written(cq.next); cq.next += cq.stride {
		n++
	}
	cq.consumed += uint32(n)
	barrier.FromDevice()
	heads := decodeSend(first, &completions[0])
	for i := 1; i < n; i++ {
		heads |= decodeSend(cq.entry(cq.next-uint(n-i)*cq.stride), &completions[i])
	}
	if heads&(hw.CQEStatus.Bits(0xff)|hw.CQEReceive.Bits(1)) != 0 {
		cq.revisit(completions[:n])
	}
	if cq.made.Flags&hw.CQRecordDoorbell != 0 {
		cq.record.store(cq.consumed & hw.CQRecordMask)
	} else {
		cq.device.doorbells.Write64(hw.DoorbellAt,
			hw.DBQueue.Bits(cq.made.Number)|hw.DBCommand.Bits(hw.DBCompletion)|hw.DBConsumer.Bits(uint64(cq.consumed))|hw.DBSequence.Bits(1))
	}
	return n
}

func (cq *completionQueue) entry(at uint) *[hw.CQESize]byte {
	return &cq.entries[at&uint(len(cq.entries)-1)]
}

// written reports whether an entry has the owner bit of its lap.
func (cq *completionQueue) written(at uint) bool {
	const owner = 1 << (hw.CQEOwner & 63)
	return (cq.entry(at)[0]&owner == 0) != (at&uint(len(cq.entries)) == 0)
}

// decodeSend reads all that a successful send has, and returns the entry's first word.
// It sets fields, as a whole struct is zeroed by vector stores that are slow to read back.
func decodeSend(entry *[hw.CQESize]byte, c *rdma.Completion) (head uint64) {
	head = le.Uint64(entry[:])
	c.ID, c.QPN = hw.CQEIndex.Of(head), uint32(hw.CQEQPN.Of(le.Uint64(entry[8:])))
	c.Imm, c.SrcQPN, c.Op, c.Status = 0, 0, rdma.OpSend, rdma.OK
	return head
}

// revisit decodes the rest of the latest entries. It keeps calls out of Poll's loop.
func (cq *completionQueue) revisit(completions []rdma.Completion) {
	for i := range completions {
		decodeRest(cq.entry(cq.next-uint(len(completions)-i)*cq.stride), &completions[i])
	}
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
