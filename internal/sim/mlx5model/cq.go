package mlx5model

import "github.com/gopmd/gopmd/pmd/common/mlx5/prm"

// armSolicited, in an arming word, asks only for solicited and failed completions.
const armSolicited = 1 << 24

// cq is a completion queue.
type cq struct {
	object
	entryRing
	record  pages
	uar     *uar
	eq      *eq
	session session

	armed, everArmed bool
	armWord          uint32
}

func init() {
	addCommands(map[prm.Opcode]command{
		prm.OpCreateCQ:  {run: (*call).createCQ, in: prm.CreateCQIn.Size},
		prm.OpModifyCQ:  {run: (*call).modifyCQ, in: prm.CreateCQIn.Size},
		prm.OpQueryCQ:   {run: (*call).queryCQ},
		prm.OpDestroyCQ: destroyer(CQ),
	})
}

func (c *call) createCQ() {
	cqc := prm.CreateCQContext.In(c.in)
	require(prm.CqcCQESize.Get(cqc) <= 1, "cqe_sz is neither 64 nor 128 bytes")
	c.checkCompression(cqc)
	q := &cq{
		entryRing: entryRing{logSize: prm.CqcLogSize.Get(cqc), stride: prm.CQESize << prm.CqcCQESize.Get(cqc), collapsed: prm.CqcCollapsed.Get(cqc)},
		uar:       use[*uar](c, UAR, prm.CqcUARPage.Get(cqc)),
		eq:        use[*eq](c, EQ, prm.CqcEQN.Get(cqc)),
		record:    c.doorbellRecord(prm.CqcDBRUmemValid.Get(cqc), prm.CqcDBRUmemID.Get(cqc), prm.CqcDBRAddr.Get(cqc)),
	}
	c.requireAtMost("log_cq_size", q.logSize, prm.CapLogMaxCQSize)
	if size := uint64(q.stride) << q.logSize; prm.CreateCQUmemValid.Get(c.in) {
		q.memory = c.umemPages(prm.CreateCQUmemID.Get(c.in), prm.CreateCQUmemOffset.Get(c.in), size)
	} else {
		q.memory = listedPages(prm.CreateCQPAS.In(c.in), prm.CqcLogPageSize.Get(cqc), prm.CqcPageOffset.Get(cqc), size)
	}
	c.add(CQ, q, cqc)
	q.uar.cqs = append(q.uar.cqs, q)
	q.release = func() { q.uar.cqs = without(q.uar.cqs, q) }
}

// modifyCQ notes the moderation, though no event is ever delayed.
func (c *call) modifyCQ() {
	q, cqc := find[*cq](c, CQ, c.number()), prm.CreateCQContext.In(c.in)
	require(c.opMod() == 0, "resizing is not offered")
	copyFields(q.context, cqc, prm.CqcPeriod, prm.CqcMaxCount)
}

func copyFields(to, from []byte, fields ...prm.Field) {
	for _, f := range fields {
		f.Set(to, f.Get(from))
	}
}

func (c *call) queryCQ() {
	q, cqc := find[*cq](c, CQ, c.number()), prm.CreateCQContext.In(c.out)
	copy(cqc, q.context)
	prm.CqcProducerCounter.Set(cqc, q.producer)
	prm.CqcConsumerCounter.Set(cqc, q.consumer)
}

// complete writes a completion, whose owner bit it fills in, and its time if it has none.
func (m *Model) complete(q *cq, kind prm.CQEOpcode, cqe *prm.CQE) {
	if m.endSession(q); !m.hasRoom(q, 1) {
		return
	}
	cqe.OpOwn = uint8(kind) << 4
	if !cqe.Failed() && cqe.Timestamp.Get() == 0 {
		cqe.Timestamp.Set(m.clock())
	}
	m.writeCompletion(q, cqe)
}

// hasRoom reports whether n more entries fit. If not, the queue has overflowed.
func (m *Model) hasRoom(q *cq, n int) bool {
	fits := func() bool { return q.unread()+uint32(n) <= 1<<q.logSize }
	if prm.CqcStatus.Get(q.context) != 0 {
		return false
	}
	if !fits() && !prm.CqcIgnoreOverrun.Get(q.context) {
		if q.consumer = m.readRecord(&q.record, prm.RecordCQConsumer); !fits() {
			m.overflow(q)
			return false
		}
	}
	return true
}

func (m *Model) noteFault(q *cq, err error) {
	if err != nil {
		m.complain("CQ %#x: %v", q.id, err)
	}
}

func (m *Model) writeCompletion(q *cq, cqe *prm.CQE) {
	*prm.View[prm.CQE](m.scratch.cqe[:]) = *cqe
	m.usage.PCIe.write(prm.CQESize)
	m.noteFault(q, m.produce(&q.entryRing, m.scratch.cqe[:]))
	if q.armed && (q.armWord&armSolicited == 0 || cqe.Failed()) {
		m.notify(q)
	}
}

func (m *Model) overflow(q *cq) {
	const overrun = 1
	m.complain("CQ %#x overflowed", q.id)
	prm.CqcStatus.Set(q.context, statusOverflow)
	var event prm.EQE
	prm.CQErrorEventCQN.Set(event.Data[:], q.id)
	prm.CQErrorEventSyndrome.Set(event.Data[:], overrun)
	m.raise(prm.EventCQError, event)
}

func (m *Model) notify(q *cq) {
	q.armed = false
	event := prm.EQE{Type: prm.EventCompletion}
	prm.CompletionEventCQN.Set(event.Data[:], q.id)
	m.post(q.eq, event)
}

// armCQ asks for one event, once there is a completion past the word's counter.
func (m *Model) armCQ(q *cq, word uint32) {
	q.armed, q.everArmed, q.armWord = true, true, word
	if word&armSolicited == 0 && (q.producer-word)&counterMask != 0 {
		m.notify(q)
	}
}

// armFromRecord follows a store to the page's arming doorbell, which may have
// hidden one for this queue. A first arming can leave the record at 0, so a queue
// that was never armed may get one event that it did not ask for.
func (m *Model) armFromRecord(q *cq, named bool) {
	if word := m.readRecord(&q.record, prm.RecordCQArm); named || word != q.armWord || !q.everArmed {
		m.armCQ(q, word)
	}
}
