package acl

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
)

// A column is the offset of two bytes of the key, plus rangeColumn if they are
// compared with a range and not under a mask.
type column uint16

const rangeColumn column = MaxKeyLen

// A test is a rule's lane of a column: a little-endian value and mask, or the
// lower end and width of a range.
type test struct {
	column        column
	first, second uint16
}

// compiledRule is a rule as tests, in order of column.
type compiledRule struct {
	tests []test
	loose bool // the tests pass some keys that are outside the rule's ranges
}

// compile takes rules that have been checked.
func compile(keyLen int, rules []Rule) *ruleSet {
	order := make([]*Rule, len(rules))
	for i := range rules {
		order[i] = &rules[i]
	}
	slices.SortStableFunc(order, func(a, b *Rule) int { return cmp.Compare(a.Priority, b.Priority) })
	if keyLen == 1 {
		return tabulate(order)
	}
	s := &ruleSet{keyLen: keyLen}
	compiled := make([]compiledRule, 0, len(rules))
	for _, r := range order {
		c, possible := compileRule(keyLen, r)
		if !possible {
			continue
		}
		if c.loose {
			if s.recheck == nil {
				s.recheck = make([][]Range, len(rules)+1)
			}
			for _, span := range r.Ranges {
				s.recheck[len(compiled)] = append(s.recheck[len(compiled)], Range{span.Offset, bytes.Clone(span.Low), bytes.Clone(span.High)})
			}
		}
		compiled, s.results = append(compiled, c), append(s.results, r.Result)
	}
	s.results = append(s.results, 0)
	s.plant(compiled)
	return s
}

// tabulate compiles rules for keys of one byte, which are too short for a
// column: one node leads each key to a leaf that has its own result.
func tabulate(order []*Rule) *ruleSet {
	s := &ruleSet{keyLen: 1, roots: []link{toNode}, nodes: make([][256]link, 1), results: make([]uint32, 257)}
	blank := make([]compiledRule, 256)
	for key := range 256 {
		if i := slices.IndexFunc(order, func(r *Rule) bool { return r.Matches([]byte{byte(key)}) }); i >= 0 {
			s.results[key] = order[i].Result
		}
		s.nodes[0][key] = link(len(s.lines))
		s.lines = appendLeaf(s.lines, blank, []int32{int32(key)}, nil)
	}
	return s
}

// compileRule reports false if it finds that no key can match.
func compileRule(keyLen int, r *Rule) (c compiledRule, possible bool) {
	var buffer [2 * MaxKeyLen]test
	var value, mask [MaxKeyLen]byte
	copy(value[:], r.Value)
	copy(mask[:], r.Mask)
	tests := buffer[:0]
	for at := 0; at < len(r.Mask); at += 2 {
		if mask[at]|mask[at+1] != 0 {
			at := min(at, keyLen-2)
			m := binary.LittleEndian.Uint16(mask[at:])
			tests = append(tests, test{column(at), binary.LittleEndian.Uint16(value[at:]) & m, m})
		}
	}
	masks := len(tests)
	narrow := func(at int, low, high uint16) bool {
		t := test{rangeColumn + column(at), low, high - low}
		i, found := slices.BinarySearchFunc(tests[masks:], t, func(a, b test) int { return cmp.Compare(a.column, b.column) })
		if found {
			old := &tests[masks+i]
			low, high = max(low, old.first), min(high, old.first+old.second)
			old.first, old.second = low, high-low
		} else if t.second != 0xffff {
			tests = slices.Insert(tests, masks+i, t)
		}
		return low <= high
	}
	for _, span := range r.Ranges {
		if len(span.Low) == 1 {
			if span.Offset == keyLen-1 { // no column starts there
				c.loose = true
				continue
			}
			span = Range{span.Offset, []byte{span.Low[0], 0}, []byte{span.High[0], 0xff}}
		}
		// The columns reach as far as the first in which the two ends differ.
		for next := 0; next < len(span.Low); next += 2 {
			at := min(next, len(span.Low)-2)
			low, high := binary.BigEndian.Uint16(span.Low[at:]), binary.BigEndian.Uint16(span.High[at:])
			if !narrow(span.Offset+at, low, high) {
				return c, false
			}
			if low != high {
				c.loose = c.loose || len(bytes.TrimLeft(span.Low[at+2:], "\x00")) > 0 ||
					slices.ContainsFunc(span.High[at+2:], func(b byte) bool { return b != 0xff })
				break
			}
		}
	}
	c.tests = slices.Clone(tests)
	return c, true
}
