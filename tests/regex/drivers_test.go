package regex_test

import (
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/regexdev/regexdevtest"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

func TestConformance(t *testing.T) {
	open := func(t testing.TB, rt *eal.Runtime, config regexdev.Config) *regexdev.Device {
		return classrig.Must(regexdev.Open(rt, rt.Config().Devices[0], config))(t)
	}
	t.Run("soft", func(t *testing.T) {
		regexdevtest.Run(t, regexdevtest.Harness{Open: open, Configure: func(_ testing.TB, c *eal.Config) { c.Devices = []string{"regex_soft0"} }})
	})
	for _, profile := range []string{"bf3", "ro-only"} {
		t.Run(profile, func(t *testing.T) {
			regexdevtest.Run(t, regexdevtest.Harness{
				Open: open, Compile: mlx5sim.CompileRules,
				Configure: func(t testing.TB, c *eal.Config) { attach(t, mlx5model.Config{Profile: profile}, c) },
			})
		})
	}
}

func TestBadConfigurations(t *testing.T) {
	for _, r := range []*rig{softRig(t), modelRig(t, mlx5model.Config{Profile: "bf3"})} {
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
	}
}
