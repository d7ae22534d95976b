package regexdevtest

import (
	"cmp"
	"errors"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
)

// flawed is a driver with modest limits that passes its work to the software
// one. It is right but for its flaw.
type flawed struct {
	flaw    string
	inner   *regexdev.Device
	qp      *regexdev.QueuePair
	burst   [1]*regexdev.Op
	scans   int
	garbage []byte
}

func (f *flawed) Capabilities() regexdev.Capabilities {
	return regexdev.Capabilities{MaxLength: 4000, MaxSegments: 3, MaxMatches: f.inner.Capabilities().MaxMatches}
}

func (f *flawed) Queue(int) regexdev.QueueBackend { return f }
func (f *flawed) Poll()                           {}
func (f *flawed) Abort()                          {}
func (f *flawed) Close() error                    { return nil }

func (f *flawed) Load(set regexdev.RuleSet) error {
	if err := f.inner.Load(set); f.flaw != "takes any rules" {
		return err
	}
	return nil
}

func (f *flawed) Stop() error {
	if f.flaw == "fails to stop" {
		return errors.New("it will not stop")
	}
	return nil
}

func (f *flawed) Submit(ops []*regexdev.Op) {
	for _, op := range ops {
		if op.Status != regexdev.Pending && f.flaw != "scans bad operations" {
			continue
		}
		if f.burst[0] = op; f.flaw == "ignores groups" {
			op.Groups = [4]uint16{}
		}
		f.qp.Enqueue(f.burst[:])
		f.qp.Dequeue(f.burst[:])
		switch f.scans++; {
		case f.flaw == "hides overflows":
			op.Overflow = false
		case f.flaw == "allocates":
			f.garbage = pooltest.Bytes(op.Src)
		case f.flaw == "fails after 14 bits" && f.scans == 1<<14:
			op.Matches = op.Matches[:0]
		}
	}
}

func withFlaw(flaw string) Harness {
	return Harness{Open: func(t testing.TB, rt *eal.Runtime, config regexdev.Config) *regexdev.Device {
		config.MaxMatches = min(cmp.Or(config.MaxMatches, 100), 100)
		f := &flawed{flaw: flaw, inner: classrig.Must(softregex.Open(rt, softregex.Options{}, config))(t)}
		f.qp = classrig.Must(f.inner.Lease(0))(t)
		t.Cleanup(f.qp.Release)
		return classrig.Must(regexdev.NewDevice(rt, "regex_flawed", "", config, func(regexdev.Setup) (regexdev.Backend, error) { return f, nil }))(t)
	}}
}

func TestSoundDriverPasses(t *testing.T) { Run(t, withFlaw("")) }

func TestBrokenDriversFail(t *testing.T) {
	cases := map[string]struct{ flaw, want string }{
		"AgreesWithRegexp":         {"ignores groups", "operation"},
		"OverflowAt3":              {"hides overflows", "past a limit"},
		"OverflowAt254":            {"hides overflows", "past a limit"},
		"BadOperations":            {"scans bad operations", "want bad"},
		"DeepQueue":                {"fails after 14 bits", "got ok with []"},
		"NoAllocation":             {"allocates", "allocated"},
		"LoadAndCloseUnderTraffic": {"fails to stop", "will not stop"},
		"RefusedRules":             {"takes any rules", "loaded"},
	}
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			classrig.WantFailure(t, cases[c.name].want, func(t testing.TB) { c.runOn(t, withFlaw(cases[c.name].flaw)) })
		})
	}
}
