package multiregex

import (
	"regexp/syntax"
	"slices"
)

// caseBit is set in every byte of a literal, and of the input that it is compared
// with. That also confuses some bytes that are not letters, which a filter may.
const caseBit = 0x20

const (
	mostInClass   = 4  // a wider class ends a literal
	mostInProduct = 16 // and so does having this many spellings
	mostInUnion   = 256
)

// anyOf is a list of literals, of which one must be present.
type anyOf []string

func (a anyOf) shortest() int {
	if len(a) == 0 {
		return 0
	}
	return len(slices.MinFunc(a, func(x, y string) int { return len(x) - len(y) }))
}

func (a anyOf) distinct() anyOf {
	slices.Sort(a)
	return slices.Compact(a)
}

// literals is what is known of an expression's matches.
type literals struct {
	exact anyOf   // unless nil, each match is one of these
	needs []anyOf // each match holds one literal of each
}

func (l literals) choices() []anyOf {
	if l.exact != nil {
		return []anyOf{l.exact}
	}
	return l.needs
}

// analyse takes a simplified expression.
func analyse(re *syntax.Regexp) literals {
	switch re.Op {
	case syntax.OpLiteral:
		text := make([]byte, len(re.Rune))
		for i, r := range re.Rune {
			text[i] = byte(r) | caseBit
		}
		return literals{exact: anyOf{string(text)}}
	case syntax.OpCharClass:
		return analyseClass(re)
	case syntax.OpEmptyMatch, syntax.OpBeginLine, syntax.OpEndLine, syntax.OpBeginText, syntax.OpEndText,
		syntax.OpWordBoundary, syntax.OpNoWordBoundary:
		return literals{exact: anyOf{""}}
	case syntax.OpCapture:
		return analyse(re.Sub[0])
	case syntax.OpQuest:
		if sub := analyse(re.Sub[0]); sub.exact != nil && len(sub.exact) < mostInProduct {
			return literals{exact: append(sub.exact, "")}
		}
	case syntax.OpPlus:
		return literals{needs: analyse(re.Sub[0]).choices()}
	case syntax.OpConcat:
		return analyseConcat(re.Sub)
	case syntax.OpAlternate:
		return analyseAlternate(re.Sub)
	}
	return literals{}
}

func analyseClass(re *syntax.Regexp) literals {
	var members anyOf
	set := bytesOf(&syntax.Inst{Rune: re.Rune})
	for b := range 256 {
		if b&caseBit != 0 && (set.has(byte(b)) || set.has(byte(b^caseBit))) {
			if members = append(members, string([]byte{byte(b)})); len(members) > mostInClass {
				return literals{}
			}
		}
	}
	return literals{exact: members}
}

func analyseConcat(subs []*syntax.Regexp) literals {
	var needs []anyOf
	run := anyOf{""}
	for _, re := range subs {
		sub := analyse(re)
		switch {
		case sub.exact == nil:
			needs, run = append(append(needs, run), sub.needs...), anyOf{""}
		case len(run)*len(sub.exact) > max(mostInProduct, len(run), len(sub.exact)):
			needs, run = append(needs, run), sub.exact
		default:
			var product anyOf
			for _, head := range run {
				for _, tail := range sub.exact {
					product = append(product, head+tail)
				}
			}
			run = product
		}
	}
	if needs == nil {
		return literals{exact: run}
	}
	return literals{needs: append(needs, run)}
}

func analyseAlternate(subs []*syntax.Regexp) literals {
	var union anyOf
	exact := true
	for _, re := range subs {
		sub := analyse(re)
		choices := sub.choices()
		if len(choices) == 0 {
			return literals{}
		}
		exact = exact && sub.exact != nil
		union = append(union, slices.MaxFunc(choices, func(a, b anyOf) int { return a.shortest() - b.shortest() })...)
	}
	switch union = union.distinct(); {
	case len(union) > mostInUnion:
		return literals{}
	case exact:
		return literals{exact: union}
	}
	return literals{needs: []anyOf{union}}
}
