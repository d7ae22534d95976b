package regexdevtest

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/gopmd/gopmd/internal/proto/span"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/regextest"
	"github.com/gopmd/gopmd/regexdev"
)

func checkAgreesWithRegexp(r *rig) {
	random := rand.New(rand.NewPCG(5, 6))
	device, qp := r.open(regexdev.Config{Depth: 16})
	most := device.Capabilities().MaxMatches
	var total regexdev.Stats
	for range 4 {
		rules := regextest.Rules(random, 25)
		if err := device.Load(r.ruleSet(rules...)); err != nil {
			r.Fatal(err)
		}
		reference := regextest.NewReference(rules)
		var ops []*regexdev.Op
		var wants [][]regexdev.Match
		for range 60 {
			data := regextest.Input(random, random.IntN(1<<random.IntN(10)))
			op, groups := r.Op(r.cut(random, data)...), [4]uint16{1}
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
		r.Do(qp, ops...)
		for i, op := range ops {
			want := wants[i][:min(len(wants[i]), most)]
			if op.Status != regexdev.OK || !slices.Equal(op.Matches, want) || op.Overflow != (len(wants[i]) > most) {
				r.Fatalf("operation %d: got %+v\nwant %v", i, op, wants[i])
			}
			total.Enqueued, total.Dequeued = total.Enqueued+1, total.Dequeued+1
			total.Bytes, total.Matches = total.Bytes+uint64(op.Len()), total.Matches+uint64(len(want))
			if op.Overflow {
				total.Overflows++
			}
		}
	}
	if got := device.Stats(); got != total || got != device.QueueStats(0) || total.Matches == 0 || total.Overflows == 0 {
		r.Errorf("counted %+v, want %+v", got, total)
	}
	if device.ResetStats(); device.Stats() != (regexdev.Stats{}) {
		r.Error("the counters were not reset")
	}
}

func checkOverflow(r *rig, asked int) {
	device, qp := r.open(regexdev.Config{MaxMatches: asked})
	limit := device.Capabilities().MaxMatches
	at, past := r.Op(strings.Repeat("a ", limit)), r.Op(strings.Repeat("a ", limit+1))
	r.Do(qp, at, past)
	if limit > asked || at.Overflow || !past.Overflow || len(at.Matches) != limit || !slices.Equal(at.Matches, past.Matches) {
		r.Errorf("at and past a limit of %d, declared as %d: got %+v and %+v", asked, limit, at, past)
	}
	past.Length = 1
	r.Do(qp, past)
	if r.Expect(past, regexdev.OK, 0, 1); past.Overflow {
		r.Error("a reused operation keeps its overflow")
	}
}

func checkBadOperationsFailAlone(r *rig) {
	device, qp := r.open(regexdev.Config{Depth: 4})
	limits, b := device.Capabilities(), r.Op("baa").Src
	// A limit that the pool cannot exceed is not tried.
	length, segments := min(limits.MaxLength, 1<<18), min(cmp.Or(limits.MaxSegments, 128), 512)
	long := r.Op(strings.Repeat("a", length+1)).Src
	bad := map[*regexdev.Op]regexdev.Status{
		{}:                             regexdev.BadBuffer,
		{Src: b, Offset: -1}:           regexdev.BadBuffer,
		{Src: b, Offset: 4}:            regexdev.BadBuffer,
		{Src: b, Offset: 1, Length: 3}: regexdev.BadBuffer,
		{Src: b, Length: -1}:           regexdev.BadLength,
		{Src: b, Groups: [4]uint16{3: regexdev.MaxGroup + 1}}: regexdev.BadGroup,
	}
	if length == limits.MaxLength {
		bad[&regexdev.Op{Src: long}] = regexdev.BadLength
	}
	scattered := r.Op(slices.Repeat([]string{"a"}, segments+1)...).Src
	if segments == limits.MaxSegments {
		bad[&regexdev.Op{Src: scattered}] = regexdev.BadBuffer
	}
	for op, status := range bad {
		before, after := r.Op("baa"), r.Op("a", "ab")
		r.Do(qp, before, op, after)
		r.Expect(before, regexdev.OK, 1, 2)
		r.Expect(op, status)
		r.Expect(after, regexdev.OK, 0, 2)
	}
	longest, most := &regexdev.Op{Src: long, Offset: 1}, &regexdev.Op{Src: scattered, Length: segments}
	for limits.MaxSegments > 0 && span.Count(long, 1, longest.Len()) > limits.MaxSegments {
		longest.Length = longest.Len() / 2
	}
	r.Do(qp, longest, most)
	r.Expect(longest, regexdev.OK, 0, longest.Len())
	r.Expect(most, regexdev.OK, 0, segments)
	if got := device.Stats().Invalid; got != uint64(len(bad)) {
		r.Errorf("counted %d invalid operations of %d", got, len(bad))
	}
}

// The queue is deeper than an adapter's slots, and 16-bit counters wrap.
func checkLongRunOnDeepQueue(r *rig) {
	_, qp := r.open(regexdev.Config{Depth: 2048})
	src, ops := r.Op("bbbbbba", "ab").Src, make([]*regexdev.Op, 2049)
	for i := range ops {
		ops[i] = &regexdev.Op{Src: src, Offset: i % 7}
	}
	for range 9 {
		if n := qp.Enqueue(ops); n != 2048 {
			r.Fatalf("took %d operations", n)
		}
		if !classrig.Drain(r, qp) {
			return
		}
		for _, op := range ops[:2048] {
			r.Expect(op, regexdev.OK, 6-op.Offset, 2)
		}
	}
}

func checkNoAllocationPerOperation(r *rig) {
	random := rand.New(rand.NewPCG(7, 8))
	_, qp := r.open(regexdev.Config{RuleSet: r.ruleSet(regextest.Rules(random, 20)...)})
	ops := make([]*regexdev.Op, 8)
	for i := range ops {
		ops[i] = r.Op(r.cut(random, regextest.Input(random, 100))...)
	}
	classrig.WantNoAllocation(r, qp, ops)
}

func checkLoadAndCloseUnderTraffic(r *rig) {
	device, qp := r.open(regexdev.Config{Depth: 8})
	ops, back := []*regexdev.Op{r.Op("a", "ab"), r.Op("aab")}, make([]*regexdev.Op, 2)
	var control sync.WaitGroup
	next := r.ruleSet(regexdev.Rule{ID: 8, Pattern: "aa"})
	control.Go(func() {
		if err := errors.Join(device.Load(next), device.Close()); err != nil {
			r.Error(err)
		}
	})
	for qp.Enqueue(ops) > 0 {
		if !classrig.Drain(r, qp) {
			break
		}
		for _, op := range ops {
			if op.Status != regexdev.Aborted {
				r.Expect(op, regexdev.OK, 0, 2)
			}
		}
	}
	control.Wait()
	if _, err := device.Lease(0); !errors.Is(err, regexdev.ErrClosed) || !errors.Is(device.Load(r.runsOfA()), regexdev.ErrClosed) ||
		!errors.Is(qp.Err(), regexdev.ErrClosed) || qp.Dequeue(back) != 0 {
		r.Error("the closed device still works")
	}
}

func checkRefusedRulesKeepTheOld(r *rig) {
	device, qp := r.open(regexdev.Config{})
	for _, set := range []regexdev.RuleSet{{}, {Rules: []regexdev.Rule{{Pattern: "b(?=c)"}}}, {Compiled: []byte("not a database")}} {
		if device.Load(set) == nil {
			r.Errorf("loaded %+v", set)
		}
	}
	op := r.Op("ba")
	r.Do(qp, op)
	r.Expect(op, regexdev.OK, 1, 1)
}

// cut makes up to six segments, some of them empty.
func (r *rig) cut(random *rand.Rand, data []byte) (segments []string) {
	for range random.IntN(min(6, cmp.Or(r.limits.MaxSegments, 6))) {
		n := random.IntN(len(data) + 1)
		segments, data = append(segments, string(data[:n])), data[n:]
	}
	return append(segments, string(data))
}
