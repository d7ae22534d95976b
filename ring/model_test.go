//go:build ringmodel

package ring

// TestWeakMemory runs these tests. By hand:
//
//	go test -tags ringmodel -run TestModel -v ./ring

import (
	"errors"
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"math"
	"slices"
	"strings"
	"testing"
)

// A scenario is a few threads that make a few calls on a tiny ring.
type scenario struct {
	name       string
	cfg        Config
	queued     []uint64 // in the ring at the start
	neverShort bool     // in any order of the calls, each can move all that it asks for
	programs   programs
}

type programs = []func(*thread)

func puts(how style, values ...uint64) func(*thread) {
	return func(t *thread) {
		t.polled = nil
		n := put(t.ring, how, values)
		t.outcome.in = append(t.outcome.in, values[:n]...)
		t.outcome.short = t.outcome.short || n < len(values)
	}
}

func takes(how style, wanted int) func(*thread) {
	return func(t *thread) {
		t.polled = nil
		values := make([]uint64, wanted)
		n := take(t.ring, how, values)
		t.outcome.out = append(t.outcome.out, values[:n]...)
		t.outcome.short = t.outcome.short || n < wanted
	}
}

// cancels writes to a free slot and gives it back.
func cancels(t *thread) {
	v := t.ring.ReserveEnqueue(1)
	move(v.First, []uint64{99})
	v.Commit(0)
}

func inTurn(calls ...func(*thread)) func(*thread) {
	return func(t *thread) {
		for _, call := range calls {
			call(t)
		}
	}
}

var scenarios = []scenario{
	{name: "single sides reuse slots", cfg: Config{Size: 2, SingleProducer: true, SingleConsumer: true}, programs: programs{
		inTurn(puts(bulk, 1), puts(burst, 2, 3), puts(inPlaceSpare, 4)),
		inTurn(takes(inPlaceSpare, 1), takes(burst, 2), takes(bulk, 2)),
	}},
	// The order that DPDK's C11 ring once lacked: the second thread must not
	// pair the first one's head with a tail from before it.
	{name: "never empty", cfg: Config{Size: 2}, queued: []uint64{1}, neverShort: true, programs: programs{
		inTurn(puts(bulk, 2), takes(bulk, 1)), takes(bulk, 1),
	}},
	{name: "never full", cfg: Config{Size: 2}, queued: []uint64{1}, neverShort: true, programs: programs{
		inTurn(takes(bulk, 1), puts(bulk, 2)), puts(bulk, 3),
	}},
	{name: "two producers", cfg: Config{Size: 2, SingleConsumer: true}, programs: programs{
		puts(bulk, 1), puts(burst, 2, 3), takes(burst, 2),
	}},
	{name: "two consumers", cfg: Config{Size: 2, SingleProducer: true}, programs: programs{
		inTurn(puts(bulk, 1, 2), puts(burst, 3, 4)), takes(bulk, 1), takes(burst, 2),
	}},
	{name: "cancelled reservation", cfg: Config{Size: 2}, programs: programs{
		cancels, puts(bulk, 1), takes(bulk, 1),
	}},
	{name: "short commits", cfg: Config{Size: 2}, queued: []uint64{1, 2}, programs: programs{
		takes(inPlaceSpare, 1), takes(bulk, 1), puts(inPlaceSpare, 3),
	}},
	{name: "two of each", cfg: Config{Size: 2}, queued: []uint64{1}, programs: programs{
		puts(bulk, 2), puts(bulk, 3), takes(bulk, 1), takes(bulk, 1),
	}},
}

// newRing returns the ring at the start, one element before its positions wrap.
func (sc scenario) newRing() *Ring[uint64] {
	r := newAt[uint64](sc.cfg, math.MaxUint64)
	for _, v := range sc.queued {
		r.slots[r.index(r.prod.head)] = v
		r.prod.head++
		r.prod.tail++
	}
	return r
}

// check requires that every element is dequeued or still queued, exactly once,
// and that no thread sees one thread's elements out of order.
func (sc scenario) check(r *Ring[uint64], outcomes []outcome) error {
	var left []uint64
	for p := r.cons.tail; p != r.prod.tail; p++ {
		if left = append(left, r.slots[r.index(p)]); len(left) > r.size {
			return errors.New("the tails are too far apart")
		}
	}
	in, out := slices.Clone(sc.queued), slices.Clone(left)
	for _, o := range outcomes {
		if o.short && sc.neverShort {
			return errors.New("a call found the ring full or empty, which it never was")
		}
		in, out = append(in, o.in...), append(out, o.out...)
		for _, producer := range outcomes {
			seen := slices.DeleteFunc(slices.Concat(o.out, left), func(v uint64) bool {
				return !slices.Contains(sc.queued, v) && !slices.Contains(producer.in, v)
			})
			if !slices.IsSorted(seen) {
				return fmt.Errorf("out of order: %v", seen)
			}
		}
	}
	slices.Sort(in)
	slices.Sort(out)
	if !slices.Equal(in, out) {
		return fmt.Errorf("%v went in and %v came out", in, out)
	}
	return nil
}

func TestModelHolds(t *testing.T) {
	for _, sc := range scenarios {
		e, err := explore(sc, "")
		if err != nil || e.ends == 0 {
			t.Errorf("%s: %v after %d executions", sc.name, err, e.ends)
		}
		t.Logf("%s: %d states, %d final", sc.name, len(e.seen), e.ends)
	}
}

func TestModelNeedsEveryBarrier(t *testing.T) {
	for _, barrier := range barriersInSource(t) {
		broke := slices.ContainsFunc(scenarios, func(sc scenario) bool {
			_, err := explore(sc, barrier)
			if err != nil {
				t.Logf("without the %s: %s: %v", barrier, sc.name, err)
			}
			return err != nil
		})
		if !broke {
			t.Errorf("no scenario needs the %s", barrier)
		}
	}
}

// barriersInSource finds every ordered access in the package, so that a new one
// cannot go without a scenario.
func barriersInSource(t *testing.T) (barriers []string) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	positions := token.NewFileSet()
	for _, name := range pkg.GoFiles {
		if name == "machine.go" {
			continue
		}
		file, err := parser.ParseFile(positions, name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			for _, order := range []string{"Acquire", "Release"} {
				if id, ok := node.(*ast.Ident); ok && strings.Contains(id.Name, order) {
					barriers = append(barriers, barrierName(strings.ToLower(order), name, positions.Position(id.Pos()).Line))
				}
			}
		}
	}
	if len(barriers) == 0 {
		t.Fatal("found no barriers")
	}
	return barriers
}
