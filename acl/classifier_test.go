package acl_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/acl"
	"github.com/gopmd/gopmd/internal/testing/classbench"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func linearScan(rules []acl.Rule, key []byte) uint32 {
	var best *acl.Rule
	for i := range rules {
		if r := &rules[i]; (best == nil || r.Priority < best.Priority) && r.Matches(key) {
			best = r
		}
	}
	if best == nil {
		return 0
	}
	return best.Result
}

type fataler interface{ Fatalf(string, ...any) }

func checkLookups(t fataler, keyLen int, rules []acl.Rule, keys []byte) *acl.Classifier {
	c, err := acl.New(keyLen, rules)
	if err != nil {
		t.Fatalf("%v", err)
	}
	results := make([]uint32, len(keys)/keyLen)
	c.LookupBurst(keys, results)
	for i, got := range results {
		key := keys[i*keyLen:][:keyLen]
		if want := linearScan(rules, key); got != want || c.Lookup(key) != want || c.LookupPortable(key) != want {
			t.Fatalf("key %x: burst %d, alone %d, portable %d; want %d", key, got, c.Lookup(key), c.LookupPortable(key), want)
		}
	}
	return c
}

// shape says what kind of random rules to make.
type shape struct {
	keyLen, rules, ranges int
	masked                int    // percentage of bytes
	masks                 []byte // nil for any
	variety               int    // how many values a byte has: few make rules overlap
}

// make returns rules, and keys that lie in them, at their edges and just outside.
func (s shape) make(seed uint64, keyCount int) (rules []acl.Rule, keys []byte) {
	random := rand.New(rand.NewPCG(seed, 0))
	number := func(n int) []byte {
		b := make([]byte, n)
		for i := range b {
			b[i] = byte(random.IntN(s.variety) * 255 / (s.variety - 1))
		}
		return b
	}
	for i := range s.rules {
		n := s.keyLen - random.IntN(2)*random.IntN(s.keyLen+1)/4
		r := acl.Rule{Value: number(n), Mask: make([]byte, n), Priority: random.IntN(5) - 2, Result: uint32(i + 1)}
		for j := range r.Mask {
			if random.IntN(100) >= s.masked {
				continue
			}
			if r.Mask[j] = byte(random.Uint32()); s.masks != nil {
				r.Mask[j] = s.masks[random.IntN(len(s.masks))]
			}
		}
		for range random.IntN(s.ranges + 1) {
			n := min(s.keyLen, []int{1, 2, 2, 3, 4, 16}[random.IntN(6)])
			low, high := number(n), number(n)
			if copy(high, low[:random.IntN(n+1)]); bytes.Compare(low, high) > 0 {
				low, high = high, low
			}
			r.Ranges = append(r.Ranges, acl.Range{Offset: random.IntN(s.keyLen - n + 1), Low: low, High: high})
		}
		rules = append(rules, r)
	}
	for range keyCount {
		key := number(s.keyLen)
		if len(rules) > 0 {
			r := rules[random.IntN(len(rules))]
			for j, mask := range r.Mask {
				key[j] = key[j]&^mask | r.Value[j]&mask
			}
			for _, span := range r.Ranges {
				copy(key[span.Offset:], [][]byte{span.Low, span.High}[random.IntN(2)])
				key[span.Offset+len(span.Low)-1] += byte(random.IntN(3) - 1)
			}
			key[random.IntN(s.keyLen)] ^= byte(1 << random.IntN(24))
		}
		keys = append(keys, key...)
	}
	return rules, keys
}

func TestAgreesWithLinearScan(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		s := shape{
			keyLen:  rapid.SampledFrom([]int{1, 2, 3, 5, 13, 16, 37, 131, acl.MaxKeyLen}).Draw(t, "keyLen"),
			rules:   rapid.SampledFrom([]int{300, 40, 1000, 0, 1, 15, 16, 31}).Draw(t, "rules"),
			ranges:  rapid.SampledFrom([]int{2, 0, 1, acl.MaxRanges}).Draw(t, "ranges"),
			masked:  rapid.SampledFrom([]int{60, 20, 0, 3, 100}).Draw(t, "masked"),
			masks:   rapid.SampledFrom([][]byte{{0xff}, {0xff, 0xff, 0xf0, 0x80}, nil}).Draw(t, "masks"),
			variety: rapid.SampledFrom([]int{256, 2, 5}).Draw(t, "variety"),
		}
		rules, keys := s.make(rapid.Uint64().Draw(t, "seed"), 150)
		checkLookups(t, s.keyLen, rules, keys)
	})
}

func TestRuleMatches(t *testing.T) {
	r := acl.Rule{Value: []byte{0x1f}, Mask: []byte{0xf0}, Ranges: []acl.Range{{Offset: 1, Low: []byte{1, 0xf0}, High: []byte{3, 2}}}}
	for key, want := range map[string]bool{
		"\x10\x01\xf0": true, "\x1a\x02\x80": true, "\x1f\x03\x02": true,
		"\x20\x02\x00": false, "\x10\x01\xef": false, "\x10\x03\x03": false, "\x10\x02": false, "": false,
	} {
		if r.Matches([]byte(key)) != want {
			t.Errorf("key %x: want %v", key, want)
		}
	}
}

// Rules of these kinds make a single decision tree, or a trie, grow exponentially.
func TestMemoryIsBounded(t *testing.T) {
	for name, s := range map[string]shape{
		"one bit a byte":   {keyLen: 16, rules: 10_000, masked: 100, masks: []byte{1, 2, 4, 8, 16, 32, 64, 128}, variety: 256},
		"scattered bytes":  {keyLen: 130, rules: 10_000, masked: 4, masks: []byte{0xff}, variety: 256},
		"crossing ranges":  {keyLen: 12, rules: 10_000, ranges: 6, variety: 256},
		"all of them same": {keyLen: 12, rules: acl.MaxRules, variety: 2},
	} {
		rules, keys := s.make(1, 40)
		if trees, size := checkLookups(t, s.keyLen, rules, keys).Shape(); trees > 8 || size > 64<<20 {
			t.Errorf("%s: %d trees take %d bytes", name, trees, size)
		}
	}
}

func TestRefusesBadRulesAndKeepsTheOld(t *testing.T) {
	for _, keyLen := range []int{-1, 0, acl.MaxKeyLen + 1} {
		_, err := acl.New(keyLen, nil)
		testenv.WantError(t, err, "1 to 256 bytes")
	}
	old := []acl.Rule{{Value: []byte{1}, Mask: []byte{1}, Ranges: []acl.Range{{Low: []byte{1, 0, 1}, High: []byte{9, 0, 1}}}, Result: 7}}
	c, err := acl.New(4, old)
	testenv.Must(t, err)
	old[0].Value[0], old[0].Ranges[0].Low[0] = 0, 8 // it keeps no reference
	one, two := []byte{1}, []byte{2}
	for want, r := range map[string]acl.Rule{
		"one length":            {Value: one},
		"a key has only 4":      {Value: make([]byte, 5), Mask: make([]byte, 5)},
		"limit of 16":           {Ranges: make([]acl.Range, 17)},
		"at least a byte":       {Ranges: []acl.Range{{}}},
		"offset 4 is outside":   {Ranges: []acl.Range{{Offset: 4, Low: one, High: two}}},
		"offset -1 is outside":  {Ranges: []acl.Range{{Offset: -1, Low: one, High: two}}},
		"0x02 to 0x01 is empty": {Ranges: []acl.Range{{Low: two, High: one}}},
	} {
		testenv.WantError(t, c.Replace([]acl.Rule{{}, r}), "rule 1", want)
	}
	testenv.WantError(t, c.Replace(make([]acl.Rule, acl.MaxRules+1)), "limit of 100000")
	if got := c.Lookup([]byte{3, 0, 0, 0}); got != 7 {
		t.Errorf("got %d from the old rules", got)
	}
}

func TestTooFewKeysPanic(t *testing.T) {
	c, err := acl.New(4, []acl.Rule{{Result: 1}})
	testenv.Must(t, err)
	defer func() { testenv.WantText(t, fmt.Sprint(recover()), "fewer keys than results") }()
	c.LookupBurst(make([]byte, 7), make([]uint32, 2))
}

func TestBurstSeesOneSetOfRules(t *testing.T) {
	all := func(result uint32) (rules []acl.Rule) {
		for i := range 256 {
			rules = append(rules, acl.Rule{Value: []byte{byte(i)}, Mask: []byte{0xff}, Result: result})
		}
		return rules
	}
	c, err := acl.New(2, all(1))
	testenv.Must(t, err)
	const last = 100
	var readers sync.WaitGroup
	defer readers.Wait()
	for range 2 {
		readers.Go(func() {
			_, keys := shape{keyLen: 2, variety: 256}.make(1, 200)
			for results := make([]uint32, 200); results[0] != last; {
				if c.LookupBurst(keys, results); slices.Min(results) != slices.Max(results) || results[0] == 0 {
					t.Errorf("one burst gave %v", results)
					return
				}
			}
		})
	}
	for result := range uint32(last) {
		testenv.Must(t, c.Replace(all(result+1)))
	}
}

func BenchmarkClassifier(b *testing.B) {
	for _, kind := range []classbench.Kind{classbench.Router, classbench.Firewall} {
		for _, n := range []int{10, 1000, 10_000, acl.MaxRules} {
			load := classbench.Generate(kind, false, n, 1<<16)
			keys, keyLen := load.Keys()
			rules := load.KeyRules()
			c, err := acl.New(keyLen, rules)
			testenv.Must(b, err)
			b.Run(fmt.Sprint(kind.Name, "/", n, "/replace"), func(b *testing.B) {
				for b.Loop() {
					testenv.Must(b, c.Replace(rules))
				}
				_, size := c.Shape()
				b.ReportMetric(float64(size)/(1<<20), "MiB")
			})
			b.Run(fmt.Sprint(kind.Name, "/", n, "/lookup"), func(b *testing.B) {
				results := make([]uint32, 32)
				for i := 0; i < b.N; i += len(results) {
					c.LookupBurst(keys[i%len(load.Trace)*keyLen:], results)
				}
			})
		}
	}
}
