package regexdev

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
)

// MaxGroup is the highest group.
const MaxGroup = 4095

// Rule is a regular expression over bytes.
type Rule struct {
	ID uint32 // reported with its matches; no two rules of a set share one
	// Group, from 1 to MaxGroup, lets an operation choose rules. Zero means 1.
	Group uint16
	// Pattern has the syntax of package regexp, but each of its bytes, and each
	// escape up to \xff, stands for one byte.
	Pattern string
	Flags   Flags
}

// Flags change how a whole pattern is read.
type Flags uint32

// The flags, with their letters.
const (
	Caseless  Flags = 1 << iota // i: ASCII letters match in either case
	DotAll                      // s: a dot matches \n too
	Multiline                   // m: ^ and $ match at each \n too
)

// flagLetters is in the order of the bits.
const flagLetters = "ism"

// RuleSet holds rules in either form or in both. A device takes the one it can.
type RuleSet struct {
	// Rules are for a device that compiles them itself, as the software one does.
	Rules []Rule
	// Compiled is the output of an accelerator's own compiler.
	Compiled []byte
}

// RuleError says why a rule was refused.
type RuleError struct {
	ID uint32
	// Position is the number of pattern bytes before the fault. It is 0 if the
	// fault is the whole rule's.
	Position int
	Reason   string
}

func (e *RuleError) Error() string {
	return fmt.Sprintf("rule %d, position %d: %s", e.ID, e.Position, e.Reason)
}

const maxLine = 1 << 20

// ReadRules reads lines of ID,/PATTERN/FLAGS, skipping blank ones and those that
// start with #. A space and a # after the flags start a comment, which may hold
// anything. The pattern ends at the last slash before that, and is checked only when
// a device loads it. The flags are any of i, s and m.
func ReadRules(r io.Reader) (rules []Rule, err error) {
	lines, number := bufio.NewScanner(r), 1
	lines.Buffer(nil, maxLine)
	for ; lines.Scan(); number++ {
		line := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		if strings.ContainsAny(line, "\x00\r") {
			return nil, fmt.Errorf(`line %d has a NUL or a lone carriage return: save the file as UTF-8 with LF or CRLF line ends, and write those bytes as \x00 and \r`, number)
		}
		if line == "" || line[0] == '#' {
			continue
		}
		rule, err := parseRule(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		rules = append(rules, rule)
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d is longer than %d bytes: give each rule a line", number, maxLine)
	}
	return rules, lines.Err()
}

func parseRule(line string) (Rule, error) {
	number, rest, _ := strings.Cut(line, ",")
	rest, opened := strings.CutPrefix(strings.TrimSpace(rest), "/")
	if !opened || !strings.Contains(rest, "/") {
		return Rule{}, fmt.Errorf("%.60q is not ID,/PATTERN/FLAGS or a # comment", line)
	}
	id, err := strconv.ParseUint(strings.TrimSpace(number), 10, 32)
	if err != nil {
		return Rule{}, fmt.Errorf("the id %.60q is not a whole number from 0 to 4294967295", number)
	}
	end, err := patternEnd(rest)
	if err != nil {
		return Rule{}, fmt.Errorf(`rule %d %w; if that slash is part of the pattern, write \/`, id, err)
	}
	rule := Rule{ID: uint32(id), Pattern: rest[:end]}
	flags, _, _ := strings.Cut(rest[end+1:], "#")
	for _, letter := range strings.Join(strings.Fields(flags), "") {
		bit := strings.IndexRune(flagLetters, letter|0x20)
		if bit < 0 {
			return Rule{}, fmt.Errorf(`rule %d has the flag %q: the flags are i, s and m, a comment starts with #, and a slash in a pattern may be written \/`, id, letter)
		}
		rule.Flags |= 1 << bit
	}
	return rule, nil
}

var (
	// slashOrQuoted finds the slashes that are neither escaped nor in a class.
	slashOrQuoted = regexp.MustCompile(`/|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]`)
	// These match what follows a slash.
	comment      = regexp.MustCompile(`^(?:[\pL\s\pZ]*[\s\pZ]#\s|(?i:[ism\s\pZ])*[\s\pZ]#)`)
	tightComment = regexp.MustCompile(`^(?i:[ism])*#`)
	otherText    = regexp.MustCompile(`^(?i:[ism])*(?:\s+(?://|/\*|;|--)\s|\s*[,;\s]\s*\d+\s*,\s*/|[,;\t]\s*"?https?://)`)
)

// patternEnd returns the index of the slash that closes a pattern. Where an earlier
// one than the last may be meant, a guess would give a rule that never matches.
func patternEnd(text string) (int, error) {
	last := strings.LastIndexByte(text, '/')
	for _, found := range slashOrQuoted.FindAllStringIndex(text[:last], -1) {
		switch at, after := found[0], text[found[1]:]; {
		case text[at] != '/':
		case comment.MatchString(after):
			return at, nil
		case tightComment.MatchString(after):
			return 0, fmt.Errorf("may end before %.20q: put a space before the # of a comment", after)
		case otherText.MatchString(after):
			return 0, fmt.Errorf("may end before %.20q: give each rule a line, and start a comment with #", after)
		}
	}
	return last, nil
}
