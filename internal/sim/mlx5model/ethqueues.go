package mlx5model

import "github.com/gopmd/gopmd/pmd/common/mlx5/prm"

// wqLinkedList is the prm.WQType of a ring whose entries name their successors.
const wqLinkedList = 0

// Bits of the mask of MODIFY_RQ.
const modifyKeepVLAN, modifyCounterSet = 1 << 1, 1 << 3

// sq is an Ethernet send queue.
type sq struct {
	object
	sendQueue
}

// rq is an Ethernet receive queue. Its ring is its own, or that of an RMP.
type rq struct {
	object
	queue  *receiveQueue
	shared bool
	cq     *cq
	merger merger
}

// rmp is a ring of buffers that several queues share.
type rmp struct {
	object
	queue *receiveQueue
}

// queueCounter counts the frames that found no buffer.
type queueCounter struct {
	object
	outOfBuffer uint32
}

func init() {
	addEngine(engine{advertise: advertiseEthernet})
	size := prm.CreateSQIn.Size // as for the rest
	addCommands(map[prm.Opcode]command{
		prm.OpAllocTransportDomain:   allocator(TransportDomain),
		prm.OpDeallocTransportDomain: destroyer(TransportDomain),

		prm.OpCreateTIS:  {run: (*call).createTIS, in: prm.CreateTISIn.Size},
		prm.OpQueryTIS:   querier(TIS, queryTISContext),
		prm.OpDestroyTIS: destroyer(TIS),
		prm.OpCreateSQ:   {run: (*call).createSQ, in: size},
		prm.OpModifySQ:   {run: (*call).modifySQ, in: size},
		prm.OpQuerySQ:    {run: (*call).querySQ},
		prm.OpDestroySQ:  destroyer(SQ),
		prm.OpCreateRQ:   {run: (*call).createRQ, in: size},
		prm.OpModifyRQ:   {run: (*call).modifyRQ, in: size},
		prm.OpQueryRQ:    {run: (*call).queryRQ},
		prm.OpDestroyRQ:  destroyer(RQ),
		prm.OpCreateRMP:  {run: (*call).createRMP, in: size},
		prm.OpQueryRMP:   querier(RMP, ethContext),
		prm.OpDestroyRMP: destroyer(RMP),

		prm.OpAllocQCounter:   {run: func(c *call) { c.add(QueueCounter, new(queueCounter), nil) }},
		prm.OpQueryQCounter:   {run: (*call).queryQueueCounter, in: prm.QueryQCounterIn.Size},
		prm.OpDeallocQCounter: destroyer(QueueCounter),
	})
}

// ethContext is where the commands on an SQ, RQ, RMP, RQT or TIR have its context.
var ethContext = prm.CreateSQContext

var queryTISContext = prm.Part{Offset: prm.Out.Size}

func advertiseEthernet(_ *Model, c Capabilities) {
	setFlags(c.general(), prm.CapEthNetOffloads, prm.CapBasicCyclicReceive, prm.CapModifyRQCounterSet,
		prm.CapCompression, prm.CapStridingRQ, prm.CapFewStrides)
	setFields(c.general(), map[prm.Field]uint32{
		prm.CapLogMaxTransportDomain: 12, prm.CapLogMaxTIS: 12, prm.CapLogMaxSQ: 12, prm.CapLogMaxRQ: 12,
		prm.CapLogMaxRMP: 12, prm.CapLogMaxTIR: 12, prm.CapLogMaxRQT: 12, prm.CapLogMaxRQTSize: logMaxRQTSize,
		prm.CapCompressionMax: maxSession, prm.CapMaxQueueCounters: 192, prm.CapLogMaxVLANList: logMaxAddresses,
		prm.CapLogMaxCurrentUCList: logMaxAddresses, prm.CapLogMaxCurrentMcList: logMaxAddresses,
	})
	page := c.Page(prm.CapTypeEthernet)
	setFlags(page, prm.EthCapChecksum, prm.EthCapVLAN, prm.EthCapWQEVLANInsert, prm.EthCapSelfLbEnModifiable, prm.EthCapEnhancedMultiPktSendWQE)
	setFlags(page, prm.EthCapLRO, prm.EthCapVXLAN, prm.EthCapGRE, prm.EthCapOffsets, prm.EthCapOffsetChecksum, prm.EthCapOffsetTSO)
	for i, microseconds := range []uint32{8, 16, 32, 1024} {
		be.PutUint32(prm.EthCapLROPeriods.In(page)[4*i:], microseconds)
	}
	prm.EthCapMultiPktSendWQE.Set(page, 1) // without which DPDK uses no enhanced ones either
	setFields(page, map[prm.Field]uint32{prm.EthCapMaxLSO: logMaxTSO, prm.EthCapWQEInlineMode: prm.CapInlineNotRequired, prm.EthCapRSSTable: logMaxRQTSize})
}

func (c *call) createTIS() {
	tisc := prm.CreateTISContext.In(c.in)
	use[*object](c, TransportDomain, prm.TiscTransportDomain.Get(tisc))
	c.add(TIS, new(object), tisc)
}

// ring returns the memory of a prm.WQ, which its page list follows.
func (c *call) ring(wq []byte) (memory, record pages) {
	// Linux's queue for dropped frames has no domain, and so can use no key.
	if pd := prm.WQPD.Get(wq); pd != 0 || prm.OpcodeOf(c.in) != prm.OpCreateRQ {
		use[*object](c, PD, pd)
	}
	c.requireAtMost("log_wq_sz", prm.WQLogSize.Get(wq), prm.CapLogMaxWQSize)
	record = c.doorbellRecord(prm.WQDBRUmemValid.Get(wq), prm.WQDBRUmemID.Get(wq), prm.WQDBRAddr.Get(wq))
	size := uint64(1) << (prm.WQLogSize.Get(wq) + prm.WQLogStride.Get(wq))
	if prm.WQUmemValid.Get(wq) {
		return c.umemPages(prm.WQUmemID.Get(wq), prm.WQUmemOffset.Get(wq), size), record
	}
	return listedPages(prm.WQPAS.In(wq), prm.WQLogPageSize.Get(wq), prm.WQPageOffset.Get(wq), size), record
}

// wqOf returns the prm.WQ of an SQ's, RQ's or RMP's command, and all after it.
func wqOf(message []byte) []byte { return message[ethContext.Offset+prm.SqcWQ.Offset:] }

func (c *call) createSQ() {
	sqc, wq := ethContext.In(c.in), wqOf(c.in)
	require(prm.SqcState.Get(sqc) == prm.QueueReset, "an SQ starts in the reset state")
	require(prm.WQType.Get(wq) == prm.WQCyclic && 1<<prm.WQLogStride.Get(wq) == prm.BlockSize, "an SQ is cyclic, with a stride of one block")
	if prm.SqcTISCount.Get(sqc) > 0 {
		use[*object](c, TIS, prm.SqcTIS.Get(sqc))
	}
	q := new(sq)
	q.sendQueue = sendQueue{
		owner: &q.object, logSize: prm.WQLogSize.Get(wq), pd: prm.WQPD.Get(wq), userIndex: prm.SqcUserIndex.Get(sqc),
		uar: use[*uar](c, UAR, prm.WQUARPage.Get(wq)), cq: use[*cq](c, CQ, prm.SqcCQN.Get(sqc)),
		flushes: prm.SqcFlushInError.Get(sqc), onError: func() { q.enter(prm.QueueError) },
	}
	q.memory, q.record = c.ring(wq)
	c.add(SQ, q, sqc)
	c.watch(&q.sendQueue)
}

func (q *sq) enter(state uint32) {
	prm.SqcState.Set(q.context, state)
	q.setState(map[uint32]queueState{prm.QueueReady: ready, prm.QueueError: failed}[state])
}

// nextState checks the change of an SQ's or RQ's state, which both keep alike.
func (c *call) nextState(o *object) uint32 {
	is, from, to := prm.SqcState.Get(o.context), prm.ModifySQState.Get(c.in), prm.SqcState.Get(ethContext.In(c.in))
	require(to == prm.QueueReset || to == prm.QueueReady || to == prm.QueueError, "there is no state %d", to)
	if is != from || from == prm.QueueError && to == prm.QueueReady {
		refuse(prm.StatusBadResourceState, "%s %#x is in state %d, and cannot go from %d to %d", o.kind, o.id, is, from, to)
	}
	return to
}

func (c *call) modifySQ() {
	q := find[*sq](c, SQ, c.number())
	q.enter(c.nextState(&q.object))
}

func (c *call) querySQ() {
	q := find[*sq](c, SQ, c.number())
	c.reportQueue(q.context, q.producer, q.consumer)
}

func (c *call) reportQueue(context []byte, producer, consumer uint16) {
	copy(ethContext.In(c.out), context)
	prm.WQSWCounter.Set(wqOf(c.out), uint32(producer))
	prm.WQHWCounter.Set(wqOf(c.out), uint32(consumer))
}

func (c *call) newReceiveQueue(headed bool) *receiveQueue {
	wq := wqOf(c.in)
	q := &receiveQueue{logSize: prm.WQLogSize.Get(wq), logStride: prm.WQLogStride.Get(wq), pd: prm.WQPD.Get(wq)}
	q.linked = prm.WQType.Get(wq) == wqLinkedList
	q.headed = headed || q.linked
	if prm.WQType.Get(wq) == prm.WQCyclicStriding {
		q.strides = c.newStrides(wq)
	} else {
		require(q.linked || prm.WQType.Get(wq) == prm.WQCyclic, "linked striding queues are not offered")
	}
	require(1<<q.logStride >= prm.SegmentSize && 1<<q.logStride <= maxReceiveStride, "log_wq_stride %d is out of range", q.logStride)
	q.memory, q.record = c.ring(wq)
	return q
}

func (c *call) createRMP() {
	rmpc := ethContext.In(c.in)
	c.add(RMP, &rmp{queue: c.newReceiveQueue(!prm.RmpcBasicCyclic.Get(rmpc))}, rmpc)
}

func (c *call) createRQ() {
	rqc := ethContext.In(c.in)
	require(prm.RqcState.Get(rqc) == prm.QueueReset, "an RQ starts in the reset state")
	require(prm.RqcMemoryType.Get(rqc) <= 1 && !prm.RqcScatterFCS.Get(rqc), "mem_rq_type or scatter_fcs is not offered")
	c.checkCounterSet(rqc)
	c.checkTimestampFormat(prm.RqcTSFormat.Get(rqc))
	q := &rq{cq: use[*cq](c, CQ, prm.RqcCQN.Get(rqc)), shared: prm.RqcMemoryType.Get(rqc) == 1}
	if q.shared {
		q.queue = use[*rmp](c, RMP, prm.RqcRMP.Get(rqc)).queue
	} else {
		q.queue = c.newReceiveQueue(false)
	}
	c.add(RQ, q, rqc)
	m := c.Model
	m.receivers = append(m.receivers, q)
	q.release = func() { m.receivers = without(m.receivers, q) }
}

func (c *call) checkCounterSet(rqc []byte) {
	if id := prm.RqcCounterSet.Get(rqc); id != 0 {
		find[*queueCounter](c, QueueCounter, id)
	}
}

func (c *call) modifyRQ() {
	q, given, mask := find[*rq](c, RQ, c.number()), ethContext.In(c.in), prm.ModifySQMask.Get(c.in)
	state := c.nextState(&q.object)
	if mask&modifyCounterSet != 0 {
		c.checkCounterSet(given)
		copyFields(q.context, given, prm.RqcCounterSet)
	}
	if mask&modifyKeepVLAN != 0 {
		copyFields(q.context, given, prm.RqcKeepVLAN.Field())
	}
	prm.RqcState.Set(q.context, state)
	if state == prm.QueueReset && !q.shared {
		q.queue.reset()
	}
}

func (c *call) queryRQ() {
	q := find[*rq](c, RQ, c.number())
	c.reportQueue(q.context, q.queue.producer, q.queue.consumer)
}

func (m *Model) flushRQ(q *rq) (worked bool) {
	return prm.RqcState.Get(q.context) == prm.QueueError && prm.RqcFlushInError.Get(q.context) && !q.shared &&
		m.flush(q.queue, q.cq, q.id, prm.RqcUserIndex.Get(q.context))
}

func (c *call) queryQueueCounter() {
	counter := find[*queueCounter](c, QueueCounter, prm.QueryQCounterID.Get(c.in))
	prm.QCounterOutOfBuffer.Set(c.out, counter.outOfBuffer)
	if prm.QueryQCounterClear.Get(c.in) {
		counter.outOfBuffer = 0
	}
}
