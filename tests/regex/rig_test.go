// Package regex_test runs the conformance suite on every regex driver, and tests
// what it leaves out.
package regex_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	_ "github.com/gopmd/gopmd/pmd/regex/mlx5regex"
	_ "github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

// rig is a runtime with a device to open. The model and its slot are nil for software.
type rig struct {
	classrig.Regex
	rt    *eal.Runtime
	name  string
	model *mlx5model.Model
	slot  *sim.Device
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func softRig(t testing.TB) *rig {
	return &rig{Regex: classrig.Regex{TB: t}, rt: classrig.Runtime(t, nil), name: "regex_soft0"}
}

func modelRig(t testing.TB, config mlx5model.Config) *rig {
	r := &rig{Regex: classrig.Regex{TB: t}}
	r.rt = classrig.Runtime(t, func(t testing.TB, c *eal.Config) { r.model, r.slot = attach(t, config, c) })
	r.name = r.slot.Address() + ",class=regex"
	return r
}

// attach gives a runtime a model, whose complaints fail the test.
func attach(t testing.TB, config mlx5model.Config, to *eal.Config) (*mlx5model.Model, *sim.Device) {
	m, machine := must(mlx5model.New(config)), sim.New(sim.Config{})
	slot := must(machine.Attach(m, sim.Slot{}))
	to.Host, to.Devices = machine, []string{slot.Address() + ",class=regex"}
	t.Cleanup(func() {
		if errs := m.Errors(); len(errs) > 0 {
			t.Errorf("the model complains: %q", errs)
		}
		classrig.Check(t, machine.Close())
	})
	return m, slot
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
	device := classrig.Must(regexdev.Open(r.rt, r.name, config))(r)
	return device, r.Lease(r.rt, device)
}
