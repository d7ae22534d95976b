package multiregex

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/regextest"
	"github.com/gopmd/gopmd/regexdev"
)

// sparseInput is mostly dots, so that runs and gaps cross the rows' words.
func sparseInput(r *rand.Rand, n int) []byte {
	data := bytes.Repeat([]byte("."), n)
	for range r.IntN(1 + n>>r.IntN(6)) {
		data[r.IntN(n)] = "aabbA \n\xff"[r.IntN(8)]
	}
	return data
}

// For these rules the sieve is exact, so its markers must be just the positions
// at which regexp can end a match. More would only be slow, which no other test sees.
func TestSieveMarksTheEnds(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for _, pattern := range []string{
		`a.*b`, `(?s)a.+`, `a.{0,3}`, `a.{2,9}`, `a[^b]{0,62}`, `a.{0,63}`, `a.{0,64}`, `(?s)b.{64,150}`, `(?i)a\W?\xff`,
		`(?:a|b\.|\n(?:a|\.\.))\.`, `a(?:\.\.){1,3}`, `\b.\B.`, `^.`, `(?m)^\.+a`, `ab{0}\.`,
	} {
		s, marked := compile(t, regexdev.Rule{Pattern: pattern}).newScanner(0), 0
		atEnd := regextest.NewReference([]regexdev.Rule{{Pattern: "(?:" + pattern + `)\z`}})
		for range 30 {
			data := sparseInput(r, r.IntN(260))
			s.sieve.fill(data)
			w := s.sieve.narrow(&s.set.rules[0])
			for end := range len(data) + 1 {
				got, want := w.end != 0 && s.sieve.markers[end/64]>>(end%64)&1 != 0, atEnd.Scan(data[:end], everyGroup) != nil
				if got != want {
					t.Fatalf("%#q in %q: a marker at %d is %v", pattern, data, end, got)
				}
				if got {
					marked++
				}
			}
		}
		if marked == 0 {
			t.Errorf("%#q never matched", pattern)
		}
	}
}

func TestBlurredRulesAgreeWithRegexp(t *testing.T) {
	var rules []regexdev.Rule
	for id, pattern := range []string{
		`a.{70}`, `b.{65,67}\.$`, `(?:a\.|\.\.)+b`, `(?:\b|a)+\.`, `a(?:b|.{1,5}){2,}\n`, `a.{6}b`,
		strings.Repeat(`(?:a\.|\.?`, 2*deepestFork) + "b" + strings.Repeat(")", 2*deepestFork),
		strings.Repeat(`(?:\.`, 2*deepestFork) + strings.Repeat(")?", 2*deepestFork) + "a",
	} {
		rules = append(rules, regexdev.Rule{ID: uint32(id), Pattern: pattern})
	}
	s, reference, r := withoutSharedDFA(compile(t, rules...).newScanner(1<<8)), regextest.NewReference(rules), rand.New(rand.NewPCG(7, 8))
	matched := map[uint32]bool{}
	for range 300 {
		data := sparseInput(r, r.IntN(1<<r.IntN(12)))
		got, _ := s.Scan(data, everyGroup, MaxLength)
		if want := reference.Scan(data, everyGroup); !slices.Equal(got, want) {
			t.Fatalf("in %q:\n got %v\nwant %v", data, got, want)
		}
		for _, m := range got {
			matched[m.Rule] = true
		}
	}
	if len(matched) != len(rules) {
		t.Errorf("only the rules %v matched", matched)
	}
}

// No DFA can hold these rules together. The scanner must stop building one, and
// still spare the rules that do not match from reading the input.
func TestManyRulesWithoutLiterals(t *testing.T) {
	r := rand.New(rand.NewPCG(9, 10))
	var rules []regexdev.Rule
	for id := range uint32(1000) {
		rules = append(rules, regexdev.Rule{ID: id, Pattern: fmt.Sprintf(`\x%02x\x%02x.*\x%02x[\x%02x-\xff]`, r.IntN(256), r.IntN(256), r.IntN(256), r.IntN(256))})
	}
	s, random, data := compile(t, rules...).NewScanner(), rand.NewChaCha8([32]byte{}), make([]byte, MaxLength)
	var located, matched, sweeps int
	scan := func(n int) {
		_, _ = random.Read(data[:n])
		s.shared.work = 0
		matches, _ := s.Scan(data[:n], everyGroup, MaxLength)
		located, matched, sweeps = located+len(s.candidates), matched+len(matches), sweeps+min(s.shared.work, 1)
	}
	for range 200 {
		scan(1500)
	}
	sweeps = 0
	if n := testing.AllocsPerRun(200, func() { scan(1500) }); n != 0 || sweeps > 10 || matched == 0 || located > matched {
		t.Errorf("%v allocations per scan, %d tries at the shared DFA, and %d rules located for %d matches", n, sweeps, located, matched)
	}
	s.sieve.fill(data)
	if size := 8 * (cap(s.sieve.atLeast) + cap(s.sieve.rows) + cap(s.sieve.markers)); size > 17<<20 {
		t.Errorf("the sieve takes %d bytes", size)
	}
}
