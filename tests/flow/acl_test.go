package flow

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/gopmd/gopmd/acl"
	"github.com/gopmd/gopmd/internal/testing/classbench"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// dpdk-test-acl prints the index of the rule, or 2^32-1 for none.
var aclVerdict = regexp.MustCompile(`_5tuple: \d+, category: 0, result: (\d+)`)

func TestACLMatchesDPDK(t *testing.T) {
	testenv.Slow(t, "runs dpdk-test-acl")
	program := testenv.Program(t, "dpdk-test-acl", "dpdk-dev")
	for _, kind := range []classbench.Kind{classbench.Router, classbench.Firewall} {
		for _, c := range []struct {
			ipv6  bool
			rules int
		}{{false, 1000}, {false, 10_000}, {true, 1000}} {
			t.Run(fmt.Sprintf("%s/%d/ipv6=%v", kind.Name, c.rules, c.ipv6), func(t *testing.T) {
				compareACL(t, program, classbench.Generate(kind, c.ipv6, c.rules, 50_000))
			})
		}
	}
}

func compareACL(t *testing.T, program string, load classbench.Load) {
	// It would go through the trace on every CPU that it had.
	eal := []string{"--no-huge", "-m", "512", fmt.Sprint("--lcores=0@", testenv.FirstCPU(t))}
	output, err := load.RunDPDK(program, t.TempDir(), eal, "--verbose=3", "--bldcat=1")
	testenv.Must(t, err)
	verdicts := aclVerdict.FindAllSubmatch(output, -1)
	if len(verdicts) != len(load.Trace) {
		t.Fatalf("DPDK gave %d verdicts for %d packets", len(verdicts), len(load.Trace))
	}
	keys, keyLen := load.Keys()
	classifier, err := acl.New(keyLen, load.KeyRules())
	testenv.Must(t, err)
	filter, err := acl.NewFilter(load.FilterRules())
	testenv.Must(t, err)
	results, winners := make([]uint32, len(load.Trace)), map[uint32]bool{}
	classifier.LookupBurst(keys, results)
	for i, h := range load.Trace {
		index, err := strconv.ParseUint(string(verdicts[i][1]), 10, 32)
		testenv.Must(t, err)
		if want, ofFrame := uint32(index)+1, filter.Lookup(h.Frame()); results[i] != want || ofFrame != want {
			t.Fatalf("%v: the classifier chose rule %d, the filter %d and DPDK %d", h, results[i], ofFrame, want)
		}
		winners[results[i]] = true
	}
	if !winners[0] || len(winners) < len(load.Rules)/2 {
		t.Errorf("the trace is too dull: %d rules of %d won, and misses is %v", len(winners), len(load.Rules), winners[0])
	}
}
