// Package regexdevtest is the conformance suite for regex drivers, in this module
// or outside it. A driver's test calls [Run] with a [Harness] that opens a device.
//
// The suite wants the syntax, the matches and the order of matches that
// docs/regex.md describes, and compares them with those of Go's regexp. The
// device must take scans of 512 bytes in two segments.
//
// Each check is a subtest with a runtime and a device of its own. None needs
// hugepages. One counts allocations, so do not run the suite in parallel with
// other tests.
package regexdevtest

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/regexdev"
)

// Harness describes a driver. Only Open is required.
type Harness struct {
	// Open opens a device, which the suite closes.
	Open func(t testing.TB, rt *eal.Runtime, config regexdev.Config) *regexdev.Device

	// Configure, if set, adjusts each runtime's configuration before
	// [eal.Init], for example to attach a simulated device.
	Configure func(t testing.TB, config *eal.Config)

	// Compile makes [regexdev.RuleSet.Compiled], for a device that does not
	// compile rules itself.
	Compile func([]regexdev.Rule) ([]byte, error)
}

type check struct {
	name string
	run  func(*rig)
}

var checks = []check{
	{"AgreesWithRegexp", checkAgreesWithRegexp},
	{"OverflowAt3", func(r *rig) { checkOverflow(r, 3) }},
	{"OverflowAt254", func(r *rig) { checkOverflow(r, 254) }},
	{"BadOperations", checkBadOperationsFailAlone},
	{"DeepQueue", checkLongRunOnDeepQueue},
	{"NoAllocation", checkNoAllocationPerOperation},
	{"LoadAndCloseUnderTraffic", checkLoadAndCloseUnderTraffic},
	{"RefusedRules", checkRefusedRulesKeepTheOld},
}

// Run runs every check as a subtest of t.
func Run(t *testing.T, h Harness) {
	t.Helper()
	if h.Open == nil {
		t.Fatal("regexdevtest: a Harness needs Open")
	}
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) { c.runOn(t, h) })
	}
}

func (c check) runOn(t testing.TB, h Harness) { c.run(&rig{Regex: classrig.Regex{TB: t}, Harness: h}) }

type rig struct {
	classrig.Regex
	Harness
	limits regexdev.Capabilities
}

func (r *rig) ruleSet(rules ...regexdev.Rule) regexdev.RuleSet {
	set := regexdev.RuleSet{Rules: rules}
	if r.Compile != nil {
		set.Compiled = classrig.Must(r.Compile(rules))(r)
	}
	return set
}

func (r *rig) runsOfA() regexdev.RuleSet { return r.ruleSet(regexdev.Rule{ID: 7, Pattern: "a+"}) }

// open gives a configuration without rules those of runsOfA.
func (r *rig) open(config regexdev.Config) (*regexdev.Device, *regexdev.QueuePair) {
	if config.Rules == nil {
		config.RuleSet = r.runsOfA()
	}
	rt := classrig.Runtime(r, r.Configure)
	device := r.Open(r.TB, rt, config)
	r.limits = device.Capabilities()
	return device, r.Lease(rt, device)
}
