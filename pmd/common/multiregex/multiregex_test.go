package multiregex

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gopmd/gopmd/internal/testing/regextest"
	"github.com/gopmd/gopmd/regexdev"
)

var everyGroup = [4]uint16{1, 2, 3}

func compile(t testing.TB, rules ...regexdev.Rule) *Set {
	t.Helper()
	set, err := Compile(rules)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func withoutSharedDFA(s *Scanner) *Scanner {
	s.credit = math.MinInt32
	return s
}

// The smallest caches fill every few bytes, which exercises the checkpoints.
func TestAgreesWithRegexp(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var total, filtered, shared int
	for range 150 {
		rules := regextest.Rules(r, 1+r.IntN(20))
		set, reference := compile(t, rules...), regextest.NewReference(rules)
		shared, filtered = shared+len(set.uncovered), filtered+len(rules)-len(set.uncovered)
		scanners := []*Scanner{set.newScanner(0), set.newScanner(1 << 15), withoutSharedDFA(set.newScanner(r.IntN(64)))}
		for range 12 {
			data, groups, limit := regextest.Input(r, r.IntN(1<<r.IntN(9))), everyGroup, 1<<r.IntN(16)
			if r.IntN(4) == 0 {
				groups = [4]uint16{3: 2}
			}
			want := reference.Scan(data, groups)
			total += len(want)
			// The shared DFA may give up at first, and gets further each time.
			for _, s := range slices.Repeat(scanners, 4) {
				if got, overflow := s.Scan(data, groups, limit); !slices.Equal(got, want[:min(limit, len(want))]) || overflow != (len(want) > limit) {
					t.Fatalf("rules %#v\nin %q, limit %d:\n got %v, overflow %v\nwant %v", rules, data, limit, got, overflow, want)
				}
			}
		}
	}
	if total < 10000 || filtered < 200 || shared < 200 {
		t.Errorf("too little was compared: %d matches, %d rules with a literal and %d without", total, filtered, shared)
	}
}

func FuzzAgreesWithRegexp(f *testing.F) {
	f.Add(`(a|ab)(c|bcd)*?\b[^\x00-\x{81}]`, []byte("abcd\x82 abc\xff"))
	f.Add(`(|a)+x[\d-z]\Q(\E`, []byte("aax-("))
	f.Fuzz(func(t *testing.T, pattern string, data []byte) {
		rules := []regexdev.Rule{{Pattern: pattern}}
		set, err := Compile(rules)
		// The reference folds Latin-1, and cannot close a group after an open \Q.
		if err != nil || strings.Contains(pattern, "i") || strings.LastIndex(pattern, `\Q`) > strings.LastIndex(pattern, `\E`) {
			return
		}
		if utf8.RuneCountInString(pattern) < len(pattern) {
			return // the reference repeats only the last byte of a character
		}
		got, _ := set.newScanner(0).Scan(data, everyGroup, len(data)+1)
		if want := regextest.NewReference(rules).Scan(data, everyGroup); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestMatchesBytes(t *testing.T) {
	for _, c := range []struct{ pattern, data, want string }{
		{`\x81`, "\xc2\x81\x81", "[{0 1 1} {0 2 1}]"},
		{"é", "\xe9 é", "[{0 2 2}]"},
		{`é+`, "éé é\xa9", "[{0 0 4} {0 5 2}]"},
		{`a€?b`, "ab a€b a\xe2\x82b", "[{0 0 2} {0 3 5}]"},
		{`\Q.é\E{2}`, ".é\xa9 .éé", "[{0 5 5}]"},
		{`\Qé.`, "éa é.", "[{0 4 3}]"},
		{`\xc3\xa9+`, "é\xa9", "[{0 0 3}]"},
		{"[\xe9]+", "\xe9\xe9", "[{0 0 2}]"},
		{`a.b`, "aéb a\xffb", "[{0 5 3}]"},
		{`(?i)\xe9`, "\xc9\xe9", "[{0 1 1}]"},
		{`(?i)[\x7f-\xff]`, "ksKS\xff", "[{0 4 1}]"},
		{`(?i)[^\xe0-\xef]`, "\xe1\xc1", "[{0 1 1}]"},
		{`[^\x00-\xff]`, "a\x00\xff", "[]"},
		{`[\0-\377]{2}`, "\x00\xff", "[{0 0 2}]"},
		{`\\x81`, `\x81`, "[{0 0 4}]"},
		{`a$`, "a\na\n", "[]"},
	} {
		got, _ := compile(t, regexdev.Rule{Pattern: c.pattern}).newScanner(0).Scan([]byte(c.data), everyGroup, 9)
		if fmt.Sprint(got) != c.want {
			t.Errorf("%#q in %q: got %v, want %s", c.pattern, c.data, got, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		pattern  string
		position int
		reason   string
	}{
		{`ab(?=c)`, 2, "lookaround"},
		{`é[(?=](?<!c)`, 7, "lookaround"},
		{`\\1(\xff)\1`, 9, "backreference"},
		{`a[bé]`, 3, "(?:é|x)"},
		{`[^a-é]`, 4, "one byte"},
		{`a(?>b)`, 1, "atomic"},
		{`[++]a++`, 5, "possessive"},
		{`a(?R)`, 1, "recursion"},
		{`a\pL`, 1, "Unicode"},
		{`a[b\x{100}]`, 3, "more than a byte"},
		{`a\400`, 1, "more than a byte"},
		{`a(b(c)`, 1, "never closed"},
		{`a[]`, 1, "never closed"},
		{`(a))`, 3, "closes nothing"},
		{`ab\`, 2, "backslash"},
		{`a[\xff-\x80]`, 2, "range"},
		{`a*|*`, 3, "missing argument"},
		{`a(?x)b`, 1, "unsupported"},
		{`a{1001}`, 1, "1000"},
		{`(?:abcdefghij){1000}`, 0, "lower the counts"},
		{strings.Repeat("(", 2000) + "a" + strings.Repeat(")", 2000), 0, "nests"},
		{strings.Repeat("a", maxPattern+1), maxPattern, "longer"},
		{`a*`, 0, "empty string"},
		{``, 0, "empty string"},
	} {
		_, err := Compile([]regexdev.Rule{{ID: 1, Pattern: "a"}, {ID: 7, Pattern: c.pattern}})
		if e, ok := errors.AsType[*regexdev.RuleError](err); !ok || e.ID != 7 || e.Position != c.position || !strings.Contains(e.Reason, c.reason) {
			t.Errorf("%#.40q: got %v, want position %d and %q", c.pattern, err, c.position, c.reason)
		}
	}
	for reason, rules := range map[string][]regexdev.Rule{
		"no rules":    nil,
		"this id":     {{Pattern: "a"}, {Pattern: "b"}},
		"group 4096":  {{Pattern: "a", Group: 4096}},
		"unknown bit": {{Pattern: "a", Flags: 8}},
		"at most":     make([]regexdev.Rule, maxRules+1),
	} {
		if _, err := Compile(rules); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %q", err, reason)
		}
	}
}

// Searching anew after each match, or backwards from each end, would take 2^35
// steps on these, and so outlast the test.
func TestQuadraticTraps(t *testing.T) {
	data := bytes.Repeat([]byte("a"), MaxLength)
	for pattern, want := range map[string]int{`a*b|a`: MaxLength, `ba*|a`: MaxLength, `(a+)+b`: 0, `aaaa.*`: 1} {
		if got, overflow := compile(t, regexdev.Rule{Pattern: pattern}).newScanner(0).Scan(data, everyGroup, MaxLength); len(got) != want || overflow {
			t.Errorf("%#q: %d matches, want %d", pattern, len(got), want)
		}
	}
}

// The rule's DFA has a million states, so the caches fill again and again.
func TestMemoryIsBounded(t *testing.T) {
	rules := []regexdev.Rule{{Pattern: `[a-z]{20}a[a-z]`}}
	s, r, data := compile(t, rules...).newScanner(1<<12), rand.New(rand.NewPCG(3, 4)), make([]byte, 8192)
	for i := range data {
		data[i] = "ab"[r.IntN(2)]
	}
	var got []regexdev.Match
	if n := testing.AllocsPerRun(3, func() { got, _ = s.Scan(data, everyGroup, 1000) }); n != 0 {
		t.Errorf("%v allocations per scan", n)
	}
	if !slices.Equal(got, regextest.NewReference(rules).Scan(data, everyGroup)) {
		t.Error("the matches differ from regexp's")
	}
	if cap(s.shared.words) != 1<<12 || cap(s.locator.words) != 1<<12 || cap(s.locator.checkpoints) < 10 {
		t.Errorf("caches of %d and %d words, and %d checkpoints", cap(s.shared.words), cap(s.locator.words), cap(s.locator.checkpoints))
	}
}
