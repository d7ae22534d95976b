package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/acl"
	"github.com/gopmd/gopmd/internal/testing/classbench"
)

func init() {
	for i, c := range []*aclCase{
		{kind: classbench.Router, rules: 1000}, {kind: classbench.Router, rules: 10_000},
		{kind: classbench.Firewall, rules: 1000}, {kind: classbench.Firewall, rules: 10_000},
	} {
		register(suite{
			name: fmt.Sprintf("acl-%s-%dk", c.kind.Name, c.rules/1000), order: 45 + i,
			prepare: c.chooseAlgorithm, ours: single(c.ours), reference: single(c.dpdk),
			rows: []row{{title: fmt.Sprintf("ACL of %d IPv4 %s rules, lookups", c.rules, c.kind.Name), unit: "M/s", wanted: "1.0x"}},
		})
	}
}

// Both sides go through a trace so many times, in dpdk-test-acl's default bursts.
const aclTrace, aclPasses, aclBurst = 1 << 16, 100, 256

type aclCase struct {
	kind      classbench.Kind
	rules     int
	algorithm []string // DPDK's option for its fastest
}

func (c *aclCase) load() classbench.Load {
	return classbench.Generate(c.kind, false, c.rules, aclTrace)
}

func (c *aclCase) ours(l *lab) (rate float64, _ error) {
	load := c.load()
	keys, keyLen := load.Keys()
	classifier, err := acl.New(keyLen, load.KeyRules())
	if err != nil {
		return 0, err
	}
	results := make([]uint32, aclBurst)
	_, err = ringRate(1, l.cpus[1:], func([]uint64) {
		start := time.Now()
		for range aclPasses {
			for burst := range slices.Chunk(keys, aclBurst*keyLen) {
				classifier.LookupBurst(burst, results)
			}
		}
		rate = aclPasses * aclTrace / time.Since(start).Seconds() / 1e6
	})
	if slices.Max(results) == 0 {
		return 0, errors.New("no key matched")
	}
	return rate, err
}

// chooseAlgorithm tries DPDK's default, and those that it does not take unasked.
func (c *aclCase) chooseAlgorithm(l *lab) error {
	options := [][]string{nil, {"--alg=scalar"}}
	if cpu.X86.HasAVX2 {
		options = append(options, []string{"--alg=sse"}, []string{"--alg=avx2"})
	}
	if cpu.X86.HasAVX512BW {
		options = append(options, []string{"--alg=avx512x16"}, []string{"--alg=avx512x32"})
	}
	var best []string
	var fastest float64
	for _, c.algorithm = range options {
		rate, err := c.dpdk(l)
		if err != nil {
			return err
		}
		if rate > fastest {
			best, fastest = c.algorithm, rate
		}
	}
	c.algorithm = best
	return nil
}

var aclRateLine = regexp.MustCompile(`(\d+\.\d+) pkt/sec`)

func (c *aclCase) dpdk(l *lab) (float64, error) {
	output, err := c.load().RunDPDK("dpdk-test-acl", l.dir, []string{"--in-memory", "--force-max-simd-bitwidth=512", "-l", fmt.Sprint(l.cpus[1])},
		append([]string{"--verbose=0", "--bldcat=1", fmt.Sprint("--iter=", aclPasses), fmt.Sprint("--tracestep=", aclBurst)}, c.algorithm...)...)
	if err != nil {
		return 0, err
	}
	m := aclRateLine.FindSubmatch(output)
	if m == nil {
		return 0, fmt.Errorf("dpdk-test-acl printed no rate: %s", output)
	}
	rate, err := strconv.ParseFloat(string(m[1]), 64)
	return rate / 1e6, err
}
