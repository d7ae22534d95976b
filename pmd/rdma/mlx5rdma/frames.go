package mlx5rdma

import (
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	shortFrame = 60
	// frameSlots is the size of both rings, and frameRoom that of a receive buffer.
	frameSlots, frameRoom = 64, 2048
	// frameAt is where a request's inline frame starts.
	frameAt       = 2*prm.SegmentSize - 2
	frameSegments = (frameAt + shortFrame + prm.SegmentSize - 1) / prm.SegmentSize
)

// frameQueues send short Ethernet frames, and receive all those of one type.
type frameQueues struct {
	hca   *mlx5.Device
	parts *mlx5.Closers

	cq      *mlx5.CQ
	ring    mlx5.SendRing
	buffers []byte
	record  *prm.BE32
	taken   uint16
}

// newFrameQueues leaves what it makes in parts, even if it fails.
func newFrameQueues(hca *mlx5.Device, kind packet.EtherType, parts *mlx5.Closers) (*frameQueues, error) {
	q := &frameQueues{hca: hca, parts: parts}
	uar, err := hca.NewUAR()
	if err != nil {
		return nil, err
	}
	parts.Push(uar)
	if q.cq, err = hca.NewCQ(mlx5.CQConfig{Entries: 2 * frameSlots, UAR: uar, Events: true}); err != nil {
		return nil, err
	}
	parts.Push(q.cq)
	domain, err := q.create(prm.In.Command(prm.OpAllocTransportDomain, 0))
	if err != nil {
		return nil, err
	}
	if err := q.makeSender(domain, uar); err != nil {
		return nil, err
	}
	rq, err := q.makeReceiver()
	if err != nil {
		return nil, err
	}
	return q, q.steer(kind, domain, rq)
}

func (q *frameQueues) create(in []byte) (mlx5.Object, error) {
	object, err := q.hca.Create(in, nil)
	if err == nil {
		q.parts.Push(object)
	}
	return object, err
}

func (q *frameQueues) memory(size int) (*mlx5.QueueMemory, error) {
	memory, err := q.hca.NewQueueMemory(size)
	if err == nil {
		q.parts.Push(memory)
	}
	return memory, err
}

// start makes an SQ or an RQ, whose transitions have one layout.
func (q *frameQueues) start(create []byte, modify prm.Opcode) (uint32, error) {
	queue, err := q.create(create)
	if err != nil {
		return 0, err
	}
	in := prm.ModifySQIn.Command(modify, 0)
	prm.InNumber.Set(in, queue.Number())
	prm.SqcState.Set(prm.ModifySQContext.In(in), prm.QueueReady)
	return queue.Number(), queue.Modify(in, prm.Out.New())
}

// timestamps returns a queue's ts_format, given that capability.
func (q *frameQueues) timestamps(capability prm.Field) uint32 {
	return min(capability.Get(q.hca.Caps().Page(prm.CapTypeGeneral)), 1)
}

func (q *frameQueues) makeSender(domain mlx5.Object, uar *mlx5.UAR) error {
	in := prm.CreateTISIn.Command(prm.OpCreateTIS, 0)
	prm.TiscTransportDomain.Set(prm.CreateTISContext.In(in), domain.Number())
	tis, err := q.create(in)
	if err != nil {
		return err
	}
	memory, err := q.memory(frameSlots * prm.BlockSize)
	if err != nil {
		return err
	}
	in = prm.CreateSQIn.Command(prm.OpCreateSQ, 0)
	sqc := prm.CreateSQContext.In(in)
	prm.SqcTSFormat.Set(sqc, q.timestamps(prm.CapSQTSFormat))
	prm.SqcCQN.Set(sqc, q.cq.Number())
	prm.SqcTISCount.Set(sqc, 1)
	prm.SqcTIS.Set(sqc, tis.Number())
	memory.DescribeWQ(prm.SqcWQ.In(sqc), prm.BlockSize, uar)
	number, err := q.start(in, prm.OpModifySQ)
	q.ring = mlx5.NewSendRing(memory.Ring, memory.Counter(prm.RecordSend), uar, number)
	return err
}

// makeReceiver gives each entry of the ring a buffer for good.
func (q *frameQueues) makeReceiver() (uint32, error) {
	buffers, err := q.memory(frameSlots * frameRoom)
	if err != nil {
		return 0, err
	}
	key, err := q.hca.Register(buffers.Ring, mlx5.LocalWrite, mlx5.AfterCompletion)
	if err != nil {
		return 0, err
	}
	q.parts.Push(key)
	memory, err := q.memory(frameSlots * prm.SegmentSize)
	if err != nil {
		return 0, err
	}
	for i := range frameSlots {
		prm.Array[prm.DataSeg](memory.Ring)[i].Set(frameRoom, key.Value, key.Addr+uint64(i*frameRoom))
	}
	q.buffers, q.record = buffers.Ring, memory.Counter(prm.RecordReceive)
	q.record.Publish(frameSlots)
	in := prm.CreateRQIn.Command(prm.OpCreateRQ, 0)
	rqc := prm.CreateRQContext.In(in)
	prm.RqcKeepVLAN.Set(rqc, true)
	prm.RqcTSFormat.Set(rqc, q.timestamps(prm.CapRQTSFormat))
	prm.RqcCQN.Set(rqc, q.cq.Number())
	memory.DescribeWQ(prm.RqcWQ.In(rqc), prm.SegmentSize, nil)
	return q.start(in, prm.OpModifyRQ)
}

func (q *frameQueues) steer(kind packet.EtherType, domain mlx5.Object, rq uint32) error {
	in := prm.CreateTIRIn.Command(prm.OpCreateTIR, 0)
	prm.TircRQN.Set(prm.CreateTIRContext.In(in), rq)
	prm.TircTransportDomain.Set(prm.CreateTIRContext.In(in), domain.Number())
	tir, err := q.create(in)
	if err != nil {
		return err
	}
	rule := mlx5.Rule{Mask: prm.Match.New(), Value: prm.Match.New(), TIR: tir}
	prm.MatchEtherType.Set(rule.Mask, 0xffff)
	prm.MatchEtherType.Set(rule.Value, uint32(kind))
	prm.MatchHasVLAN.Set(rule.Mask, true)
	steering, err := q.hca.AddRule(rule)
	if err == nil {
		q.parts.Push(steering)
	}
	return err
}

// send drops the frame if the ring is full.
func (q *frameQueues) send(frame *[shortFrame]byte) {
	if q.ring.Free() < mlx5.Blocks(frameSegments) {
		return
	}
	eth := prm.View[prm.EthSeg](q.ring.Segment(1))
	*eth = prm.EthSeg{}
	eth.InlineSize.Set(shortFrame)
	q.ring.Copy(frameAt, frame[:])
	q.ring.Post(prm.WQESend, 0, frameSegments, prm.CtrlCompletion, 0)
	q.ring.Ring()
}

// poll passes on some of the frames that have come, which take must not keep.
func (q *frameQueues) poll(take func(frame []byte)) {
	for range frameSlots {
		c := q.cq.Next()
		if c == nil {
			break
		}
		switch c.Opcode() {
		case prm.CQERequest, prm.CQERequestError:
			q.ring.Complete(c.WQECounter.Get())
			continue
		case prm.CQEResponseSend:
			take(q.buffers[int(q.taken%frameSlots)*frameRoom:][:min(max(c.ByteCount.Get(), shortFrame), frameRoom)])
		}
		q.taken++
	}
	q.cq.Release()
	q.record.Publish(uint32(q.taken + frameSlots))
}
