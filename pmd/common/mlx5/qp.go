package mlx5

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// maxRing keeps a full ring apart from an empty one in 16-bit counters.
const maxRing = 1 << 15

// QPConfig describes a reliable connected queue pair. One with neither ring is
// for firmware's use, and needs nothing else.
type QPConfig struct {
	// SendBlocks, ReceiveEntries and ReceiveSegments, which is the length of a
	// receive's scatter list, are rounded up to powers of two.
	SendBlocks, ReceiveEntries, ReceiveSegments int
	SendCQ, ReceiveCQ                           *CQ
	UAR                                         *UAR
	// UserIndex comes back in completions.
	UserIndex uint32
	// MMO allows requests to the regex and AES-GCM engines.
	MMO bool
	// Access is what the peer may do.
	Access Access
	// Edit, unless nil, may change the prm.Qpc of each command: CREATE_QP, and the
	// transitions.
	Edit func(op prm.Opcode, qpc []byte)
}

// QP is a queue pair, which starts in the reset state.
type QP struct {
	Send    SendRing
	Receive ReceiveRing

	config QPConfig
	object Object
	parts  Closers
}

// NewQP makes a queue pair.
func (d *Device) NewQP(config QPConfig) (_ *QP, err error) {
	if err := config.check(&d.caps); err != nil {
		return nil, err
	}
	extra := 0
	if config.MMO {
		extra = prm.QpcExtension.Size
	}
	in := prm.CreateQPIn.Command(prm.OpCreateQP, extra)
	if config.MMO {
		prm.CreateQPExtended.Set(in, true)
		prm.QpcExtensionMMO.Set(prm.CreateQPPAS.In(in), true)
	}
	qpc := prm.CreateQPContext.In(in)
	prm.QpcService.Set(qpc, prm.ServiceRC)
	prm.QpcPD.Set(qpc, d.PD())
	prm.QpcUserIndex.Set(qpc, config.UserIndex)
	prm.QpcNoSQ.Set(qpc, true)
	prm.QpcRQType.Set(qpc, prm.RQTypeNone)
	// Firmware that cannot count freely refuses the format that does, which is 0.
	formats := prm.CapSQTSFormat.Get(d.caps.Page(prm.CapTypeGeneral))
	if d.caps.General.RoCE {
		formats = prm.RoCECapQPTSFormat.Get(d.caps.Page(prm.CapTypeRoCE))
	}
	prm.QpcTSFormat.Set(qpc, min(formats, 1))

	q := &QP{config: config}
	defer q.parts.CloseIfFailed(&err)
	if config.SendBlocks+config.ReceiveEntries > 0 {
		if err := q.makeRings(d, in); err != nil {
			return nil, err
		}
	}
	if config.Edit != nil {
		config.Edit(prm.OpCreateQP, qpc)
	}
	if q.object, err = d.Create(in, nil); err != nil {
		return nil, err
	}
	q.parts.Push(q.object)
	q.Send.number = q.Number()
	return q, nil
}

func (c QPConfig) check(caps *Capabilities) error {
	limit := int(min(maxRing, caps.General.MaxQPEntries))
	segments := int(prm.CapMaxWQESizeRQ.Get(caps.Page(prm.CapTypeGeneral))) / prm.SegmentSize
	switch {
	case min(c.SendBlocks, c.ReceiveEntries) < 0 || max(c.SendBlocks, c.ReceiveEntries) > limit:
		return fmt.Errorf("a queue pair's rings have up to %d entries, not %d and %d", limit, c.SendBlocks, c.ReceiveEntries)
	case c.ReceiveSegments < 0 || c.ReceiveSegments > segments:
		return fmt.Errorf("a receive has up to %d segments, not %d", segments, c.ReceiveSegments)
	case c.SendBlocks > 0 && c.SendCQ == nil, c.ReceiveEntries > 0 && c.ReceiveCQ == nil, c.SendBlocks+c.ReceiveEntries > 0 && c.UAR == nil:
		return errors.New("a queue pair's rings need a UAR, and a completion queue each")
	}
	return nil
}

// makeRings lays out the receive ring and then the send ring, as firmware expects.
func (q *QP) makeRings(d *Device, in []byte) error {
	c, qpc := q.config, prm.CreateQPContext.In(in)
	var receiveBytes, sendBytes int
	logSegments := log2(max(c.ReceiveSegments, 1))
	if c.ReceiveEntries > 0 {
		logSize := log2(max(c.ReceiveEntries, segmentsPerBlock)) // so that the send ring starts a block
		receiveBytes = prm.SegmentSize << logSegments << logSize
		prm.QpcRQType.Set(qpc, prm.RQTypeRegular)
		prm.QpcLogRQSize.Set(qpc, logSize)
		prm.QpcLogRQStride.Set(qpc, logSegments)
		prm.QpcReceiveCQN.Set(qpc, c.ReceiveCQ.Number())
	}
	if c.SendBlocks > 0 {
		sendBytes = prm.BlockSize << log2(c.SendBlocks)
		prm.QpcNoSQ.Set(qpc, false)
		prm.QpcLogSQSize.Set(qpc, log2(c.SendBlocks))
		prm.QpcSendCQN.Set(qpc, c.SendCQ.Number())
	}
	memory, err := d.NewQueueMemory(receiveBytes + sendBytes)
	if err != nil {
		return err
	}
	q.parts.Push(memory)
	prm.QpcMigration.Set(qpc, prm.QPMigrated)
	prm.QpcUARPage.Set(qpc, c.UAR.Number())
	prm.QpcLogPageSize.Set(qpc, d.logQueuePage())
	prm.QpcDBRUmemValid.Set(qpc, true)
	prm.QpcDBRUmemID.Set(qpc, memory.Umem)
	prm.QpcDBRAddr.Set(qpc, memory.RecordOffset)
	prm.CreateQPUmemValid.Set(in, true)
	prm.CreateQPUmemID.Set(in, memory.Umem)
	q.Send = NewSendRing(memory.Ring[receiveBytes:], memory.Counter(prm.RecordSend), c.UAR, 0)
	q.Receive = ReceiveRing{record: memory.Counter(prm.RecordReceive), logSegments: logSegments}
	if receiveBytes > 0 {
		q.Receive.ring = prm.Array[prm.DataSeg](memory.Ring[:receiveBytes])
	}
	return nil
}

// Number returns the queue pair's number.
func (q *QP) Number() uint32 { return q.object.Number() }

// Close destroys the queue pair. A second call does nothing.
func (q *QP) Close() error { return q.parts.Close() }

// Modify runs a transition, whose prm.Qpc fill fills in. Those to the reset and
// error states have none.
func (q *QP) Modify(op prm.Opcode, fill func(qpc []byte)) error {
	in := prm.In.Command(op, 0)
	if fill != nil {
		in = prm.ModifyQPIn.Command(op, 0)
		fill(prm.ModifyQPContext.In(in))
		if q.config.Edit != nil {
			q.config.Edit(op, prm.ModifyQPContext.In(in))
		}
	}
	prm.InNumber.Set(in, q.Number())
	return q.object.Modify(in, prm.Out.New())
}

// ConnectLoopback makes a queue pair in the reset state ready to send to peer,
// which is on the same function and may be itself. Nothing reaches the wire.
func (q *QP) ConnectLoopback(peer uint32) error {
	return q.Connect(peer, func(op prm.Opcode, qpc []byte) {
		if op == prm.OpInitToRTRQP {
			prm.PathForceLoopback.Set(prm.QpcPath.In(qpc), true)
		}
	})
}

// Connect takes a queue pair from the reset state to ready-to-send. route gets each
// transition's prm.Qpc, to add the path and change the defaults.
func (q *QP) Connect(peer uint32, route func(op prm.Opcode, qpc []byte)) error {
	const (
		mtu256      = 1
		logMessage  = 30
		ackTimeout  = 16 // 4.096 µs << 16 is 268 ms
		mostRetries = 7  // which for RNR means without end
	)
	for _, op := range []prm.Opcode{prm.OpResetToInitQP, prm.OpInitToRTRQP, prm.OpRTRToRTSQP} {
		err := q.Modify(op, func(qpc []byte) {
			path := prm.QpcPath.In(qpc)
			switch op {
			case prm.OpResetToInitQP:
				prm.PathPort.Set(path, 1)
				prm.QpcMigration.Set(qpc, prm.QPMigrated)
				prm.QpcRemoteRead.Set(qpc, q.config.Access&RemoteRead != 0)
				prm.QpcRemoteWrite.Set(qpc, q.config.Access&RemoteWrite != 0)
				prm.QpcRemoteAtomic.Set(qpc, q.config.Access&RemoteAtomic != 0)
			case prm.OpInitToRTRQP:
				prm.PathPort.Set(path, 1)
				prm.QpcMTU.Set(qpc, mtu256)
				prm.QpcLogMsgMax.Set(qpc, logMessage)
				prm.QpcRemoteQPN.Set(qpc, peer)
			default:
				prm.PathAckTimeout.Set(path, ackTimeout)
				prm.QpcRetryCount.Set(qpc, mostRetries)
				prm.QpcRNRRetry.Set(qpc, mostRetries)
			}
			route(op, qpc)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Flush moves to the error state, in which every request completes as flushed.
func (q *QP) Flush() error { return q.Modify(prm.OpToErrorQP, nil) }

// Reset returns to the reset state and empties both rings. The caller drains the
// completion queues.
func (q *QP) Reset() error {
	if err := q.Modify(prm.OpToResetQP, nil); err != nil {
		return err
	}
	if q.Send.record != nil {
		q.Send.Reset()
		q.Receive.head, q.Receive.tail = 0, 0
		q.Receive.Ring()
	}
	return nil
}

// State asks firmware for one of the prm.QPState values.
func (q *QP) State() (uint32, error) {
	in, out := prm.In.Command(prm.OpQueryQP, 0), prm.QueryQPOut.New()
	prm.InNumber.Set(in, q.Number())
	err := q.object.Query(in, out)
	return prm.QpcState.Get(prm.QueryQPContext.In(out)), err
}

// ReceiveRing is the receive side of a queue pair. Receives complete in order.
type ReceiveRing struct {
	ring        []prm.DataSeg
	logSegments uint32
	head, tail  uint16
	record      *prm.BE32
}

// Size returns the number of entries.
func (r *ReceiveRing) Size() int { return len(r.ring) >> r.logSegments }

// Free returns the number of entries that are not in use.
func (r *ReceiveRing) Free() int { return r.Size() - int(r.head-r.tail) }

// Post adds a receive with a scatter list, and returns its counter.
func (r *ReceiveRing) Post(list ...Entry) uint16 {
	slot := r.ring[int(r.head)<<r.logSegments&(len(r.ring)-1):][:1<<r.logSegments]
	for i, e := range list {
		slot[i].Set(uint32(e.Len), e.Key, e.Addr)
	}
	if len(list) < len(slot) {
		slot[len(list)].Set(0, prm.InvalidKey, 0)
	}
	r.head++
	return r.head - 1
}

// Ring hands the adapter the receives that have been posted.
func (r *ReceiveRing) Ring() {
	barrier.ToDevice()
	r.record.Publish(uint32(r.head))
}

// Complete frees the oldest receive, and returns its counter.
func (r *ReceiveRing) Complete() uint16 {
	r.tail++
	return r.tail - 1
}
