// Package regextest makes random rules and inputs, and finds their matches with
// Go's regexp, for tests and benchmarks to compare with.
package regextest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gopmd/gopmd/regexdev"
)

// Reference loops over rules with Go's regexp, reading patterns and inputs as
// Latin-1. Unlike a device, it folds the case of Latin-1's letters.
type Reference struct {
	rules    []regexdev.Rule
	compiled []*regexp.Regexp
}

// NewReference panics if a rule does not compile.
func NewReference(rules []regexdev.Rule) Reference {
	r := Reference{rules: rules}
	for _, rule := range rules {
		flags := ""
		for bit, letter := range "ism" {
			if rule.Flags>>bit&1 != 0 {
				flags += string(letter)
			}
		}
		r.compiled = append(r.compiled, regexp.MustCompile("(?"+flags+":"+string(latin1([]byte(rule.Pattern)))+")"))
	}
	return r
}

func latin1(data []byte) (text []byte) {
	for _, b := range data {
		text = utf8.AppendRune(text, rune(b))
	}
	return text
}

// Scan returns the matches of the rules in the groups, by start and then rule id.
func (r Reference) Scan(data []byte, groups [4]uint16) (matches []regexdev.Match) {
	text := latin1(data)
	for i, rule := range r.rules {
		if !slices.Contains(groups[:], cmp.Or(rule.Group, 1)) {
			continue
		}
		for _, m := range r.compiled[i].FindAllIndex(text, -1) {
			matches = append(matches, regexdev.Match{Rule: rule.ID, Start: utf8.RuneCount(text[:m[0]]), Length: utf8.RuneCount(text[m[0]:m[1]])})
		}
	}
	slices.SortFunc(matches, func(a, b regexdev.Match) int { return cmp.Or(a.Start-b.Start, cmp.Compare(a.Rule, b.Rule)) })
	return matches
}

func pick(r *rand.Rand, from ...string) string { return from[r.IntN(len(from))] }

// Rules returns rules in groups 0 to 3 that use all of the syntax, over so few
// bytes that they often match an Input.
func Rules(r *rand.Rand, n int) (rules []regexdev.Rule) {
	for i := range n {
		// One part that needs a byte keeps the rule from matching the empty string.
		pattern := expression(r, r.IntN(4)) + atom(r) + pick(r, "", "", "+", "+?", "{1,3}") + expression(r, r.IntN(4))
		if r.IntN(5) == 0 {
			pattern += "|" + atom(r) + expression(r, 2)
		}
		rules = append(rules, regexdev.Rule{ID: uint32(n-i) * 0x01000193, Group: uint16(r.IntN(4)), Pattern: pattern, Flags: regexdev.Flags(r.IntN(8))})
	}
	return rules
}

func atom(r *rand.Rand) string {
	return pick(r, "a", "b", "k", "A", "abk", "abab", "kAb1 ab", `\x81`, "\x81", `\201\x{a1}a`, `\n`, " ", ".", `\w`, `\W`, `\d`, `\s`,
		"[ab]", "[^a]", `[\x7f-\xa1]`, `[^\x00-\x80]`, `[]a-]`, `[[:upper:]\x00]`, `\Qa]\E`, "(?:abk|bab)", "(?i:aBk)", "(?s:.)")
}

func expression(r *rand.Rand, depth int) string {
	if depth == 0 {
		return pick(r, "", "", "", "", atom(r), atom(r), atom(r), pick(r, "^", "$", `\b`, `\B`, `\A`, `\z`, "(?m:^)"))
	}
	a, b := expression(r, depth-1), expression(r, depth-1)
	return pick(r, a+b, fmt.Sprintf("(%s|%s)", a, b), fmt.Sprintf("(?:%s)%s", a, pick(r, "*", "+", "?", "*?", "+?", "??", "{2}", "{0,3}", "{2,}?")))
}

// Input returns n bytes.
func Input(r *rand.Rand, n int) []byte {
	var text strings.Builder
	for text.Len() < n {
		text.WriteString(pick(r, "a", "a", "b", "k", "A", "K", "1", " ", "\n", "]", "\x00", "\x81", "\xa1", "abk", "abab", "kAb1 ab", "\x81\xa1a"))
	}
	return []byte(text.String()[:n])
}
