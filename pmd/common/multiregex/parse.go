package multiregex

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gopmd/gopmd/regexdev"
)

// privateUse is added to the bytes above ASCII to make runes of them. There,
// unlike in Latin-1, they have no case for the parser to fold.
const privateUse = 0xe000

func runeOf(b int) rune {
	if b >= utf8.RuneSelf {
		return privateUse + rune(b)
	}
	return rune(b)
}

// translation is a pattern over bytes, rewritten for regexp/syntax.
type translation struct {
	rule   regexdev.Rule
	text   []byte
	origin []int // for each byte of text, its position in the pattern
}

func refuse(rule regexdev.Rule, position int, format string, args ...any) error {
	return &regexdev.RuleError{ID: rule.ID, Position: position, Reason: fmt.Sprintf(format, args...)}
}

func parse(rule regexdev.Rule) (*syntax.Regexp, error) {
	if len(rule.Pattern) > maxPattern {
		return nil, refuse(rule, maxPattern, "the pattern is longer than %d bytes; split the rule", maxPattern)
	}
	if rule.Flags >= regexdev.Multiline<<1 {
		return nil, refuse(rule, 0, "the flags %#x have an unknown bit", rule.Flags)
	}
	t := translation{rule: rule}
	if err := t.translate(); err != nil {
		return nil, err
	}
	re, err := syntax.Parse(string(t.text), t.flags())
	if fault, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, t.explain(fault)
	}
	return re, err
}

func (t *translation) flags() syntax.Flags {
	flags := syntax.Perl &^ syntax.UnicodeGroups
	if t.rule.Flags&regexdev.Caseless != 0 {
		flags |= syntax.FoldCase
	}
	if t.rule.Flags&regexdev.DotAll != 0 {
		flags |= syntax.DotNL
	}
	if t.rule.Flags&regexdev.Multiline != 0 {
		flags &^= syntax.OneLine
	}
	return flags
}

func (t *translation) emit(position int, text string) {
	t.text = append(t.text, text...)
	for range len(text) {
		t.origin = append(t.origin, position)
	}
}

var (
	numericEscape = regexp.MustCompile(`^\\(?:x([[:xdigit:]]{2})|x\{([[:xdigit:]]+)\}|([0-7]{3}))`)
	namedClass    = regexp.MustCompile(`^(?:\[:\^?[a-z]+:\]|\\[dswDSW])`)
)

// character reads the byte or escape at a position. It returns its translation,
// its size in the pattern, and whether it stands for a byte above ASCII.
func (t *translation) character(at int) (text string, size int, high bool, err error) {
	rest := t.rule.Pattern[at:]
	if wide := t.wide(at); wide != "" { // in a class; elsewhere, literal has taken it
		return "", 0, false, refuse(t.rule, at, `a class matches one byte, and %q has %d; write alternatives, as in (?:%[1]s|x), or bytes, as in \x%[3]x`, wide, len(wide), wide[0])
	}
	if rest[0] != '\\' || len(rest) == 1 {
		return string(runeOf(int(rest[0]))), 1, rest[0] >= utf8.RuneSelf, nil
	}
	m := numericEscape.FindStringSubmatch(rest)
	if m == nil {
		return `\` + string(runeOf(int(rest[1]))), 2, false, nil
	}
	digits, base := m[1]+m[2], 16
	if digits == "" {
		digits, base = m[3], 8
	}
	b, err := strconv.ParseUint(digits, base, 8)
	if err != nil {
		return "", 0, false, refuse(t.rule, at, "%.20q is more than a byte; write each byte of its encoding", m[0])
	}
	return fmt.Sprintf(`\x{%x}`, runeOf(int(b))), len(m[0]), b >= utf8.RuneSelf, nil
}

// wide returns the character at a position, if UTF-8 gives it several bytes.
func (t *translation) wide(at int) string {
	if _, size := utf8.DecodeRuneInString(t.rule.Pattern[at:]); size > 1 {
		return t.rule.Pattern[at:][:size]
	}
	return ""
}

// literal translates the character at a position, and returns its size. A wide one
// becomes a group, so that a repeat applies to all its bytes.
func (t *translation) literal(at int, open, end string) int {
	wide := t.wide(at)
	if wide == "" {
		t.emit(at, string(runeOf(int(t.rule.Pattern[at]))))
		return 1
	}
	t.emit(at, open)
	for _, b := range []byte(wide) {
		t.emit(at, string(runeOf(int(b))))
	}
	t.emit(at, end)
	return len(wide)
}

// translate also pairs the parentheses, as the parser does not say which is at fault.
func (t *translation) translate() (err error) {
	var open []int
	for at, pattern := 0, t.rule.Pattern; at < len(pattern); {
		switch rest := pattern[at:]; {
		case rest[0] == '[':
			if at, err = t.class(at); err != nil {
				return err
			}
			continue
		case strings.HasPrefix(rest, `\Q`):
			end := len(rest)
			if i := strings.Index(rest, `\E`); i >= 0 {
				end = i + 2
			}
			for end += at; at < end; {
				at += t.literal(at, `\E(?:`, `)\Q`)
			}
			continue
		case rest[0] >= utf8.RuneSelf:
			at += t.literal(at, "(?:", ")")
			continue
		case rest[0] == '(':
			open = append(open, at)
		case rest[0] == ')' && len(open) == 0:
			return refuse(t.rule, at, `this ) closes nothing; write \) for the byte`)
		case rest[0] == ')':
			open = open[:len(open)-1]
		}
		text, size, _, err := t.character(at)
		if err != nil {
			return err
		}
		t.emit(at, text)
		at += size
	}
	if len(open) > 0 {
		return refuse(t.rule, open[len(open)-1], `this ( is never closed; write \( for the byte`)
	}
	return nil
}

// class translates the bracketed class at start, and returns where it ends.
func (t *translation) class(start int) (int, error) {
	pattern, first := t.rule.Pattern, start+1
	if strings.HasPrefix(pattern[first:], "^") {
		first++
	}
	t.emit(start, pattern[start:first])
	for at := first; at < len(pattern); {
		if pattern[at] == ']' && at > first {
			t.emit(at, "]")
			return at + 1, nil
		}
		if name := namedClass.FindString(pattern[at:]); name != "" {
			t.emit(at, name)
			at += len(name)
			continue
		}
		text, size, fromHigh, err := t.character(at)
		if err != nil {
			return 0, err
		}
		t.emit(at, text)
		if at += size; at+1 >= len(pattern) || pattern[at] != '-' || pattern[at+1] == ']' {
			continue
		}
		text, size, toHigh, err := t.character(at + 1)
		if err != nil {
			return 0, err
		}
		if toHigh && !fromHigh { // leave out the runes between, some of which fold to k and s
			t.emit(at, `-\x7f`+string(runeOf(utf8.RuneSelf)))
		}
		t.emit(at, "-"+text)
		at += 1 + size
	}
	return 0, refuse(t.rule, start, `this [ is never closed; write \[ for the byte`)
}

// unsupported names the constructs of PCRE that people most often bring.
var unsupported = []struct {
	start *regexp.Regexp
	name  string
}{
	{regexp.MustCompile(`^\(\?<?[=!]`), "lookaround"},
	{regexp.MustCompile(`^(?:\\[1-9gk]|\(\?P=)`), "a backreference"},
	{regexp.MustCompile(`^\(\?>`), "an atomic group"},
	{regexp.MustCompile(`^(?:[*+?]|\{[0-9,]+\})\+`), "a possessive repeat"},
	{regexp.MustCompile(`^\(\?(?:[R0-9&]|P>)`), "recursion"},
	{regexp.MustCompile(`^\(\?\(`), "a condition"},
	{regexp.MustCompile(`^\\[pPX]`), "a Unicode class"},
}

// explain finds where a fault is. The parser gives only its text, which may also
// stand harmlessly earlier: the place is the first at which a prefix fails alike.
func (t *translation) explain(fault *syntax.Error) error {
	const mostTries = 64
	text, at := string(t.text), 0
	switch fault.Code {
	case syntax.ErrLarge, syntax.ErrNestingDepth:
		return refuse(t.rule, 0, "%v; split the rule", fault.Code)
	case syntax.ErrTrailingBackslash:
		return refuse(t.rule, len(t.rule.Pattern)-1, `the pattern ends in a backslash; write \\ for the byte`)
	}
	for from, try := 0, 0; try < mostTries; from, try = at+1, try+1 {
		i := strings.Index(text[from:], fault.Expr)
		if i < 0 {
			break
		}
		at = from + i
		_, err := syntax.Parse(text[:at+len(fault.Expr)], t.flags())
		if again, ok := errors.AsType[*syntax.Error](err); ok && *again == *fault {
			break
		}
	}
	position := t.origin[at]
	rest := t.rule.Pattern[position:]
	for _, u := range unsupported {
		if construct := u.start.FindString(rest); construct != "" {
			return refuse(t.rule, position, "%s (%#.20q) is not supported; rewrite the rule without it", u.name, construct)
		}
	}
	if fault.Code == syntax.ErrInvalidRepeatSize {
		return refuse(t.rule, position, "%v at %#.20q; counts ascend, and multiply to 1000 at most", fault.Code, rest)
	}
	return refuse(t.rule, position, "%v at %#.20q", fault.Code, rest)
}
