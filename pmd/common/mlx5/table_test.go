package mlx5_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// The table is so small that its groups keep moving, and it is often full. Some
// changes meet a firmware failure, which must leave the other rules as they were.
func TestTableKeepsOrder(t *testing.T) {
	type rule struct {
		priority    int
		mask, value byte
		counter     *mlx5.FlowCounter
		entry       io.Closer
		due         uint64
	}
	r, random := newRig(t, mlx5model.Config{}), rand.New(rand.NewPCG(1, 2))
	testenv.Must(t, r.Port().SetUp(true))
	table := keep(t, must(r.NewTable(0, 16, 2)))
	keep(t, must(r.AddRule(mlx5.Rule{Table: table})))
	var rules []*rule // oldest first
	remove := func(i int) {
		testenv.Must(t, errors.Join(rules[i].entry.Close(), rules[i].counter.Close()))
		rules = slices.Delete(rules, i, i+1)
	}
	refused := 0
	for step := range 400 {
		if len(rules) > 0 && random.IntN(5) < 2 {
			remove(random.IntN(len(rules)))
		}
		n := &rule{priority: random.IntN(4), mask: []byte{15, 15, 7, 12}[random.IntN(4)], value: byte(random.IntN(16)), counter: must(r.NewFlowCounter())}
		spec := mlx5.Rule{Priority: n.priority, Mask: prm.Match.New(), Value: prm.Match.New(), Counter: n.counter}
		spec.Mask[0], spec.Value[0] = n.mask, n.value
		finish := r.model.FailCommand(mlx5model.CommandFault{Nth: 1 + random.IntN(60), Status: prm.StatusLimitExceeded})
		var err error
		n.entry, err = table.Add(spec)
		if struck := finish() != 0; err == nil {
			rules = append(rules, n)
		} else if testenv.Must(t, n.counter.Close()); errors.Is(err, mlx5.ErrTableFull) {
			refused++
		} else if !struck {
			t.Fatal(err)
		}
		for source := range byte(16) {
			r.model.Inject([]byte{6: source})
			var best *rule
			for _, n := range rules {
				if (source^n.value)&n.mask == 0 && (best == nil || n.priority < best.priority) {
					best = n
				}
			}
			if best != nil {
				best.due++
			}
		}
		for r.slot.Step() {
		}
		for _, n := range rules {
			if packets, bytes, err := n.counter.Read(); err != nil || packets != n.due || bytes != 60*n.due {
				t.Fatalf("step %d: %+v counts %d packets and %d bytes: %v", step, n, packets, bytes, err)
			}
		}
	}
	for len(rules) > 0 {
		remove(0)
	}
	if refused == 0 {
		t.Error("the table was never full")
	}
}
