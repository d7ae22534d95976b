package mlx5model

import (
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// Values of prm.QpcService and prm.QpcRQType that only Linux uses.
const (
	serviceGSI = 0x8
	serviceUMR = 0xc
	rqTypeRMP  = 1
)

// qp is a queue pair. It has no transport of its own: engines add the requests
// that move data.
type qp struct {
	object
	send      *sendQueue    // nil if it has none
	receive   *receiveQueue // likewise
	receiveCQ *cq
	mmo       bool
	// onState, if set, runs after each change of state.
	onState func()
}

func (q *qp) state() uint32 { return prm.QpcState.Get(q.context) }

func (q *qp) setState(state uint32) {
	prm.QpcState.Set(q.context, state)
	if q.send != nil {
		q.send.setState(map[uint32]queueState{prm.QPStateRTS: ready, prm.QPStateError: failed}[state])
	}
	if state == prm.QPStateReset && q.ownsReceiveQueue() {
		q.receive.reset()
	}
	if q.onState != nil {
		q.onState()
	}
}

func (q *qp) ownsReceiveQueue() bool { return prm.QpcRQType.Get(q.context) == prm.RQTypeRegular }

func init() {
	addCommands(map[prm.Opcode]command{
		prm.OpCreateQP:      {run: (*call).createQP, in: prm.CreateQPIn.Size},
		prm.OpQueryQP:       {run: (*call).queryQP},
		prm.OpDestroyQP:     destroyer(QP),
		prm.OpResetToInitQP: transition(prm.QPStateReset, prm.QPStateInit, takeAccess),
		prm.OpInitToInitQP:  transition(prm.QPStateInit, prm.QPStateInit, takeOptional),
		prm.OpInitToRTRQP:   transition(prm.QPStateInit, prm.QPStateRTR, takePeer),
		prm.OpRTRToRTSQP:    transition(prm.QPStateRTR, prm.QPStateRTS, takeRetries),
		prm.OpRTSToRTSQP:    transition(prm.QPStateRTS, prm.QPStateRTS, takeOptional),
		prm.OpToErrorQP:     {run: (*call).failQP},
		prm.OpToResetQP:     {run: func(c *call) { find[*qp](c, QP, c.number()).setState(prm.QPStateReset) }},
	})
}

func (c *call) createQP() {
	qpc, pas := prm.CreateQPContext.In(c.in), prm.CreateQPPAS.In(c.in)
	service, pd := prm.QpcService.Get(qpc), prm.QpcPD.Get(qpc)
	require(slices.Contains([]uint32{prm.ServiceRC, prm.ServiceUD, serviceGSI, serviceUMR}, service), "service type %#x is not offered", service)
	if service != serviceUMR { // which gets its domain with RST2INIT
		use[*object](c, PD, pd)
	}
	q := new(qp)
	if prm.CreateQPExtended.Get(c.in) {
		q.mmo = prm.QpcExtensionMMO.Get(list(pas, 1, prm.QpcExtension.Size))
		pas = pas[prm.QpcExtension.Size:]
	}
	var receiveBytes, sendBytes uint64
	switch rqType := prm.QpcRQType.Get(qpc); rqType {
	case prm.RQTypeRegular:
		q.receive = &receiveQueue{logSize: prm.QpcLogRQSize.Get(qpc), logStride: prm.QpcLogRQStride.Get(qpc) + 4, pd: pd}
		require(1<<q.receive.logStride <= maxReceiveStride, "log_rq_stride is too large")
		receiveBytes = 1 << (q.receive.logSize + q.receive.logStride)
	case rqTypeRMP:
		q.receive = use[*rmp](c, RMP, prm.QpcSRQN.Get(qpc)).queue
	default:
		require(rqType == prm.RQTypeNone, "rq_type %d is not offered", rqType)
	}
	if q.receive != nil {
		q.receiveCQ = use[*cq](c, CQ, prm.QpcReceiveCQN.Get(qpc))
	}
	if !prm.QpcNoSQ.Get(qpc) {
		q.send = &sendQueue{
			owner: &q.object, logSize: prm.QpcLogSQSize.Get(qpc), pd: pd, userIndex: prm.QpcUserIndex.Get(qpc), flushes: true,
			uar: use[*uar](c, UAR, prm.QpcUARPage.Get(qpc)), cq: use[*cq](c, CQ, prm.QpcSendCQN.Get(qpc)),
			onError: func() { q.setState(prm.QPStateError) },
		}
		q.send.follows = prm.QpcCdSlaveSend.Get(qpc)
		sendBytes = prm.BlockSize << q.send.logSize
	}
	if receiveBytes+sendBytes > 0 {
		c.placeQueues(q, pas, receiveBytes, sendBytes)
	}
	c.add(QP, q, qpc)
	q.setState(prm.QPStateReset)
	if q.send != nil {
		c.watch(q.send)
	}
}

// placeQueues finds the rings, of which the send ring comes second.
func (c *call) placeQueues(q *qp, pas []byte, receiveBytes, sendBytes uint64) {
	qpc := prm.CreateQPContext.In(c.in)
	record := c.doorbellRecord(prm.QpcDBRUmemValid.Get(qpc), prm.QpcDBRUmemID.Get(qpc), prm.QpcDBRAddr.Get(qpc))
	var memory pages
	if prm.CreateQPUmemValid.Get(c.in) {
		memory = c.umemPages(prm.CreateQPUmemID.Get(c.in), prm.CreateQPUmemOffset.Get(c.in), receiveBytes+sendBytes)
	} else {
		memory = listedPages(pas, prm.QpcLogPageSize.Get(qpc), prm.QpcPageOffset.Get(qpc), receiveBytes+sendBytes)
	}
	if receiveBytes > 0 {
		q.receive.memory, q.receive.record = memory, record
	}
	if sendBytes > 0 {
		memory.offset += receiveBytes
		q.send.memory, q.send.record = memory, record
	}
}

// transition is the command that changes a QP's state, taking some of the context.
func transition(from, to uint32, take func(c *call, q *qp, given []byte)) command {
	return command{in: prm.ModifyQPIn.Size, run: func(c *call) {
		q := find[*qp](c, QP, c.number())
		if q.state() != from {
			refuse(prm.StatusBadQPState, "QP %#x is in state %d, not %d", q.id, q.state(), from)
		}
		take(c, q, prm.ModifyQPContext.In(c.in))
		q.setState(to)
	}}
}

func takeAccess(c *call, q *qp, given []byte) {
	if prm.QpcService.Get(q.context) == serviceUMR && q.send != nil {
		q.send.pd = find[*object](c, PD, prm.QpcPD.Get(given)).id
	}
	copy(prm.QpcPath.In(q.context), prm.QpcPath.In(given))
	copyFields(q.context, given, prm.QpcRemoteRead.Field(), prm.QpcRemoteWrite.Field(), prm.QpcRemoteAtomic.Field(),
		prm.QpcAtomicMode, prm.QpcQKey, prm.QpcCounterSetID)
}

// takeOptional takes the fields that opt_param_mask selects, as in Linux's qp.h.
func takeOptional(c *call, q *qp, given []byte) {
	for bit, fields := range map[int][]prm.Field{
		1: {prm.QpcRemoteRead.Field()}, 2: {prm.QpcRemoteAtomic.Field(), prm.QpcAtomicMode}, 3: {prm.QpcRemoteWrite.Field()},
		5: {prm.QpcQKey}, 6: {prm.QpcMinRNRNak},
	} {
		if prm.ModifyQPOptional.Get(c.in)>>bit&1 != 0 {
			copyFields(q.context, given, fields...)
		}
	}
}

func takePeer(c *call, q *qp, given []byte) {
	c.route(q, given)
	copy(prm.QpcPath.In(q.context), prm.QpcPath.In(given))
	copyFields(q.context, given, prm.QpcMTU, prm.QpcLogMsgMax, prm.QpcRemoteQPN, prm.QpcNextRcvPSN, prm.QpcLogRraMax, prm.QpcMinRNRNak)
	takeOptional(c, q, given)
}

func takeRetries(c *call, q *qp, given []byte) {
	copyFields(prm.QpcPath.In(q.context), prm.QpcPath.In(given), prm.PathAckTimeout)
	copyFields(q.context, given, prm.QpcNextSendPSN, prm.QpcRetryCount, prm.QpcRNRRetry, prm.QpcLogSraMax, prm.QpcLogAckReqFreq)
	takeOptional(c, q, given)
}

func (c *call) failQP() {
	q := find[*qp](c, QP, c.number())
	q.setState(prm.QPStateError)
	for more := q.ownsReceiveQueue(); more; {
		more = c.flush(q.receive, q.receiveCQ, q.id, prm.QpcUserIndex.Get(q.context))
	}
}

func (c *call) queryQP() {
	q, qpc := find[*qp](c, QP, c.number()), prm.QueryQPContext.In(c.out)
	copy(qpc, q.context)
	if q.send != nil {
		prm.QpcHWSendCounter.Set(qpc, uint32(q.send.consumer))
		prm.QpcSWSendCounter.Set(qpc, uint32(q.send.producer))
	}
}
