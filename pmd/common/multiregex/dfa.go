package multiregex

import (
	"regexp/syntax"
	"slices"
)

// machine is the fixed part of a DFA over one or more rules.
type machine struct {
	id      uint32
	matches []uint32   // its opMatch instructions
	column  [256]uint8 // bytes that no instruction tells apart share one
	columns int        // the last is for the start of the input
	largest int        // members in a state
}

func (m *machine) init(id uint32, matches, sets []uint32, all []byteSet) {
	m.id, m.matches = id, matches
	for b := range m.column {
		m.column[b] = uint8(kindOf(byte(b)))
	}
	count := int(kindEdge)
	for _, set := range slices.Compact(slices.Sorted(slices.Values(sets))) {
		var renamed [256][2]uint16 // 1 + the new column, by the old one and by membership
		count = 0
		for b, old := range m.column {
			to := &renamed[old][0]
			if all[set].has(byte(b)) {
				to = &renamed[old][1]
			}
			if *to == 0 {
				count++
				*to = uint16(count)
			}
			m.column[b] = uint8(*to - 1)
		}
	}
	m.columns = count + 1
}

// kind is all that assertions need to know of a byte.
type kind uint32

const (
	kindOther kind = iota
	kindWord
	kindNewline
	kindEdge // no byte
	kinds
)

func kindOf(b byte) kind {
	switch {
	case syntax.IsWordChar(rune(b)):
		return kindWord
	case b == '\n':
		return kindNewline
	}
	return kindOther
}

func kindAt(data []byte, at int) kind {
	if uint(at) >= uint(len(data)) {
		return kindEdge
	}
	return kindOf(data[at])
}

// holds returns the assertions that are true between two bytes.
func holds(before, after kind) uint32 {
	example := [kinds]rune{' ', 'a', '\n', -1}
	return uint32(syntax.EmptyOpContext(example[before], example[after]))
}

// state is where a DFA is once it has read back to some byte. It is an offset in
// a cache's words, negated if a match starts just after that byte; 0 is none.
//
// Before the offset are the label (the machine and the byte's kind) and the count
// of members. From it on are a transition for each column, and then the members,
// ascending: each opByte that takes the byte and can go on to a match, then
// len(insts) + the index of each rule whose match starts.
type state int32

const stateHeader = 2

func (s state) offset() int { return int(max(s, -s)) }

// cache builds states as they are needed, in fixed memory. When that is full,
// its user resets it.
type cache struct {
	set    *Set
	words  []uint32
	table  []state // open addressing
	states int
	work   int // instructions visited in building, for the user to reset

	seen         marks
	stack, found []uint32
}

func newCache(set *Set, words, largest int) cache {
	words = max(words, 2*(stateHeader+257+largest))
	slots := 16
	for slots < words/16 {
		slots *= 2
	}
	return cache{set: set, words: make([]uint32, 0, words), table: make([]state, slots), seen: marks{at: make([]uint32, len(set.insts))}}
}

func (c *cache) kind(s state) kind { return kind(c.words[s.offset()-2]) % kinds }

func (c *cache) members(m *machine, s state) []uint32 {
	at := s.offset()
	return c.words[at+m.columns:][:c.words[at-1]]
}

// intern returns a state, or 0 if it is new and there is no room.
func (c *cache) intern(m *machine, k kind, members []uint32) state {
	label := m.id*uint32(kinds) + uint32(k)
	hash := (uint64(label) + 1) * 0x9e3779b97f4a7c15
	for _, member := range members {
		hash = (hash>>29 ^ hash ^ uint64(member)) * 0x9e3779b97f4a7c15
	}
	slot := int(hash>>33) & (len(c.table) - 1)
	for ; c.table[slot] != 0; slot = (slot + 1) & (len(c.table) - 1) {
		if s := c.table[slot]; c.words[s.offset()-2] == label && slices.Equal(c.members(m, s), members) {
			return s
		}
	}
	at := len(c.words) + stateHeader
	if at+m.columns+len(members) > cap(c.words) || c.states >= len(c.table)/2 {
		return 0
	}
	c.words = append(c.words, label, uint32(len(members)))[:at+m.columns]
	clear(c.words[at:])
	c.words = append(c.words, members...)
	s := state(at)
	if n := len(members); n > 0 && members[n-1] >= uint32(len(c.set.insts)) {
		s = -s
	}
	c.table[slot] = s
	c.states++
	return s
}

// enter is intern, but makes room by forgetting every state. The members must
// not be the cache's own words.
func (c *cache) enter(m *machine, k kind, members []uint32) state {
	if s := c.intern(m, k, members); s != 0 {
		return s
	}
	c.reset()
	return c.intern(m, k, members)
}

func (c *cache) reset() {
	clear(c.table)
	c.words, c.states = c.words[:0], 0
}

// step returns the state after reading data[at], where -1 is the start of the
// input. If there is no room it returns 0, and leaves the members in c.found.
func (c *cache) step(m *machine, from state, data []byte, at int) state {
	column := m.columns - 1
	if at >= 0 {
		column = int(m.column[data[at]])
	}
	next := &c.words[from.offset()+column]
	if *next == 0 {
		c.follow(m, from, data, at)
		*next = uint32(c.intern(m, kindAt(data, at), c.found))
	}
	return state(*next)
}

// follow finds the members of the next state.
func (c *cache) follow(m *machine, from state, data []byte, at int) {
	set, context := c.set, holds(kindAt(data, at), c.kind(from))
	stack, found := append(c.stack[:0], m.matches...), c.found[:0]
	for _, pc := range c.members(m, from) {
		if pc < uint32(len(set.insts)) {
			stack = append(stack, pc)
		}
	}
	c.seen.clear()
	for len(stack) > 0 {
		pc := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		c.work++
		if starts := set.insts[pc].starts; starts != 0 {
			found = append(found, uint32(len(set.insts))+starts-1)
		}
		for _, pred := range set.preds[pc] {
			switch in := &set.insts[pred]; {
			case in.op == opByte:
				if at >= 0 && set.byteSets[in.arg].has(data[at]) {
					found = append(found, pred)
				}
			case (in.op == opSplit || in.arg&^context == 0) && c.seen.add(pred):
				stack = append(stack, pred)
			}
		}
	}
	slices.Sort(found)
	c.stack, c.found = stack, found
}

// marks is a set of instructions that empties in constant time.
type marks struct {
	at  []uint32
	now uint32
}

func (m *marks) clear() {
	if m.now++; m.now == 0 {
		clear(m.at)
		m.now = 1
	}
}

// add reports whether pc was absent.
func (m *marks) add(pc uint32) bool {
	absent := m.at[pc] != m.now
	m.at[pc] = m.now
	return absent
}
