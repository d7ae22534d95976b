package multiregex

import (
	"regexp/syntax"
	"slices"
)

const (
	// deepestFork bounds the sieve's memory. Alternatives within more are blurred.
	deepestFork = 8
	// mostCopies keeps a rule such as .{1000} from costing more than its DFA.
	mostCopies = 64
)

// A stage is one step of the sieve. It moves or drops markers, which stand
// between bytes. A list of stages leaves a marker at the end of every match of
// its expression, and seldom anywhere else.
type stage struct {
	op    stageOp
	set   uint32 // in byteSets, or for stageFork in forks
	count int32
}

type stageOp uint8

const (
	stageTake      stageOp = iota // passes one byte of the set
	stageOption                   // passes one or none
	stageStretch                  // passes from none to count of them
	stageFork                     // follows each of several lists
	stageNotAfter                 // needs no byte of the set just before
	stageNotBefore                // or just after
	stageEdge                     // needs one on exactly one side
	stageNoEdge
)

var (
	anyByte    = bytesOf(&syntax.Inst{Rune: []rune{0, runeOf(255)}})
	notNewline = bytesOf(&syntax.Inst{Rune: []rune{0, '\n' - 1, '\n' + 1, runeOf(255)}})
	wordByte   = bytesOf(&syntax.Inst{Rune: []rune("09AZ__az")})

	assertions = map[syntax.Op]struct {
		op  stageOp
		set byteSet
	}{
		syntax.OpBeginText: {stageNotAfter, anyByte}, syntax.OpEndText: {stageNotBefore, anyByte},
		syntax.OpBeginLine: {stageNotAfter, notNewline}, syntax.OpEndLine: {stageNotBefore, notNewline},
		syntax.OpWordBoundary: {stageEdge, wordByte}, syntax.OpNoWordBoundary: {stageNoEdge, wordByte},
	}
)

// plan returns the stages of an expression that is within depth forks, and adds
// the bytes that its matches can hold to used.
func (c *compiler) plan(re *syntax.Regexp, depth int, used *byteSet) (stages []stage) {
	take := func(set byteSet) {
		used.addAll(set)
		stages = append(stages, stage{op: stageTake, set: c.intern(set)})
	}
	if _, most := repeats(re); most == 0 { // which measure does not count
		return nil
	}
	if a, ok := assertions[re.Op]; ok {
		return []stage{{op: a.op, set: c.intern(a.set)}}
	}
	switch re.Op {
	case syntax.OpLiteral:
		for i := range re.Rune {
			take(bytesOf(&syntax.Inst{Rune: re.Rune[i : i+1], Arg: uint32(re.Flags)}))
		}
	case syntax.OpCharClass, syntax.OpNoMatch:
		take(bytesOf(&syntax.Inst{Rune: re.Rune}))
	case syntax.OpAnyChar:
		take(anyByte)
	case syntax.OpAnyCharNotNL:
		take(notNewline)
	case syntax.OpConcat, syntax.OpCapture:
		for _, sub := range re.Sub {
			stages = append(stages, c.plan(sub, depth, used)...)
		}
	case syntax.OpAlternate, syntax.OpQuest, syntax.OpStar, syntax.OpPlus, syntax.OpRepeat:
		var inner byteSet
		var branches [][]stage
		for _, sub := range re.Sub {
			branches = append(branches, c.plan(sub, depth+1, &inner))
		}
		used.addAll(inner)
		return c.planChoice(re, branches, c.intern(inner), depth < deepestFork)
	}
	return stages
}

// planChoice plans an alternation or a repeat. A loop over more than one byte is
// blurred into a loop over the set of all its bytes, so no stage ever runs twice.
func (c *compiler) planChoice(re *syntax.Regexp, branches [][]stage, set uint32, mayFork bool) []stage {
	fork := func(branches ...[]stage) []stage {
		c.forks = append(c.forks, branches)
		return []stage{{op: stageFork, set: uint32(len(c.forks) - 1)}}
	}
	blur := stage{stageStretch, set, unbounded}
	if re.Op == syntax.OpAlternate {
		if mayFork {
			return fork(branches...)
		}
		return []stage{blur}
	}
	body := branches[0]
	fewest, most := repeats(re)
	single := len(body) == 1 && body[0].op == stageTake
	if single {
		fewest = min(fewest, mostCopies)
	}
	stages := slices.Repeat(body, fewest)
	switch {
	case most == fewest:
		return stages
	case most > 0 && single && most-fewest <= 3: // faster than a stretch
		return append(stages, slices.Repeat([]stage{{op: stageOption, set: set}}, most-fewest)...)
	case most > 0 && single:
		return append(stages, stage{stageStretch, set, int32(most - fewest)})
	case most > 0 && mayFork:
		return append(stages, slices.Repeat(fork(body, nil), most-fewest)...)
	}
	return append(stages, blur)
}
