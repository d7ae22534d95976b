// Package multiregex finds the matches of many regular expressions in bytes.
// Each rule's are those of regexp's FindAllIndex, but take linear time.
//
// A scan first finds which rules can match, and where: by a literal that every
// match must hold (filter.go), or, for the rules without one, by a lazily built
// DFA that they share (dfa.go). If that has too many states, a pair of bytes
// takes the literal's place (pair.go). When many rules remain, a bit-parallel
// sieve drops most of them (plan.go, sieve.go). Then each remaining rule's own
// DFA locates its matches (locate.go).
//
// The DFAs run backwards, so the state at a position says which instructions can
// still reach a match from there. That gives every start directly, and lets a
// forward walk take the preferred branch at each choice without backtracking.
package multiregex

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"regexp/syntax"

	"github.com/gopmd/gopmd/regexdev"
)

// MaxLength is the longest input.
const MaxLength = 256 << 10

const (
	maxRules    = 1 << 17
	maxPattern  = 64 << 10 // bytes
	maxRuleSize = 8 << 10  // instructions
	maxSetSize  = 4 << 20
	unbounded   = MaxLength // as the length of a match
)

// Set is a compiled set of rules. It never changes, so Scanners may share it.
type Set struct {
	rules     []rule
	insts     []inst     // of all the rules
	preds     [][]uint32 // for each, those that lead to it
	byteSets  []byteSet
	forks     [][][]stage // for each, its branches
	filters   [2]filter   // of narrow and of wide grams
	uncovered []uint32    // the rules without a literal
	shared    machine     // of those
	cohorts   []cohort    // the same rules, for when that DFA is too large
	members   []member    // of the cohorts' pairs
}

type rule struct {
	id      uint32
	group   uint16
	start   uint32 // instruction
	longest int    // match
	machine machine
	stages  []stage
}

type opcode uint8

const (
	opFail   opcode = iota
	opMatch         // ends a match
	opByte          // takes a byte of byteSets[arg]
	opSplit         // prefers out to arg
	opAssert        // needs the syntax.EmptyOp bits in arg
)

type inst struct {
	op       opcode
	out, arg uint32
	starts   uint32 // 1 + the index of the rule that starts here, or 0
}

type byteSet [4]uint64

func (s *byteSet) has(b byte) bool { return s[b/64]>>(b%64)&1 != 0 }
func (s *byteSet) add(b byte)      { s[b/64] |= 1 << (b % 64) }

func (s *byteSet) size() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

func (s *byteSet) addAll(other byteSet) {
	for i, word := range other {
		s[i] |= word
	}
}

// Compile returns a *regexdev.RuleError for the first rule that it refuses.
func Compile(rules []regexdev.Rule) (*Set, error) {
	if len(rules) == 0 {
		return nil, errors.New("there are no rules: give at least one")
	}
	if len(rules) > maxRules {
		return nil, fmt.Errorf("there are %d rules: a set holds at most %d", len(rules), maxRules)
	}
	c := compiler{Set: new(Set), setIndex: map[byteSet]uint32{}, ids: map[uint32]bool{}}
	for _, r := range rules {
		if err := c.add(r); err != nil {
			return nil, err
		}
	}
	c.link()
	var sets, matches []uint32
	c.uncovered = fillFilters(&c.filters, c.needs)
	for _, i := range c.uncovered {
		sets, matches = append(sets, c.setsOf[i]...), append(matches, c.rules[i].machine.matches...)
		c.shared.largest += c.rules[i].machine.largest
	}
	c.shared.init(uint32(len(rules)), matches, sets, c.byteSets)
	c.formCohorts()
	return c.Set, nil
}

type compiler struct {
	*Set
	setIndex map[byteSet]uint32
	ids      map[uint32]bool
	// For each rule:
	setsOf [][]uint32
	needs  [][]anyOf
}

func (c *compiler) add(r regexdev.Rule) error {
	if c.ids[r.ID] {
		return refuse(r, 0, "an earlier rule has this id; give each its own")
	}
	c.ids[r.ID] = true
	if r.Group > regexdev.MaxGroup {
		return refuse(r, 0, "group %d is over %d", r.Group, regexdev.MaxGroup)
	}
	re, err := parse(r)
	if err != nil {
		return err
	}
	shortest, longest, size := measure(re)
	switch {
	case size > maxRuleSize:
		return refuse(r, 0, "with its repeats written out the pattern has over %d parts; lower the counts or split the rule", maxRuleSize)
	case len(c.insts)+size > maxSetSize:
		return refuse(r, 0, "the rules up to this one have over %d parts; split the set between devices", maxSetSize)
	case shortest == 0:
		return refuse(r, 0, "the pattern can match the empty string; make it need a byte, as with + for *")
	}
	stages := c.plan(re, 0, new(byteSet))
	re = re.Simplify()
	prog, err := syntax.Compile(re)
	if err != nil {
		return refuse(r, 0, "%v", err)
	}
	index, start := uint32(len(c.rules)), uint32(len(c.insts)+prog.Start)
	matches, sets := c.emit(prog)
	c.insts[start].starts = index + 1
	compiled := rule{id: r.ID, group: cmp.Or(r.Group, 1), start: start, longest: longest, stages: stages, machine: machine{largest: len(sets) + 1}}
	compiled.machine.init(index, matches, sets, c.byteSets)
	c.rules, c.setsOf, c.needs = append(c.rules, compiled), append(c.setsOf, sets), append(c.needs, analyse(re).choices())
	return nil
}

// measure returns the bounds of a match's length, and about how many
// instructions re takes. The parser's own limits keep all three from overflowing.
func measure(re *syntax.Regexp) (shortest, longest, size int) {
	switch re.Op {
	case syntax.OpLiteral:
		return len(re.Rune), len(re.Rune), len(re.Rune)
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL, syntax.OpNoMatch:
		return 1, 1, 1
	}
	for i, sub := range re.Sub {
		lo, hi, n := measure(sub)
		if size += n; re.Op == syntax.OpAlternate && i > 0 {
			shortest, longest, size = min(shortest, lo), max(longest, hi), size+1
		} else {
			shortest, longest = shortest+lo, min(longest+hi, unbounded)
		}
	}
	fewest, most := repeats(re)
	if most < 0 {
		return shortest * fewest, unbounded, size*max(fewest, 1) + 1
	}
	return shortest * fewest, min(longest*most, unbounded), size*most + most - fewest + 1
}

// repeats returns how often re takes its parts, where -1 is without limit.
func repeats(re *syntax.Regexp) (fewest, most int) {
	switch re.Op {
	case syntax.OpQuest:
		return 0, 1
	case syntax.OpStar:
		return 0, -1
	case syntax.OpPlus:
		return 1, -1
	case syntax.OpRepeat:
		return re.Min, re.Max
	}
	return 1, 1
}

// emit appends a program. It returns its opMatch instructions, and the byte set
// of each opByte.
func (c *compiler) emit(prog *syntax.Prog) (matches, sets []uint32) {
	base := uint32(len(c.insts))
	for i := range prog.Inst {
		from := &prog.Inst[i]
		to := inst{out: base + from.Out}
		switch from.Op {
		case syntax.InstFail:
		case syntax.InstMatch:
			to.op, matches = opMatch, append(matches, base+uint32(i))
		case syntax.InstAlt, syntax.InstAltMatch:
			to.op, to.arg = opSplit, base+from.Arg
		case syntax.InstEmptyWidth:
			to.op, to.arg = opAssert, from.Arg
		case syntax.InstCapture, syntax.InstNop:
			to.op = opAssert
		default:
			to.op, to.arg = opByte, c.intern(bytesOf(from))
			sets = append(sets, to.arg)
		}
		c.insts = append(c.insts, to)
	}
	return matches, sets
}

func bytesOf(in *syntax.Inst) (set byteSet) {
	if len(in.Rune) == 1 { // a literal, which may be in either case
		b := byte(in.Rune[0])
		set.add(b)
		if in.MatchRune(runeOf(int(b ^ caseBit))) {
			set.add(b ^ caseBit)
		}
		if !in.MatchRune(runeOf(int(b))) { // a class left with one rune that is no byte
			return byteSet{}
		}
		return set
	}
	for b := range 256 {
		if in.MatchRune(runeOf(b)) {
			set.add(byte(b))
		}
	}
	return set
}

func (c *compiler) intern(set byteSet) uint32 {
	index, known := c.setIndex[set]
	if !known {
		index = uint32(len(c.byteSets))
		c.setIndex[set], c.byteSets = index, append(c.byteSets, set)
	}
	return index
}

func (c *compiler) link() {
	c.preds = make([][]uint32, len(c.insts))
	for pc, in := range c.insts {
		if in.op >= opByte {
			c.preds[in.out] = append(c.preds[in.out], uint32(pc))
		}
		if in.op == opSplit {
			c.preds[in.arg] = append(c.preds[in.arg], uint32(pc))
		}
	}
}
