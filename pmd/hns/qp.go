package hns

import (
	"errors"
	"math/bits"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	hw "github.com/gopmd/gopmd/internal/abi/hns"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/pmd/internal/kverbs"
	"github.com/gopmd/gopmd/rdma"
)

type (
	wqe = [hw.WQESize]byte
	sge = [hw.SGESize]byte
)

// words is a wqe too. Stores of bytes are the compiler's to merge, and it may
// leave a word in pieces.
type words [hw.WQESize / 8]uint64

func (w *words) put(i int, v uint64) {
	if cpu.IsBigEndian {
		v = bits.ReverseBytes64(v)
	}
	w[i] = v
}

type queuePair struct {
	*kverbs.QP
	device    *device
	memory    rings
	flags     uint64
	datagrams bool

	sends        []wqe
	sendWords    []words // the same memory
	extended     []sge
	sent         uint32 // the send ring's producer index
	nextExtended uint32
	sendRecord   record
	serviceLevel uint64
	sendDoorbell barrier.Register64
	sendRing     uint64    // what is written to it, less the producer index
	direct       registers // for whole entries and send doorbells, if mapped

	recvs      []sge
	recvSGEs   int // in each entry
	recvMask   uint32
	received   uint32 // the receive ring's producer index
	recvRecord record
}

func (pd *domain) NewQP(c rdma.QPConfig, send, recv rdma.CQBackend) (rdma.QPBackend, error) {
	d := pd.device
	wish := hw.Wish{UD: c.Transport == rdma.UD, SendDepth: c.SendDepth, ReceiveDepth: c.ReceiveDepth, SendSGEs: c.SendSGEs, ReceiveSGEs: c.ReceiveSGEs, Inline: c.Inline}
	if wish.UD && d.context.Config&hw.ConfigExtSGE == 0 {
		// An older kernel sizes the extended ring by SGEs alone.
		wish.SendSGEs = max(wish.SendSGEs, sgesFor(c.Inline))
	}
	shape := hw.ShapeOf(wish, d.Attr.HWVersion, d.context)
	memory, err := newRings(shape.Size)
	if err != nil {
		return nil, err
	}
	qp := &queuePair{
		device: d, memory: memory, datagrams: wish.UD,
		sendRecord: memory.record(0), recvRecord: memory.record(1),
		sends:     shm.View[wqe](memory, 0, shape.SendDepth),
		sendWords: shm.View[words](memory, 0, shape.SendDepth),
		extended:  shm.View[sge](memory, uint64(shape.ExtOffset), shape.ExtSGEs),
		recvs:     shm.View[sge](memory, uint64(shape.RecvOffset), shape.ReceiveDepth*shape.ReceiveSGEs),
		recvSGEs:  shape.ReceiveSGEs, recvMask: uint32(shape.ReceiveDepth - 1),
	}
	private := uverbs.Private{Out: uverbs.Blank[hw.QP](), In: uverbs.Encode(hw.CreateQP{
		Buffer: uverbs.Address(memory), SendRecord: qp.sendRecord.address(), RecvRecord: qp.recvRecord.address(),
		LogSendDepth: log2(shape.SendDepth), LogSendEntry: log2(hw.WQESize),
	})}
	caps := uverbs.QPCaps{
		SendWR: uint32(shape.SendDepth), RecvWR: uint32(shape.ReceiveDepth), SendSGE: uint32(wish.SendSGEs), RecvSGE: uint32(shape.ReceiveSGEs), Inline: uint32(c.Inline),
	}
	if qp.QP, err = pd.CreateQP(c, send.(*completionQueue).handle, recv.(*completionQueue).handle, caps, private); err != nil {
		return nil, errors.Join(err, memory.free())
	}
	qp.setServiceLevel(uint64(c.Route.ServiceLevel))
	qp.sendDoorbell = d.doorbells.Register64(hw.DoorbellAt)
	made := uverbs.Decode[hw.QP](private.Out)
	if qp.flags = made.Flags; qp.flags&hw.QPDirectWQE != 0 {
		if qp.direct, err = d.mapRegisters(made.DirectOffset, hw.DirectWQESize, unix.PROT_WRITE); err != nil {
			return nil, errors.Join(err, qp.Close())
		}
		qp.sendDoorbell = qp.direct.Register64(0)
	}
	return qp, nil
}

func log2(power int) uint8 { return uint8(bits.TrailingZeros(uint(power))) }

func sgesFor(bytes int) int { return (bytes + hw.SGESize - 1) / hw.SGESize }

func (qp *queuePair) Start(local, peer rdma.Endpoint) error {
	answer := uverbs.Blank[hw.ModifiedQP]()
	err := qp.Ready(local, peer, answer)
	if m := uverbs.Decode[hw.ModifiedQP](answer); m.TCMode == hw.TCModeDSCP {
		qp.setServiceLevel(uint64(m.Priority))
	}
	return err
}

func (qp *queuePair) setServiceLevel(level uint64) {
	qp.serviceLevel, qp.sendRing = level, qp.doorbell(hw.DBSend, 0)|hw.DBServiceLevel.Bits(level)
}

func (qp *queuePair) Close() (err error) {
	if err := qp.QP.Close(); err != nil {
		return err
	}
	if qp.direct.mapped != nil {
		err = qp.device.Munmap(qp.direct.mapped)
	}
	return errors.Join(err, qp.memory.free())
}

func sgeWord(s *rdma.SGE) uint64 { return hw.SGELength.Bits32(s.Len) | hw.SGEKey.Bits32(s.Key) }

func putSGE(to *sge, s rdma.SGE) {
	le.PutUint64(to[:], sgeWord(&s))
	le.PutUint64(to[8:], s.Addr)
}

func (qp *queuePair) PostReceive(requests []rdma.Receive) {
	terminated := qp.device.Attr.HWVersion == hw.HIP08
	for i := range requests {
		rest := qp.recvs[int(qp.received&qp.recvMask)*qp.recvSGEs:][:qp.recvSGEs]
		qp.received++
		for _, s := range requests[i].SGEs {
			if s.Len != 0 { // an empty one would end the list
				putSGE(&rest[0], s)
				rest = rest[1:]
			}
		}
		if terminated {
			putSGE(&rest[0], rdma.SGE{Len: hw.LastSGE})
		} else if len(rest) > 0 {
			clear(rest)
		}
	}
	if qp.flags&hw.QPRecvRecord != 0 {
		barrier.ToDevice()
		qp.recvRecord.store(qp.received & hw.QPRecordMask)
	} else {
		qp.device.doorbells.Write64(hw.DoorbellAt, qp.doorbell(hw.DBRecv, qp.received))
	}
}

func (qp *queuePair) doorbell(command uint64, producer uint32) uint64 {
	return hw.DBQueue.Bits(uint64(qp.Made.Number)) | hw.DBCommand.Bits(command) | hw.DBProducer.Bits(uint64(producer))
}
