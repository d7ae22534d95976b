package multiregex

import (
	"math/bits"
	"slices"
)

// sieve finds where a rule's matches may end. It tries all starts at once, 64 to
// a word, and has no states to multiply. Most rules lose their last marker within
// a few stages.
type sieve struct {
	set    *Set
	loaded bool
	words  int // in a row

	atLeast row // for each byte value, the row of the bytes that are no lower
	markers row // a row, and two for each level of forks

	// The rows of the sets that were asked for. Once room runs out, two spare rows
	// after the last take turns.
	rows     row
	kept     []uint32 // the set of each row
	slots    []uint32 // by set, its place in kept if it is there
	room     int      // in words
	nextTurn int
}

func resize(r row, words int) row { return slices.Grow(r[:0], words)[:words] }

// load readies the sieve for an input, unless it is loaded.
func (s *sieve) load(data []byte) {
	if !s.loaded {
		s.fill(data)
	}
}

func (s *sieve) fill(data []byte) {
	words := len(data)/64 + 1
	s.loaded, s.words, s.kept = true, words, s.kept[:0]
	s.markers = resize(s.markers, (1+2*deepestFork)*words)
	s.rows = resize(s.rows, (min(len(s.slots), s.room/words)+2)*words)
	s.atLeast = resize(s.atLeast, 256*words)
	atLeast := s.atLeast
	clear(atLeast)
	for at, b := range data {
		atLeast[int(b)*words+at>>6] |= 1 << (at & 63)
	}
	higher := atLeast[words:]
	for i := len(higher) - 1; i >= 0; i-- {
		atLeast[i] |= higher[i]
	}
}

// row returns where the bytes of a set are. That holds until the next call but one.
func (s *sieve) row(set uint32) row {
	slot := int(s.slots[set])
	if slot >= len(s.kept) || s.kept[slot] != set {
		slot = s.build(set)
	}
	return s.rows[slot*s.words:][:s.words]
}

func (s *sieve) build(set uint32) (slot int) {
	if slot = len(s.kept); (slot+2)*s.words < len(s.rows) {
		s.slots[set], s.kept = uint32(slot), append(s.kept, set)
	} else {
		s.nextTurn ^= 1
		slot += s.nextTurn
	}
	out := s.rows[slot*s.words:][:s.words]
	clear(out)
	var carry uint64
	for i, word := range s.set.byteSets[set] {
		// Each value at which a range starts or stops flips all the bytes from it up.
		for flips := word ^ (word<<1 | carry); flips != 0; flips &= flips - 1 {
			from := s.atLeast[(i*64+bits.TrailingZeros64(flips))*s.words:][:len(out)]
			for j := range out {
				out[j] ^= from[j]
			}
		}
		carry = word >> 63
	}
	return slot
}

// narrow returns a window that holds all of a rule's matches, or an empty one.
func (s *sieve) narrow(r *rule) window {
	m := s.markers[:s.words]
	for i := range m {
		m[i] = ^uint64(0)
	}
	if !s.run(r.stages, m, s.markers[s.words:]) {
		return window{}
	}
	first, last := 0, len(m)-1
	for m[first] == 0 {
		first++
	}
	for m[last] == 0 {
		last--
	}
	return window{first*64 + bits.TrailingZeros64(m[first]) - r.longest, last*64 + bits.Len64(m[last]) - 1}
}

// run takes markers through stages, and reports whether any is left.
func (s *sieve) run(stages []stage, m, spare row) bool {
	for _, st := range stages {
		left := true
		switch st.op {
		case stageTake:
			left = m.take(s.row(st.set))
		case stageOption:
			m.option(s.row(st.set))
		case stageStretch:
			m.stretch(s.row(st.set), int(st.count))
		case stageFork:
			left = s.fork(s.set.forks[st.set], m, spare)
		default:
			left = m.assert(s.row(st.set), st.op)
		}
		if !left {
			return false
		}
	}
	return true
}

func (s *sieve) fork(branches [][]stage, m, spare row) (left bool) {
	before, branch := spare[:len(m)], spare[len(m):][:len(m)]
	copy(before, m)
	clear(m)
	for _, stages := range branches {
		if copy(branch, before); s.run(stages, branch, spare[2*len(m):]) {
			left = true
			for i := range m {
				m[i] |= branch[i]
			}
		}
	}
	return left
}
