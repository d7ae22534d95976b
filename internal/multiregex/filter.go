package multiregex

import (
	"cmp"
	"encoding/binary"
	"slices"
)

const (
	// A gram is the few bytes by which a literal is looked up.
	narrowGram, wideGram = 3, 4
	// margin is how much of a literal is compared on each side of its gram.
	margin = 12

	presenceBits = 18 // the bitmap fits the first-level cache
	bucketBits   = 14
)

// filter finds the literals whose grams have one width.
type filter struct {
	width   int
	mask    uint32
	present [1 << presenceBits / 64]uint64
	buckets [1<<bucketBits + 1]uint32 // where each one's entries start
	entries []entry
}

type entry struct {
	gram, rule uint32
	before     int // bytes of text before the gram
	text       string
}

func hashGram(gram uint32) uint32 { return gram * 0x9e3779b1 >> (32 - presenceBits) }

func bucketOf(gram uint32) uint32 { return hashGram(gram) >> (presenceBits - bucketBits) }

func (f *filter) gram(word uint32) uint32 { return (word | caseBit*0x01010101) & f.mask }

// newFilters takes each rule's choices of literals. It also returns the rules
// that have none long enough.
func newFilters(needs [][]anyOf) (filters []*filter, uncovered []int) {
	// What many rules hold, such as a header's name, is likely to be in traffic too.
	popularity := map[string]int{}
	for _, choices := range needs {
		for _, text := range slices.Concat(choices...) {
			for i := 0; i+wideGram <= len(text); i++ {
				popularity[text[i:i+wideGram]]++
			}
		}
	}
	filters = []*filter{{width: narrowGram, mask: 1<<(8*narrowGram) - 1}, {width: wideGram, mask: 1<<(8*wideGram) - 1}}
	for rule, choices := range needs {
		chosen := choose(choices, popularity)
		if chosen == nil {
			uncovered = append(uncovered, rule)
		}
		for _, text := range chosen {
			at, _ := rarestGram(text, popularity)
			filters[min(len(text), wideGram)-narrowGram].add(uint32(rule), text, at)
		}
	}
	filters = slices.DeleteFunc(filters, func(f *filter) bool { return len(f.entries) == 0 })
	for _, f := range filters {
		f.index()
	}
	return filters, uncovered
}

// choose returns the literals that seem least likely to occur, or nil.
func choose(choices []anyOf, popularity map[string]int) (best anyOf) {
	var lowest float64
	for _, choice := range choices {
		if choice.shortest() < narrowGram {
			continue
		}
		var odds float64
		for _, text := range choice {
			_, count := rarestGram(text, popularity)
			odds += float64(max(count, 1)) / float64(int(1)<<(2*min(len(text), 6)))
		}
		if best == nil || odds < lowest {
			best, lowest = choice, odds
		}
	}
	return best
}

func rarestGram(text string, popularity map[string]int) (at, count int) {
	for i := 0; i+wideGram <= len(text); i++ {
		if n := popularity[text[i:i+wideGram]]; i == 0 || n < count {
			at, count = i, n
		}
	}
	return at, count
}

func (f *filter) add(rule uint32, text string, at int) {
	var word [4]byte
	copy(word[:], text[at:])
	gram, before := f.gram(binary.LittleEndian.Uint32(word[:])), min(at, margin)
	f.entries = append(f.entries, entry{gram, rule, before, text[at-before : min(len(text), at+f.width+margin)]})
	f.present[hashGram(gram)/64] |= 1 << (hashGram(gram) % 64)
}

func (f *filter) index() {
	slices.SortFunc(f.entries, func(a, b entry) int { return cmp.Compare(bucketOf(a.gram), bucketOf(b.gram)) })
	for _, e := range f.entries {
		f.buckets[bucketOf(e.gram)+1]++
	}
	for i := range 1 << bucketBits {
		f.buckets[i+1] += f.buckets[i]
	}
}

// scan notes each rule whose literal is in data.
func (f *filter) scan(s *Scanner, data []byte) {
	for at := f.skip(data, 0); at+4 <= len(data); at = f.skip(data, at+1) {
		f.confirm(s, data, at, binary.LittleEndian.Uint32(data[at:]))
	}
	if at := len(data) - narrowGram; f.width == narrowGram && at >= 0 {
		f.confirm(s, data, at, uint32(data[at])|uint32(data[at+1])<<8|uint32(data[at+2])<<16)
	}
}

// skip returns the first position from at on whose gram may be a literal's, or
// that has less than a word left.
func (f *filter) skip(data []byte, at int) int {
	bit := func(word uint64) uint64 {
		h := hashGram(f.gram(uint32(word)))
		return f.present[h/64] >> (h % 64)
	}
	for ; at+8 <= len(data); at += 4 {
		w := binary.LittleEndian.Uint64(data[at : at+8])
		if (bit(w)|bit(w>>8)|bit(w>>16)|bit(w>>24))&1 != 0 {
			break
		}
	}
	for at+4 <= len(data) && bit(uint64(binary.LittleEndian.Uint32(data[at:])))&1 == 0 {
		at++
	}
	return at
}

func (f *filter) confirm(s *Scanner, data []byte, at int, word uint32) {
	gram := f.gram(word)
	bucket := bucketOf(gram)
	for i := f.buckets[bucket]; i < f.buckets[bucket+1]; i++ {
		if e := &f.entries[i]; e.gram == gram && at >= e.before && startsWith(data[at-e.before:], e.text) {
			longest := s.set.rules[e.rule].longest
			s.note(e.rule, at+f.width-longest, at+longest)
		}
	}
}

func startsWith(data []byte, literal string) bool {
	if len(data) < len(literal) {
		return false
	}
	for i := range len(literal) {
		if data[i]|caseBit != literal[i] {
			return false
		}
	}
	return true
}
