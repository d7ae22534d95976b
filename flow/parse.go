package flow

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/packet"
)

// MaxTextLen is the most bytes that Parse reads.
const MaxTextLen = 64 << 10

// Parse reads a rule in the syntax of DPDK's testpmd, and returns it in canonical
// form. The text is what follows "flow create PORT":
//
//	ingress pattern eth / ipv4 / udp dst is 53 / end actions count / drop / end
//
// An error names the word at fault, and what could stand there.
func Parse(text string) (Rule, error) {
	if len(text) > MaxTextLen {
		return Rule{}, fmt.Errorf("a rule of %d bytes is longer than the limit of %d", len(text), MaxTextLen)
	}
	p := parser{words: splitWords(text)}
	p.attributes()
	p.pattern()
	p.choose("what follows a pattern", "actions")
	p.actions()
	if p.next() != "" {
		p.failf("follows the end of the actions: remove it, or give it as another rule")
	}
	if p.err != nil {
		return Rule{}, p.err
	}
	return p.rule.Canonical()
}

// splitWords leaves out comments, and the backslashes that continue a line.
func splitWords(text string) (words []string) {
	endsLine := func(r rune) bool { return r == '\n' || r == '\r' }
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(text, "\ufeff"), endsLine) {
		line, _, _ = strings.Cut(line, "#")
		words = append(words, strings.Fields(strings.TrimSuffix(strings.TrimSpace(line), `\`))...)
	}
	return words
}

// A parser keeps its first error, after which it reads only empty words.
type parser struct {
	words []string
	read  int // how many words; one more at the end of the text
	rule  Rule
	err   error
}

// next returns a word in lower case, or "" at the end.
func (p *parser) next() string {
	if p.read = min(p.read, len(p.words)) + 1; p.read > len(p.words) || p.err != nil {
		return ""
	}
	return strings.ToLower(p.words[p.read-1])
}

// failf blames the word that was read last.
func (p *parser) failf(format string, args ...any) { p.failAt(p.read, fmt.Sprintf(format, args...)) }

func (p *parser) failAt(position int, problem string) {
	if p.err != nil {
		return
	}
	where := "at the start"
	if position > 1 {
		where = fmt.Sprintf("after %.64q", strings.Join(p.words[max(0, position-3):position-1], " "))
	}
	p.err = fmt.Errorf("%.64q %s %s", p.words[position-1], where, problem)
}

// reject says that the last word is not what was wanted, or is missing.
func (p *parser) reject(wanted, remedy string) {
	switch {
	case p.err != nil:
	case len(p.words) == 0:
		p.err = errors.New(`the rule is empty: write one such as "ingress pattern eth / ipv4 / end actions drop / end"`)
	case p.read > len(p.words):
		p.err = fmt.Errorf("the rule stops at %.64q, without %s: %s", p.words[len(p.words)-1], wanted, remedy)
	case p.words[p.read-1] != "/" && strings.Contains(p.words[p.read-1], "/"):
		p.failf(`is not %s: put spaces around each "/", and write a network as in "dst spec 10.0.0.0 dst prefix 8"`, wanted)
	default:
		p.failf("is not %s: %s", wanted, remedy)
	}
}

// choose reads one of some words. It returns "" if it fails.
func (p *parser) choose(wanted string, words ...string) string {
	word := p.next()
	if slices.Contains(words, word) {
		return word
	}
	list := `"` + strings.Join(words, `", "`) + `"`
	if i := strings.LastIndex(list, ", "); i >= 0 {
		list = list[:i] + " or" + list[i+1:]
	}
	p.reject(wanted, "write "+list)
	return ""
}

func (p *parser) number(most uint32) uint32 { return p.numberIn(p.next(), most, "") }

// numberIn reads a word as C does: 0x starts a hexadecimal number, and 0 an octal one.
func (p *parser) numberIn(word string, most uint32, orElse string) uint32 {
	n, err := strconv.ParseUint(strings.TrimPrefix(word, "+"), 0, 32)
	if err != nil || n > uint64(most) {
		if len(word) > 1 && word[0] == '0' && word[1] != 'x' {
			orElse += ", without the leading 0 that makes it octal"
		}
		p.reject("a valid number", fmt.Sprintf("write 0 to %d%s", most, orElse))
		return 0
	}
	return uint32(n)
}

func (p *parser) attributes() {
	for {
		switch p.choose("a supported attribute", "ingress", "priority", "group", "pattern") {
		case "ingress":
		case "priority":
			p.rule.Priority = int(p.number(MaxPriority))
		case "group":
			if p.number(math.MaxUint32) != 0 {
				p.failf("is not a supported group: all rules are in group 0, so order them by priority")
			}
		default:
			return
		}
	}
}

func (p *parser) actions() {
	r, taken := &p.rule, []string(nil)
	for {
		if p.read < len(p.words) && strings.EqualFold(p.words[p.read], "passthru") {
			p.failAt(p.read+1, "is not supported, as only one rule acts on a packet: remove it, and the packet is delivered as usual")
		}
		action := p.choose("a supported action", "queue", "rss", "drop", "mark", "count", "void", "end")
		for _, earlier := range taken {
			if excludes(earlier, action) {
				p.failf("cannot go with the earlier action %q: remove one of them", earlier)
			}
		}
		switch action {
		case "", "end":
			return
		case "void":
			p.choose("the end of the action", "/")
			continue
		case "drop":
			r.Drop = true
			p.choose("the end of the action", "/")
		case "queue":
			r.Queues = []int{int(p.parameter("index", math.MaxUint16))}
		case "mark":
			r.Mark, r.Marked = p.parameter("id", MaxMark), true
		case "count":
			r.Count = true
			p.parameter("identifier", math.MaxUint32) // each rule has its own counter anyway
		case "rss":
			p.rss()
		}
		taken = append(taken, action)
	}
}

// excludes reports whether a rule cannot have both actions.
func excludes(a, b string) bool {
	both := func(words ...string) bool { return slices.Contains(words, a) && slices.Contains(words, b) }
	return a == b || both("queue", "rss", "drop") || both("drop", "mark")
}

// parameter reads the rest of an action that takes one number, which is 0 by default.
func (p *parser) parameter(name string, most uint32) (n uint32) {
	if p.choose("a parameter of the action", name, "/") == name {
		n = p.number(most)
		p.choose("the end of the action", "/")
	}
	return n
}

// hashTypes has testpmd's names. The first six are those that String writes.
var hashTypes = []struct {
	name   string
	fields packet.HashFields
}{
	{"ipv4", packet.HashIPv4}, {"ipv4-tcp", packet.HashTCPv4}, {"ipv4-udp", packet.HashUDPv4},
	{"ipv6", packet.HashIPv6}, {"ipv6-tcp", packet.HashTCPv6}, {"ipv6-udp", packet.HashUDPv6},
	{"ipv4-frag", packet.HashIPv4}, {"ipv4-other", packet.HashIPv4}, {"ipv6-frag", packet.HashIPv6}, {"ipv6-other", packet.HashIPv6},
	{"ip", packet.HashIPv4 | packet.HashIPv6}, {"tcp", packet.HashTCPv4 | packet.HashTCPv6}, {"udp", packet.HashUDPv4 | packet.HashUDPv6},
	{"all", packet.HashAll},
}

func (p *parser) rss() {
	for r, start := &p.rule, p.read; ; {
		switch p.choose("a parameter of rss", "queues", "types", "key", "key_len", "func", "level", "/") {
		case "queues":
			r.Queues = nil
			for word := p.next(); word != "end" && p.err == nil; word = p.next() {
				r.Queues = append(r.Queues, int(p.numberIn(word, math.MaxUint16, `, or "end" after the last queue`)))
			}
		case "types":
			r.HashFields = p.hashFields()
		case "key":
			var err error
			if r.HashKey, err = hex.DecodeString(strings.TrimPrefix(p.next(), "0x")); err != nil || len(r.HashKey) != HashKeyLen {
				p.reject("a key", fmt.Sprintf("write %d hexadecimal digits", 2*HashKeyLen))
			}
		case "key_len":
			if n := p.number(math.MaxUint32); n != HashKeyLen && (n != 0 || r.HashKey != nil) {
				p.failf("is not the length of a key: write %d", HashKeyLen)
			}
		case "func":
			p.choose("a supported hash function", "toeplitz", "default")
		case "level":
			p.choose("a supported level, as only the outer headers are hashed", "0", "1")
		default:
			if len(r.Queues) == 0 {
				p.failAt(start, `has no queues to spread over: list them, as in "rss queues 0 1 end"`)
			}
			return
		}
	}
}

func (p *parser) hashFields() (fields packet.HashFields) {
	var names []string
	for _, t := range hashTypes {
		names = append(names, t.name)
	}
	for {
		i := slices.Index(names, p.choose("a supported type of RSS", append(names, "end")...))
		if i < 0 {
			return fields
		}
		fields |= hashTypes[i].fields
	}
}
