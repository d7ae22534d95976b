package regex_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/regextest"
	"github.com/gopmd/gopmd/regexdev"
)

func TestAgreesWithRegexp(t *testing.T) {
	onEach(t, func(r *rig) {
		random := rand.New(rand.NewPCG(5, 6))
		device, qp := r.open(regexdev.Config{Depth: 16})
		var total regexdev.Stats
		for range 4 {
			rules := regextest.Rules(random, 25)
			if err := device.Load(ruleSet(rules...)); err != nil {
				r.Fatal(err)
			}
			reference := regextest.NewReference(rules)
			var ops []*regexdev.Op
			var wants [][]regexdev.Match
			for range 60 {
				data := regextest.Input(random, random.IntN(1<<random.IntN(10)))
				op, groups := r.op(cut(random, data)...), [4]uint16{1}
				if random.IntN(2) == 0 {
					op.Offset = random.IntN(len(data) + 1)
					op.Length = random.IntN(len(data) - op.Offset + 1)
				}
				for range random.IntN(4) {
					op.Groups[random.IntN(4)] = []uint16{1, 2, 3, 0x801, regexdev.MaxGroup}[random.IntN(5)]
					groups = op.Groups
				}
				ops, wants = append(ops, op), append(wants, reference.Scan(data[op.Offset:][:op.Len()], groups))
			}
			r.run(qp, ops...)
			for i, op := range ops {
				want := wants[i][:min(len(wants[i]), 254)]
				if op.Status != regexdev.OK || !slices.Equal(op.Matches, want) || op.Overflow != (len(wants[i]) > 254) {
					r.Fatalf("operation %d: got %+v\nwant %v", i, op, wants[i])
				}
				total.Enqueued, total.Dequeued = total.Enqueued+1, total.Dequeued+1
				total.Bytes, total.Matches = total.Bytes+uint64(op.Len()), total.Matches+uint64(len(want))
				if op.Overflow {
					total.Overflows++
				}
			}
		}
		if got := device.Stats(); got != total || got != device.QueueStats(0) || total.Matches < 1000 || total.Overflows == 0 {
			r.Errorf("counted %+v, want %+v", got, total)
		}
		if device.ResetStats(); device.Stats() != (regexdev.Stats{}) {
			r.Error("the counters were not reset")
		}
	})
}

func TestOverflowStartsPastTheLimit(t *testing.T) {
	for _, limit := range []int{3, 254} {
		onEach(t, func(r *rig) {
			_, qp := r.open(regexdev.Config{MaxMatches: limit})
			at, past := r.op(strings.Repeat("a ", limit)), r.op(strings.Repeat("a ", limit+1))
			r.run(qp, at, past)
			if at.Overflow || !past.Overflow || len(at.Matches) != limit || !slices.Equal(at.Matches, past.Matches) {
				r.Errorf("limit %d: got %+v and %+v", limit, at, past)
			}
			past.Length = 1
			r.run(qp, past)
			if r.expect(past, regexdev.OK, 0, 1); past.Overflow {
				r.Error("a reused operation keeps its overflow")
			}
		})
	}
}

func TestBadOperationsFailAlone(t *testing.T) {
	onEach(t, func(r *rig) {
		device, qp := r.open(regexdev.Config{Depth: 4})
		limits, b := device.Capabilities(), r.op("baa").Src
		long := r.op(strings.Repeat("a", limits.MaxLength+1)).Src
		bad := map[*regexdev.Op]regexdev.Status{
			{}:                             regexdev.BadBuffer,
			{Src: b, Offset: -1}:           regexdev.BadBuffer,
			{Src: b, Offset: 4}:            regexdev.BadBuffer,
			{Src: b, Offset: 1, Length: 3}: regexdev.BadBuffer,
			{Src: b, Length: -1}:           regexdev.BadLength,
			{Src: long}:                    regexdev.BadLength,
			{Src: b, Groups: [4]uint16{3: regexdev.MaxGroup + 1}}: regexdev.BadGroup,
		}
		scattered := r.op(slices.Repeat([]string{"a"}, 129)...).Src
		if limits.MaxSegments > 0 {
			bad[&regexdev.Op{Src: scattered}] = regexdev.BadBuffer
		}
		for op, status := range bad {
			before, after := r.op("baa"), r.op("a", "ab")
			r.run(qp, before, op, after)
			r.expect(before, regexdev.OK, 1, 2)
			r.expect(op, status)
			r.expect(after, regexdev.OK, 0, 2)
		}
		longest, most := &regexdev.Op{Src: long, Offset: 1}, &regexdev.Op{Src: scattered, Length: 128}
		r.run(qp, longest, most)
		r.expect(longest, regexdev.OK, 0, limits.MaxLength)
		r.expect(most, regexdev.OK, 0, 128)
		if got := device.Stats().Invalid; got != uint64(len(bad)) {
			r.Errorf("counted %d invalid operations of %d", got, len(bad))
		}
	})
}

// The queue is deeper than the adapter's slots, and its 16-bit counters wrap.
func TestLongRunOnDeepQueue(t *testing.T) {
	onEach(t, func(r *rig) {
		_, qp := r.open(regexdev.Config{Depth: 2048})
		src, ops := r.op("bbbbbba", "ab").Src, make([]*regexdev.Op, 2049)
		for i := range ops {
			ops[i] = &regexdev.Op{Src: src, Offset: i % 7}
		}
		for range 9 {
			if n := qp.Enqueue(ops); n != 2048 {
				r.Fatalf("took %d operations", n)
			}
			for back := make([]*regexdev.Op, 2048); qp.InFlight() > 0; {
				qp.Dequeue(back)
			}
			for _, op := range ops[:2048] {
				r.expect(op, regexdev.OK, 6-op.Offset, 2)
			}
		}
	})
}

func TestNoAllocationPerOperation(t *testing.T) {
	onEach(t, func(r *rig) {
		random := rand.New(rand.NewPCG(7, 8))
		_, qp := r.open(regexdev.Config{RuleSet: ruleSet(regextest.Rules(random, 20)...)})
		ops, back := make([]*regexdev.Op, 8), make([]*regexdev.Op, 8)
		for i := range ops {
			ops[i] = r.op(cut(random, regextest.Input(random, 100))...)
		}
		for range 80 { // every slot of the model grows once
			r.run(qp, ops...)
		}
		if n := testing.AllocsPerRun(10, func() {
			for qp.Enqueue(ops); qp.InFlight() > 0; qp.Dequeue(back) {
				for r.slot != nil && r.slot.Step() {
				}
			}
		}); n != 0 {
			r.Errorf("%v allocations per burst", n)
		}
	})
}

func TestLoadAndCloseUnderTraffic(t *testing.T) {
	onEach(t, func(r *rig) {
		device, qp := r.open(regexdev.Config{Depth: 8})
		ops, back := []*regexdev.Op{r.op("a", "ab"), r.op("aab")}, make([]*regexdev.Op, 2)
		var control sync.WaitGroup
		control.Go(func() {
			if err := errors.Join(device.Load(ruleSet(regexdev.Rule{ID: 8, Pattern: "aa"})), device.Close()); err != nil {
				r.Error(err)
			}
		})
		for qp.Enqueue(ops) > 0 {
			r.drain(qp)
			for _, op := range ops {
				if op.Status != regexdev.Aborted {
					r.expect(op, regexdev.OK, 0, 2)
				}
			}
		}
		control.Wait()
		if _, err := device.Lease(0); !errors.Is(err, regexdev.ErrClosed) || !errors.Is(device.Load(runsOfA), regexdev.ErrClosed) ||
			!errors.Is(qp.Err(), regexdev.ErrClosed) || qp.Dequeue(back) != 0 {
			r.Error("the closed device still works")
		}
	})
}

func TestRefusedRulesKeepTheOld(t *testing.T) {
	onEach(t, func(r *rig) {
		device, qp := r.open(regexdev.Config{})
		for _, set := range []regexdev.RuleSet{{}, {Rules: []regexdev.Rule{{Pattern: "b(?=c)"}}}, {Compiled: []byte("not a database")}} {
			if device.Load(set) == nil {
				r.Errorf("loaded %+v", set)
			}
		}
		op := r.op("ba")
		r.run(qp, op)
		r.expect(op, regexdev.OK, 1, 1)
	})
}

func TestBadConfigurations(t *testing.T) {
	onEach(t, func(r *rig) {
		for want, config := range map[string]regexdev.Config{
			"rules":      {},
			"-1 matches": {RuleSet: runsOfA, MaxMatches: -1},
			"-1 queues":  {RuleSet: runsOfA, Queues: -1},
		} {
			if _, err := regexdev.Open(r.rt, r.name, config); err == nil || !strings.Contains(err.Error(), want) {
				r.Errorf("got %v, want %q", err, want)
			}
		}
		if _, err := regexdev.Open(r.rt, r.name+",speed=9", regexdev.Config{RuleSet: runsOfA}); err == nil {
			r.Error("an unknown key was taken")
		}
		r.open(regexdev.Config{}) // the name is free again
	})
}
