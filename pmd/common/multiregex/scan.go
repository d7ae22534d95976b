package multiregex

import (
	"cmp"
	"slices"

	"github.com/gopmd/gopmd/regexdev"
)

// cacheWords is the size of each of a Scanner's two caches.
const cacheWords = 2 << 20

// mostCredit is the work, some tens of milliseconds of it, that a Scanner may spend
// on a shared DFA that does not settle. A scan spends a small part at most.
const mostCredit = 1 << 21

// Scanner holds the working memory of scans, and allocates only while that grows
// to its bound. One goroutine at a time may use it.
type Scanner struct {
	set       *Set
	shared    cache
	credit    int      // the work that building the shared DFA may still take
	positions []uint64 // by set, for notePairs
	sieve     sieve
	locator   locator

	groups     [4]uint16
	candidates []uint32 // the rules that have a window
	windows    []window // by rule
	matches    []regexdev.Match
}

// window is a range of the input that holds all of a rule's matches. It is unset
// while end is 0.
type window struct{ start, end int }

func (w window) within(other window) window {
	if w = (window{max(w.start, other.start), min(w.end, other.end)}); w.start < w.end {
		return w
	}
	return window{}
}

// NewScanner returns a Scanner for the set.
func (set *Set) NewScanner() *Scanner { return set.newScanner(cacheWords) }

func (set *Set) newScanner(words int) *Scanner {
	s := &Scanner{set: set, windows: make([]window, len(set.rules)), credit: mostCredit}
	s.positions = make([]uint64, len(set.byteSets))
	s.sieve = sieve{set: set, slots: make([]uint32, len(set.byteSets)), room: words / 2}
	largest := 0
	for i := range set.rules {
		largest = max(largest, set.rules[i].machine.largest)
	}
	s.locator.cache = newCache(set, words, largest)
	if len(set.uncovered) > 0 {
		s.shared = newCache(set, words, set.shared.largest)
	}
	return s
}

// Scan returns the first matches, up to limit, in order of start and then rule
// id, and whether there were more. They are valid until the next call. Only rules
// in one of the groups take part, and data has at most MaxLength bytes.
func (s *Scanner) Scan(data []byte, groups [4]uint16, limit int) (matches []regexdev.Match, overflow bool) {
	s.groups, s.candidates, s.matches = groups, s.candidates[:0], s.matches[:0]
	s.sieve.loaded = false
	narrow, wide := &s.set.filters[0], &s.set.filters[1]
	narrow.scan(s, data)
	if len(s.set.uncovered) == 0 || !s.sweep(data, wide) {
		wide.scan(s, data)
		s.notePairs(data)
	}
	s.sift(data)
	for _, index := range s.candidates {
		w := s.windows[index]
		s.windows[index] = window{}
		s.matches = s.locator.appendMatches(s.matches, &s.set.rules[index], data, w, limit+1)
		if len(s.matches) > 2*(limit+1) {
			s.keepFirst(limit + 1)
		}
	}
	overflow = len(s.matches) > limit
	s.keepFirst(limit)
	return s.matches, overflow
}

// sift clips the candidates' windows to the input. If locating would read the input
// several times over, the sieve first narrows the wide ones, and drops most.
func (s *Scanner) sift(data []byte) {
	total := 0
	for _, index := range s.candidates {
		w := &s.windows[index]
		*w = w.within(window{0, len(data)})
		total = min(total+w.end-w.start, 4*MaxLength)
	}
	if total <= 3*len(data) {
		return
	}
	s.sieve.load(data)
	s.candidates = slices.DeleteFunc(s.candidates, func(index uint32) bool {
		w := &s.windows[index]
		if w.end-w.start > len(data)/16 {
			*w = w.within(s.sieve.narrow(&s.set.rules[index]))
		}
		return w.end == 0
	})
}

func (s *Scanner) keepFirst(n int) {
	slices.SortFunc(s.matches, func(a, b regexdev.Match) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Rule, b.Rule))
	})
	s.matches = s.matches[:min(n, len(s.matches))]
}

// note records that a rule may have a match between start and end.
func (s *Scanner) note(rule uint32, start, end int) {
	if w := &s.windows[rule]; w.end != 0 {
		*w = window{min(w.start, start), max(w.end, end)}
	} else if slices.Contains(s.groups[:], s.set.rules[rule].group) {
		*w, s.candidates = window{start, end}, append(s.candidates, rule)
	}
}

// sweep notes every start of the rules that have no literal. It runs a filter too,
// which costs little while the DFA waits for each transition to load.
//
// Rules such as ab.*cd multiply each other's states. So building is paid for from a
// credit, which grows by the time that each sweep saves, and by a sixteenth of that
// regardless. If it runs out, or one input needs too much, sweep reports false.
func (s *Scanner) sweep(data []byte, f *filter) bool {
	c, m := &s.shared, &s.set.shared
	worth := (len(data)/64 + 1) * len(s.set.uncovered) / 4 // the sieve's time, as work
	if s.credit = min(s.credit+1+worth/16, mostCredit); s.credit < 0 {
		return false
	}
	c.work = 0
	defer func() { s.credit -= c.work }()
	now := c.enter(m, kindEdge, nil)
	for at := len(data) - 1; at >= -1; at-- {
		if now, at = glide(c.words, &m.column, f, now, data[:at+1], wordAt(data, at+1)); at >= 0 {
			f.probe(s, data, at)
		}
		if now = c.step(m, now, data, at); now == 0 {
			now = c.enter(m, kindAt(data, at), c.found)
		}
		if c.work > mostCredit/128+worth {
			return false
		}
		if now > 0 {
			continue
		}
		for _, member := range slices.Backward(c.members(m, now)) {
			rule := int(member) - len(s.set.insts)
			if rule < 0 {
				break
			}
			s.note(uint32(rule), at+1, at+1+s.set.rules[rule].longest)
		}
	}
	s.credit += worth
	return true
}

// glide reads data backwards while the transitions are known, nothing starts, and
// the filter has no hint. word follows data. It returns the position that it did
// not read. Inlined, its loop would run out of registers.
//
//go:noinline
func glide(words []uint32, column *[256]uint8, f *filter, from state, data []byte, word uint32) (state, int) {
	now, at := uint(from.offset()), len(data)-1
	for ; at >= 0; at-- {
		next := words[now+uint(column[data[at]])]
		if word = word<<8 | uint32(data[at]); state(next) <= 0 || f.hint(word)&1 != 0 {
			break
		}
		now = uint(next)
	}
	return state(now), at
}
