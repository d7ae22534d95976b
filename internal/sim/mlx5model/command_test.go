package mlx5model

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func changed(in []byte, context prm.Part, f prm.Field, v uint32) []byte {
	f.Set(context.In(in), v)
	return in
}

func TestRefusals(t *testing.T) {
	keyWith := func(f prm.Field, v uint32) func(*bare) []byte {
		return func(b *bare) []byte {
			return changed(b.keyCommand(prm.AccessModePA, 0, 1, nil), prm.CreateMkeyContext, f, v)
		}
	}
	for _, c := range []struct {
		reason  string
		status  prm.Status
		command func(*bare) []byte
	}{
		{"unknown command", prm.StatusBadOpcode, func(*bare) []byte { return simple(0x7ff, 0) }},
		{"needs 272", prm.StatusBadInputLength, func(*bare) []byte { return simple(prm.OpCreateCQ, 0) }},
		{"not allowed once", prm.StatusBadSystemState, func(*bare) []byte { return simple(prm.OpInitHCA, 0) }},
		{"no PD", prm.StatusBadResource, func(b *bare) []byte { return simple(prm.OpDeallocPD, b.cq) }},
		{"used by mkey", prm.StatusBadResourceState, func(b *bare) []byte { return simple(prm.OpDeallocPD, b.pd) }},
		{"used by CQ", prm.StatusBadResourceState, func(b *bare) []byte { return simple(prm.OpDestroyEQ, b.eq) }},
		{"used by SQ", prm.StatusBadResourceState, func(b *bare) []byte { b.newSQ(); return simple(prm.OpDestroyCQ, b.cq) }},
		{"has 1 entries, and needs 2", prm.StatusBadInputLength, func(b *bare) []byte { return changed(b.cqCommand(), prm.CreateCQContext, prm.CqcLogSize, 7) }},
		{"2 is reserved", prm.StatusBadParameter, keyWith(prm.MkcOrderReadAfterWrite, 2)},
		{"relaxed-only", prm.StatusBadParameter, keyWith(prm.MkcRelaxedOrderingWrite.Field(), 0)},
		{"the list maps 100 of", prm.StatusBadParameter, func(b *bare) []byte { return b.keyCommand(prm.AccessModeKLM, 0, 101, pointer(100, b.key, 0)) }},
		{"is in state 0, not 1", prm.StatusBadQPState, func(b *bare) []byte { return qpTransition(prm.OpInitToRTRQP, b.newQP().number) }},
		{"cannot go from 3 to 0", prm.StatusBadResourceState, func(b *bare) []byte {
			return stateCommand(prm.OpModifySQ, b.newSQ().number, prm.QueueError, prm.QueueReset)
		}},
		{"level 1 cannot lead to one of level 1", prm.StatusBadParameter, func(b *bare) []byte {
			table, group := b.newTable(1)
			return entryCommand(table, group, 0, prm.DestTable, table)
		}},
		{"outside the group's mask", prm.StatusBadParameter, func(b *bare) []byte {
			table, group := b.newTable(0)
			in := entryCommand(table, group, 0, prm.DestTIR, 0)
			return changed(in, prm.Part{Offset: prm.SetFlowContext.Offset + prm.FlowValue.Offset}, prm.MatchIPProtocol, 6)
		}},
		{"before INIT_HCA", prm.StatusBadSystemState, func(b *bare) []byte { b.accept(simple(prm.OpTeardownHCA, 0)); return simple(prm.OpAllocPD, 0) }},
		{"has 0 of its", prm.StatusNoResources, func(b *bare) []byte {
			b.Reset()
			b.accept(simple(prm.OpEnableHCA, 0))
			b.accept(simple(prm.OpSetISSI, 1))
			return simple(prm.OpInitHCA, 0)
		}},
	} {
		b := newBare(t, Config{Profile: "ro-only"})
		in := c.command(b)
		before := b.Objects()
		if got := b.try(in); got.Status != c.status || !strings.Contains(got.Reason, c.reason) || prm.OutSyndrome.Get(got.Out) == 0 {
			t.Errorf("got %v, want %v: %s", got, c.status, c.reason)
		}
		if !reflect.DeepEqual(before, b.Objects()) {
			t.Errorf("refusing with %q changed the objects", c.reason)
		}
	}
}

func TestOrderingBitsNeedTheirCapabilities(t *testing.T) {
	for field, offered := range map[prm.Field]Ordering{
		prm.MkcRelaxedOrderingWrite.Field(): {Write: true},
		prm.MkcRelaxedOrderingRead.Field():  {PCIRead: true},
		prm.MkcOrderReadAfterWrite:          {ReadAfterWrite: true},
	} {
		for _, o := range []Ordering{{}, offered} {
			b := newBare(t, Config{Ordering: &o})
			if got := b.try(changed(b.keyCommand(prm.AccessModePA, 0, 1, nil), prm.CreateMkeyContext, field, 1)); got.Failed() == (o == offered) {
				t.Errorf("with %+v, the bit of %+v gave %v", o, offered, got)
			}
		}
	}
}

// Whatever a driver sends, the model answers, and a refusal leaves no trace.
func TestDamagedCommands(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		b := newBare(t, Config{})
		table, group := b.newTable(0)
		next, _ := b.newTable(1)
		sq, _ := b.queueCommand(prm.OpCreateSQ, 6, map[prm.Field]uint32{prm.SqcCQN: b.cq})
		rq, _ := b.queueCommand(prm.OpCreateRQ, 4, map[prm.Field]uint32{prm.RqcCQN: b.cq})
		valid := [][]byte{b.cqCommand(), b.keyCommand(prm.AccessModeKLM, 0, 9, pointer(9, b.key, 0)), sq, rq, entryCommand(table, group, 1, prm.DestTable, next)}
		for range 100 {
			in := slices.Clone(valid[random.IntN(len(valid))])
			for range 8 {
				in[random.IntN(len(in))] ^= 1 << random.IntN(8)
			}
			if random.IntN(4) == 0 {
				prm.InOpcode.Set(in, uint32(random.IntN(11)<<8|random.IntN(128)))
				in = in[:8+random.IntN(len(in)-8)]
			}
			before := b.Objects()
			if got := b.try(in); got.Failed() && !reflect.DeepEqual(before, b.Objects()) {
				t.Fatalf("%v changed the objects", got)
			}
			b.Poll()
		}
	}
}

func TestCommandQueueAndFaults(t *testing.T) {
	b := newBare(t, Config{})
	queue, box := b.page(), b.page()
	entry := b.ram[queue:][:prm.Entry.Size]
	b.WriteRegister(0, prm.InitQueueHigh.Offset(), be.AppendUint64(nil, queue))
	ring := func(token uint32) (answered bool) {
		setFields(entry, map[prm.Field]uint32{
			prm.EntryType: prm.EntryTypePCI, prm.EntryInputLength: 16, prm.EntryOutputLength: 32, prm.EntryToken: token, prm.EntryOwnership.Field(): 1,
		})
		copy(prm.EntryInput.In(entry), simple(prm.OpAllocPD, 0))
		be.PutUint64(entry[prm.EntryOutputHigh.Offset():], box)
		b.WriteRegister(0, prm.InitDoorbell.Offset(), be.AppendUint32(nil, 1))
		return !prm.EntryOwnership.Get(entry)
	}
	if !ring(9) || delivery(prm.EntryStatus.Get(entry)) != badToken {
		t.Errorf("a mailbox with another token gave status %d", prm.EntryStatus.Get(entry))
	}
	b.expectError("delivery status")

	finish := b.FailCommand(CommandFault{Opcode: prm.OpAllocPD, Nth: 2, Timeout: true})
	if !ring(0) || ring(0) || finish() != prm.OpAllocPD || len(b.Objects(PD)) != 2 {
		t.Errorf("the second command should time out: %v", b.Trace())
	}
	if b.AnswerLate(); prm.EntryOwnership.Get(entry) || len(b.Objects(PD)) != 3 {
		t.Error("the late answer did not come")
	}

	beats := func() bool {
		before := b.readWord(prm.InitHealthCounter.Offset())
		return before < b.readWord(prm.InitHealthCounter.Offset())
	}
	healthy := beats()
	if b.FailHealth(7); !healthy || beats() || ring(0) {
		t.Error("the health counter and commands should stop at the fault")
	}
	if b.Reset(); !beats() || len(b.Abandoned()) != 7 {
		t.Error("a reset should heal firmware, and record what was alive")
	}
}
