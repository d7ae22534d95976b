// Package regex_test runs one suite on every regex driver.
package regex_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/regex/mlx5regex"
	_ "github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

// rig is a runtime with a device to open. The model and its slot are nil for software.
type rig struct {
	*testing.T
	rt    *eal.Runtime
	name  string
	model *mlx5model.Model
	slot  *sim.Device
	cache *mbuf.Cache
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func softRig(t *testing.T) *rig {
	rt := must(eal.Init(eal.Config{Memory: hugepage.Config{Policy: hugepage.Never}}))
	t.Cleanup(func() {
		if err := rt.Close(); err != nil {
			t.Error(err)
		}
	})
	return &rig{T: t, rt: rt, name: "regex_soft0"}
}

func modelRig(t *testing.T, config mlx5model.Config) *rig {
	m := must(mlx5model.New(config))
	rt, slot := sim.Start(t, m)
	t.Cleanup(func() {
		if errs := m.Errors(); len(errs) > 0 {
			t.Errorf("the model complains: %q", errs)
		}
	})
	return &rig{T: t, rt: rt, name: slot.Address() + ",class=regex", model: m, slot: slot}
}

func onEach(t *testing.T, test func(*rig)) {
	t.Run("soft", func(t *testing.T) { test(softRig(t)) })
	for _, profile := range []string{"bf3", "ro-only"} {
		t.Run(profile, func(t *testing.T) { test(modelRig(t, mlx5model.Config{Profile: profile})) })
	}
}

// ruleSet has both forms.
func ruleSet(rules ...regexdev.Rule) regexdev.RuleSet {
	return regexdev.RuleSet{Rules: rules, Compiled: must(mlx5sim.CompileRules(rules))}
}

// runsOfA is the default rule set.
var runsOfA = ruleSet(regexdev.Rule{ID: 7, Pattern: "a+"})

func (r *rig) open(config regexdev.Config) (*regexdev.Device, *regexdev.QueuePair) {
	r.Helper()
	if config.Rules == nil {
		config.RuleSet = runsOfA
	}
	r.cache = pooltest.Cache(r, must(mbuf.NewPool(r.rt.Memory(), mbuf.PoolConfig{Size: 2048, DataRoom: 512})))
	device, err := regexdev.Open(r.rt, r.name, config)
	if err != nil {
		r.Fatal(err)
	}
	qp := must(device.Lease(0))
	r.Cleanup(qp.Release)
	return device, qp
}

// op scans a packet with these segments, which is freed when the test ends.
func (r *rig) op(segments ...string) *regexdev.Op {
	b := pooltest.Packet(r, r.cache, []byte(segments[0]))
	for _, text := range segments[1:] {
		b.Chain(pooltest.Packet(r, r.cache, []byte(text)))
	}
	r.Cleanup(func() { mbuf.Free(b) })
	return &regexdev.Op{Src: b}
}

// cut makes up to six segments, some of them empty.
func cut(random *rand.Rand, data []byte) (segments []string) {
	for range random.IntN(6) {
		n := random.IntN(len(data) + 1)
		segments, data = append(segments, string(data[:n])), data[n:]
	}
	return append(segments, string(data))
}

// run passes ops through in uneven bursts, and checks their order.
func (r *rig) run(qp *regexdev.QueuePair, ops ...*regexdev.Op) {
	r.Helper()
	back, deadline := make([]*regexdev.Op, len(ops)), time.Now().Add(testenv.Patience)
	for in, out := 0, 0; out < len(ops); runtime.Gosched() {
		in += qp.Enqueue(ops[in:min(len(ops), in+1+in%23)])
		if out += qp.Dequeue(back[out:min(len(ops), out+1+out%7)]); time.Now().After(deadline) {
			r.Fatalf("%d of %d operations came back", out, len(ops))
		}
	}
	if !slices.Equal(back, ops) {
		r.Fatal("the operations came back in another order")
	}
}

// drain waits for all that is in flight.
func (r *rig) drain(qp *regexdev.QueuePair) {
	r.Helper()
	back := make([]*regexdev.Op, qp.InFlight())
	testenv.Eventually(r, "the operations come back", func() bool {
		qp.Dequeue(back)
		return qp.InFlight() == 0
	})
}

// expect checks a status, and the start and length of each match.
func (r *rig) expect(op *regexdev.Op, status regexdev.Status, places ...int) {
	r.Helper()
	var got []int
	for _, m := range op.Matches {
		got = append(got, m.Start, m.Length)
	}
	if op.Status != status || !slices.Equal(got, places) {
		r.Errorf("got %v with %v, want %v with %v", op.Status, got, status, places)
	}
}
