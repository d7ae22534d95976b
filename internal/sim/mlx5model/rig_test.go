package mlx5model

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

// flatBus is memory whose addresses are its indices.
type flatBus struct {
	ram        []byte
	interrupts int
}

func (b *flatBus) Read(at uint64, p []byte) error {
	if at > uint64(len(b.ram)) || copy(p, b.ram[at:]) < len(p) {
		return errors.New("not mapped")
	}
	return nil
}

func (b *flatBus) Write(at uint64, p []byte) error {
	if at > uint64(len(b.ram)) || copy(b.ram[at:], p) < len(p) {
		return errors.New("not mapped")
	}
	return nil
}
func (*flatBus) Window(uint64, int, sim.Access) []byte { return nil }
func (*flatBus) Doorbells(int) []byte                  { return nil }
func (b *flatBus) Interrupt(int)                       { b.interrupts++ }
func (*flatBus) Do(f func())                           { f() }

// bare drives a running model by hand. It has one of each basic object.
type bare struct {
	*Model
	flatBus
	t    *testing.T
	used uint64

	pd, uar, eq, cq, key     uint32 // the key covers all memory
	eqRing, cqRing, cqRecord uint64
	polled                   uint64
}

const bareCQEntries = 16

func newBare(t *testing.T, config Config) *bare {
	t.Helper()
	m, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	b := &bare{Model: m, flatBus: flatBus{ram: make([]byte, 1<<20)}, t: t}
	m.Connect(&b.flatBus)
	b.accept(simple(prm.OpEnableHCA, 0))
	b.accept(simple(prm.OpSetISSI, 1))
	give := prm.ManagePagesIn.Command(prm.OpManagePages, 0)
	prm.InOpMod.Set(give, prm.PagesGive)
	prm.ManagePagesCount.Set(give, bootPages+initPages)
	for range bootPages + initPages {
		give = be.AppendUint64(give, b.page())
	}
	b.accept(give)
	b.accept(simple(prm.OpInitHCA, 0))
	b.pd, b.uar = b.accept(simple(prm.OpAllocPD, 0)), b.accept(simple(prm.OpAllocUAR, 0))

	b.eqRing, b.cqRing, b.cqRecord = b.page(), b.page(), b.page()
	in := be.AppendUint64(prm.CreateEQIn.Command(prm.OpCreateEQ, 0), b.eqRing)
	setFields(prm.CreateEQContext.In(in), map[prm.Field]uint32{prm.EqcUARPage: b.uar, prm.EqcLogSize: 4})
	be.PutUint64(prm.CreateEQMask.In(in), 1<<prm.EventCQError)
	b.eq = b.accept(in)
	b.cq = b.accept(b.cqCommand())
	b.key = b.accept(b.keyCommand(prm.AccessModePA, 0, 1<<20, nil)) << 8
	return b
}

func (b *bare) page() uint64 {
	b.used += 4096
	return b.used
}

func simple(op prm.Opcode, number uint32) []byte {
	in := prm.In.Command(op, 0)
	prm.InNumber.Set(in, number)
	return in
}

func (b *bare) try(in []byte) Command {
	b.execute(in, 4096)
	trace := b.Trace()
	return trace[len(trace)-1]
}

// accept runs a command that must succeed, and returns the number in its output.
func (b *bare) accept(in []byte) uint32 {
	b.t.Helper()
	c := b.try(in)
	if c.Failed() {
		b.t.Fatal(c)
	}
	return prm.OutNumber.Get(c.Out)
}

func (b *bare) cqCommand() []byte {
	in := be.AppendUint64(prm.CreateCQIn.Command(prm.OpCreateCQ, 0), b.cqRing)
	setFields(prm.CreateCQContext.In(in), map[prm.Field]uint32{prm.CqcUARPage: b.uar, prm.CqcEQN: b.eq, prm.CqcLogSize: 4})
	prm.CqcDBRAddr.Set(prm.CreateCQContext.In(in), b.cqRecord)
	return in
}

func (b *bare) keyCommand(mode uint32, start, length uint64, list []byte) []byte {
	list = append(list, make([]byte, -len(list)&63)...)
	in := append(prm.CreateMkeyIn.Command(prm.OpCreateMkey, 0), list...)
	mkc, octwords := prm.CreateMkeyContext.In(in), uint32(len(list)/octword)
	setFlags(mkc, prm.MkcLocalRead, prm.MkcLocalWrite)
	setFields(mkc, map[prm.Field]uint32{prm.MkcAccessMode: mode, prm.MkcPD: b.pd, prm.MkcLogPageSize: 12, prm.MkcTranslationsOctwordSize: octwords})
	prm.MkcRelaxedOrderingWrite.Set(mkc, b.profile.ordering.RelaxedOnly)
	prm.MkcStartAddr.Set(mkc, start)
	prm.MkcLen.Set(mkc, length)
	prm.CreateMkeyOctwords.Set(in, octwords)
	return in
}

func pointer(n int, key uint32, address uint64) []byte {
	return be.AppendUint64(be.AppendUint32(be.AppendUint32(nil, uint32(n)), key), address)
}

// byHand is a queue whose ring is one page, with its record in the next.
type byHand struct {
	number uint32
	ring   uint64
	posted uint16
}

// queueCommand creates an SQ, RQ or RMP of 16 entries.
func (b *bare) queueCommand(op prm.Opcode, logStride uint32, fields map[prm.Field]uint32) ([]byte, byHand) {
	q := byHand{ring: b.page()}
	in := be.AppendUint64(prm.CreateSQIn.Command(op, 0), q.ring)
	setFields(ethContext.In(in), fields)
	setFields(wqOf(in), map[prm.Field]uint32{prm.WQType: prm.WQCyclic, prm.WQPD: b.pd, prm.WQUARPage: b.uar, prm.WQLogSize: 4, prm.WQLogStride: logStride})
	prm.WQDBRAddr.Set(wqOf(in), b.page())
	return in, q
}

func stateCommand(op prm.Opcode, number, from, to uint32) []byte {
	in := prm.ModifySQIn.Command(op, 0)
	setFields(in, map[prm.Field]uint32{prm.InNumber: number, prm.ModifySQState: from})
	prm.SqcState.Set(ethContext.In(in), to)
	return in
}

func (b *bare) newSQ() *byHand {
	tis := prm.CreateTISIn.Command(prm.OpCreateTIS, 0)
	prm.TiscTransportDomain.Set(prm.CreateTISContext.In(tis), b.accept(simple(prm.OpAllocTransportDomain, 0)))
	in, q := b.queueCommand(prm.OpCreateSQ, 6, map[prm.Field]uint32{
		prm.SqcCQN: b.cq, prm.SqcTISCount: 1, prm.SqcTIS: b.accept(tis), prm.SqcFlushInError.Field(): 1,
	})
	q.number = b.accept(in)
	b.accept(stateCommand(prm.OpModifySQ, q.number, prm.QueueReset, prm.QueueReady))
	return &q
}

func qpTransition(op prm.Opcode, number uint32) []byte {
	in := prm.ModifyQPIn.Command(op, 0)
	prm.InNumber.Set(in, number)
	return in
}

// newQP returns a queue pair after the given transitions.
func (b *bare) newQP(ops ...prm.Opcode) *byHand {
	q := &byHand{ring: b.page()}
	in := be.AppendUint64(prm.CreateQPIn.Command(prm.OpCreateQP, 0), q.ring)
	setFields(prm.CreateQPContext.In(in), map[prm.Field]uint32{
		prm.QpcPD: b.pd, prm.QpcUARPage: b.uar, prm.QpcSendCQN: b.cq, prm.QpcLogSQSize: 4, prm.QpcRQType: prm.RQTypeNone,
	})
	prm.QpcDBRAddr.Set(prm.CreateQPContext.In(in), b.page())
	q.number = b.accept(in)
	for _, op := range ops {
		b.accept(qpTransition(op, q.number))
	}
	return q
}

// place writes a signalled request and the record, but does not ring.
func (b *bare) place(q *byHand, op prm.WQEOpcode, immediate uint32, body ...[]byte) {
	wqe := slices.Concat(make([]byte, prm.SegmentSize), slices.Concat(body...))
	prm.View[prm.CtrlSeg](wqe).Set(op, 0, q.posted, q.number, len(wqe)/prm.SegmentSize, prm.CtrlCompletion, immediate)
	for block := range slices.Chunk(wqe, prm.BlockSize) {
		copy(b.ram[q.ring+uint64(q.posted%16)*prm.BlockSize:], block)
		q.posted++
	}
	be.PutUint32(b.ram[q.ring+4096+prm.RecordSend:], uint32(q.posted))
}

func (b *bare) ringUAR(offset int, first, second uint32) {
	b.WriteRegister(0, int(b.uar)*prm.UARSize+offset, be.AppendUint32(be.AppendUint32(nil, first), second))
	b.Poll()
}

// submit runs a request and returns its syndrome, which is 0 for success.
func (b *bare) submit(q *byHand, op prm.WQEOpcode, immediate uint32, body ...[]byte) prm.CQESyndrome {
	b.t.Helper()
	b.place(q, op, immediate, body...)
	b.ringUAR(prm.UARSendDoorbell, 0, 0)
	if cqe := b.completion(); cqe.Failed() {
		return cqe.Syndrome()
	}
	return 0
}

func (b *bare) completion() *prm.CQE {
	b.t.Helper()
	if uint64(lookUp[*cq](b.Model, CQ, b.cq).producer) == b.polled {
		b.t.Fatal("no completion")
	}
	cqe := prm.View[prm.CQE](b.ram[b.cqRing+b.polled%bareCQEntries*prm.CQESize:])
	if uint64(cqe.OpOwn&1) != b.polled/bareCQEntries%2 {
		b.t.Fatalf("completion %d has the wrong owner", b.polled)
	}
	b.polled++
	be.PutUint32(b.ram[b.cqRecord:], uint32(b.polled))
	return cqe
}

func (b *bare) expectError(text string) {
	b.t.Helper()
	if errs := b.Errors(); len(errs) != 1 || !strings.Contains(errs[0], text) {
		b.t.Errorf("the errors are %q, want one with %q", errs, text)
	}
}

func tableCommand(op prm.Opcode, size int, table uint32, fields map[prm.Field]uint32) []byte {
	in := make([]byte, size)
	setFields(in, map[prm.Field]uint32{prm.InOpcode: uint32(op), prm.TableID: table})
	setFields(in, fields)
	return in
}

// newTable returns a table with one group, which matches the ethertype.
func (b *bare) newTable(level uint32) (table, group uint32) {
	table = b.accept(tableCommand(prm.OpCreateFlowTable, 64, 0, map[prm.Field]uint32{prm.CreateTableLevel: level, prm.CreateTableLogSize: 2}))
	in := tableCommand(prm.OpCreateFlowGroup, prm.CreateGroupIn.Size, table, map[prm.Field]uint32{prm.CreateGroupEnd: 1, prm.CreateGroupCriteria: 1})
	prm.MatchEtherType.Set(prm.CreateGroupMask.In(in), 0xffff)
	return table, b.accept(in)
}

func entryCommand(table, group, etherType, destType, dest uint32) []byte {
	in := be.AppendUint64(tableCommand(prm.OpSetFlowTableEntry, prm.SetFlowIn.Size, table, nil), uint64(destType<<24|dest)<<32)
	flow := prm.SetFlowContext.In(in)
	setFields(flow, map[prm.Field]uint32{prm.FlowGroupID: group, prm.FlowAction: prm.ActionForward, prm.FlowDestCount: 1})
	prm.MatchEtherType.Set(prm.FlowValue.In(flow), etherType)
	return in
}
