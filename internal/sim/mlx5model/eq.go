package mlx5model

import (
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

// counterMask has the bits of a queue's number, and of an EQ's or CQ's counters.
const counterMask = 1<<24 - 1

// statusOverflow is the status of an EQ or CQ that was written when full.
const statusOverflow = 9

// eq is an event queue.
type eq struct {
	object
	entryRing
	uar    *uar
	mask   uint64
	vector int
	armed  bool
	// untracked is set once another queue's doorbell may have hidden this one's.
	// It then interrupts for every event, and cannot be found to overflow.
	untracked bool
}

func (q *eq) wants(t prm.EventType) bool { return q.mask>>t&1 != 0 }

// entryRing is the memory of an EQ or CQ, whose entries end in an owner bit.
type entryRing struct {
	memory             pages
	logSize, stride    uint32
	producer, consumer uint32
	collapsed          bool // every entry goes to the first slot
}

func (r *entryRing) unread() uint32 { return (r.producer - r.consumer) & counterMask }
func (r *entryRing) full() bool     { return r.unread()>>r.logSize != 0 }

// produce writes an entry at the end of the next slot, and its last byte last.
func (m *Model) produce(r *entryRing, entry []byte) error {
	last := len(entry) - 1
	entry[last] |= byte(r.producer >> r.logSize & 1)
	slot := r.producer & (1<<r.logSize - 1)
	if r.collapsed {
		slot = 0
	}
	at := uint64(slot+1)*uint64(r.stride) - uint64(len(entry))
	r.producer++
	if err := m.copyPages(&r.memory, at, entry[:last], sim.Write); err != nil {
		return err
	}
	return m.copyPages(&r.memory, at+uint64(last), entry[last:], sim.Write)
}

func init() {
	addCommands(map[prm.Opcode]command{
		prm.OpCreateEQ:  {run: (*call).createEQ, in: prm.CreateEQIn.Size},
		prm.OpQueryEQ:   querier(EQ, prm.CreateEQContext),
		prm.OpDestroyEQ: destroyer(EQ),
	})
}

func (c *call) createEQ() {
	eqc := prm.CreateEQContext.In(c.in)
	q := &eq{
		entryRing: entryRing{logSize: prm.EqcLogSize.Get(eqc), stride: prm.EQESize},
		uar:       use[*uar](c, UAR, prm.EqcUARPage.Get(eqc)),
		mask:      be.Uint64(prm.CreateEQMask.In(c.in)),
		vector:    int(prm.EqcVector.Get(eqc)),
	}
	c.requireAtMost("log_eq_size", q.logSize, prm.CapLogMaxEQSize)
	require(q.vector < msixVectors, "there is no interrupt vector %d", q.vector)
	q.memory = listedPages(prm.CreateEQPAS.In(c.in), prm.EqcLogPageSize.Get(eqc), prm.EqcPageOffset.Get(eqc), prm.EQESize<<q.logSize)
	c.add(EQ, q, eqc)
	m := c.Model
	m.eqs = append(m.eqs, q)
	q.release = func() { m.eqs = without(m.eqs, q) }
}

// raise sends an event to the queues that have asked for its type.
func (m *Model) raise(t prm.EventType, event prm.EQE) {
	event.Type = t
	for _, q := range m.eqs {
		if q.wants(t) {
			m.post(q, event)
		}
	}
}

func (m *Model) post(q *eq, event prm.EQE) {
	if q.full() {
		m.pollEQDoorbells(q.uar)
	}
	if q.full() && !q.untracked && !prm.EqcIgnoreOverrun.Get(q.context) {
		prm.EqcStatus.Set(q.context, statusOverflow)
		m.complain("EQ %#x overflowed", q.id)
		return
	}
	*prm.View[prm.EQE](m.scratch.eqe[:]) = event
	if err := m.produce(&q.entryRing, m.scratch.eqe[:]); err != nil {
		m.complain("EQ %#x: %v", q.id, err)
	}
	m.interruptIfDue(q)
}

func (m *Model) interruptIfDue(q *eq) {
	if q.untracked || q.armed && q.unread() > 0 {
		q.armed = false
		m.bus.Interrupt(q.vector)
	}
}

func (m *Model) loseTrack(q *eq) {
	if !q.untracked {
		q.untracked = true
		m.bus.Interrupt(q.vector)
	}
}

// updateEQ takes a doorbell, which has the queue's number and consumer counter.
func (m *Model) updateEQ(u *uar, word uint32, arm bool) {
	q := lookUp[*eq](m, EQ, word>>24)
	if q == nil || q.uar != u {
		return // a driver may still be serving a queue that it is destroying
	}
	if (word-q.consumer)&counterMask <= q.unread() { // else it is older than one already seen
		q.consumer = word
	}
	if arm && !q.untracked {
		q.armed = true
		m.interruptIfDue(q)
	}
}
