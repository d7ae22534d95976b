package rxe

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/pmd/internal/kverbs"
	"github.com/gopmd/gopmd/rdma"
)

// ring is a queue that the kernel allocated. One of its slots always stays empty.
type ring struct {
	device *kverbs.Device
	mapped []byte
	header *ringHeader
	index  uint32 // ours, whether as producer or consumer; not masked
}

// attach maps the ring, and checks that it has depth slots of a size.
func (r *ring) attach(d *kverbs.Device, info mapInfo, depth, slotSize int) (err error) {
	r.device = d
	if r.mapped, err = d.Mmap(info.Offset, int(info.Size), unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return err
	}
	r.header = &shm.View[ringHeader](r.mapped, 0, 1)[0]
	if slots, size := int(r.header.mask)+1, 1<<r.header.logSlotSize; slots <= depth || size < slotSize || ringHeaderSize+slots*size > len(r.mapped) {
		return fmt.Errorf("the kernel made a ring of %d slots of %d bytes, for %d of %d", slots, size, depth, slotSize)
	}
	return nil
}

// next returns the slot at our index, and advances that.
func (r *ring) next() []byte {
	at := int(r.index&r.header.mask) << r.header.logSlotSize
	r.index++
	return r.mapped[ringHeaderSize+at:][:1<<r.header.logSlotSize]
}

// publish stores our index, for the kernel's load-acquire.
func (r *ring) publish(to *uint32) { barrier.StoreRelease32(to, r.index&r.header.mask) }

func (r *ring) unmap() error {
	if r.mapped == nil {
		return nil
	}
	return r.device.Munmap(r.mapped)
}

type completionQueue struct {
	ring
	handle uverbs.Handle
}

func (d device) NewCQ(config rdma.CQConfig) (rdma.CQBackend, error) {
	answer := uverbs.Blank[mapInfo]()
	made, err := d.CreateCQ(config.Depth, 0, uverbs.Private{Out: answer})
	if err != nil {
		return nil, err
	}
	cq := &completionQueue{handle: made.Handle}
	if err := cq.attach(d.Device, uverbs.Decode[mapInfo](answer), config.Depth, completionSize); err != nil {
		return nil, errors.Join(err, cq.Close())
	}
	return cq, nil
}

func (cq *completionQueue) Close() error {
	if err := cq.device.DestroyCQ(cq.handle); err != nil {
		return err
	}
	return cq.unmap()
}

// sendMark is set in the id of each send, as a failure's opcode may say nothing.
const sendMark = 1 << 32

func (cq *completionQueue) Poll(completions []rdma.Completion) int {
	n := min(len(completions), int((barrier.LoadAcquire32(&cq.header.producer)-cq.index)&cq.header.mask))
	if n == 0 {
		return 0
	}
	for i := range n {
		e, c := &shm.View[completion](cq.next(), 0, 1)[0], &completions[i]
		*c = rdma.Completion{ID: e.id, QPN: e.qpn}
		if e.status != 0 {
			c.Status = cmp.Or(statuses[e.status], rdma.DeviceError)
		}
		if e.id&sendMark != 0 {
			continue
		}
		c.Op, c.Len, c.SrcQPN = rdma.OpReceive, e.length, e.srcQPN
		if e.flags&completedWithImm != 0 {
			c.Op, c.Imm = rdma.OpReceiveImm, binary.BigEndian.Uint32(e.immediate[:])
		}
		if e.opcode == completedRecvWriteImm {
			c.Op = rdma.OpReceiveWriteImm
		}
	}
	cq.publish(&cq.header.consumer)
	return n
}

type queuePair struct {
	*kverbs.QP
	sends, recvs ring
	doorbell     *uverbs.Call
}

func (pd domain) NewQP(c rdma.QPConfig, send, recv rdma.CQBackend) (rdma.QPBackend, error) {
	c.Timeout = max(c.Timeout, minTimeout)
	answer := uverbs.Blank[[2]mapInfo]() // rxe_create_qp_resp
	caps := uverbs.QPCaps{
		SendWR: uint32(c.SendDepth), RecvWR: uint32(c.ReceiveDepth), SendSGE: uint32(c.SendSGEs), RecvSGE: uint32(c.ReceiveSGEs), Inline: uint32(c.Inline),
	}
	kernel, err := pd.CreateQP(c, send.(*completionQueue).handle, recv.(*completionQueue).handle, caps, uverbs.Private{Out: answer})
	if err != nil {
		return nil, err
	}
	qp, rings := &queuePair{QP: kernel, doorbell: pd.Device.Doorbell(kernel.Made.Handle)}, uverbs.Decode[[2]mapInfo](answer)
	if err := errors.Join(
		qp.recvs.attach(pd.Device, rings[0], c.ReceiveDepth, recvEntrySize+c.ReceiveSGEs*sgeSize),
		qp.sends.attach(pd.Device, rings[1], c.SendDepth, sendEntrySize+max(c.SendSGEs*sgeSize, c.Inline)),
	); err != nil {
		return nil, errors.Join(err, qp.Close())
	}
	return qp, nil
}

func (qp *queuePair) Start(local, peer rdma.Endpoint) error { return qp.Ready(local, peer, nil) }

func (qp *queuePair) Close() error {
	if err := qp.QP.Close(); err != nil {
		return err
	}
	return errors.Join(qp.sends.unmap(), qp.recvs.unmap())
}

// putSGEs copies the SGEs that are not empty, which have the kernel's layout.
func putSGEs(room []byte, list []rdma.SGE) (dma dmaInfo) {
	to := shm.View[rdma.SGE](room, 0, len(list))
	for _, s := range list {
		if s.Len != 0 {
			to[dma.sges] = s
			dma.sges, dma.length = dma.sges+1, dma.length+s.Len
		}
	}
	dma.left = dma.length
	return dma
}

func (qp *queuePair) PostReceive(requests []rdma.Receive) {
	for i := range requests {
		slot := qp.recvs.next()
		shm.View[recvEntry](slot, 0, 1)[0] = recvEntry{dma: putSGEs(slot[recvEntrySize:], requests[i].SGEs)}
	}
	qp.recvs.publish(&qp.recvs.header.producer)
}

func (qp *queuePair) PostSend(requests []rdma.Send) error {
	for i := range requests {
		r, id := &requests[i], sendMark|uint64(qp.sends.index)
		slot := qp.sends.next()
		e := &shm.View[sendEntry](slot, 0, 1)[0]
		*e = sendEntry{id: id, opcode: opcodes[r.Op], flags: flagsOf(r.Flags), iova: r.Remote.Addr, dma: putSGEs(slot[sendEntrySize:], r.SGEs)}
		if size := uint32(copy(slot[sendEntrySize:], r.Inline)); size > 0 {
			e.flags, e.dma = e.flags|sendInline, dmaInfo{length: size, left: size}
		}
		binary.BigEndian.PutUint32(e.immediate[:], r.Imm)
		qp.putOperands(e.operands[:], r)
	}
	qp.sends.publish(&qp.sends.header.producer)
	return qp.Device.Error("ring the doorbell", qp.doorbell.Do())
}

func flagsOf(f rdma.Flags) (flags uint32) {
	if f&rdma.Unsignaled == 0 {
		flags |= sendSignaled
	}
	if f&rdma.Fence != 0 {
		flags |= sendFence
	}
	if f&rdma.Solicited != 0 {
		flags |= sendSolicited
	}
	return flags
}

func (qp *queuePair) putOperands(to []byte, r *rdma.Send) {
	host := binary.NativeEndian
	if qp.Config.Transport == rdma.UD {
		host.PutUint32(to[destQPNAt:], r.Dest.QPN)
		host.PutUint32(to[destQKeyAt:], r.Dest.QKey)
		host.PutUint32(to[destHandleAt:], r.Dest.AH.Backend().(*addressHandle).number)
		return
	}
	host.PutUint64(to[remoteAddrAt:], r.Remote.Addr)
	switch r.Op {
	case rdma.OpFetchAdd:
		host.PutUint64(to[atomicFirstAt:], r.Atomic.Add)
		host.PutUint32(to[atomicKeyAt:], r.Remote.Key)
	case rdma.OpCompareSwap:
		host.PutUint64(to[atomicFirstAt:], r.Atomic.Compare)
		host.PutUint64(to[atomicSwapAt:], r.Atomic.Swap)
		host.PutUint32(to[atomicKeyAt:], r.Remote.Key)
	default:
		host.PutUint32(to[remoteKeyAt:], r.Remote.Key)
	}
}
