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

// fillFilters takes each rule's choices of literals, and returns the rules that
// have none long enough.
func fillFilters(filters *[2]filter, needs [][]anyOf) (uncovered []uint32) {
	// What many rules hold, such as a header's name, is likely to be in traffic too.
	popularity := map[string]int{}
	for _, choices := range needs {
		for _, text := range slices.Concat(choices...) {
			for i := 0; i+wideGram <= len(text); i++ {
				popularity[text[i:i+wideGram]]++
			}
		}
	}
	filters[0].width, filters[0].mask = narrowGram, 1<<(8*narrowGram)-1
	filters[1].width, filters[1].mask = wideGram, 1<<(8*wideGram)-1
	for rule, choices := range needs {
		chosen := choose(choices, popularity)
		if chosen == nil {
			uncovered = append(uncovered, uint32(rule))
		}
		for _, text := range chosen {
			at, _ := rarestGram(text, popularity)
			filters[min(len(text), wideGram)-narrowGram].add(uint32(rule), text, at)
		}
	}
	filters[0].index()
	filters[1].index()
	return uncovered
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
	gram, before := f.gram(wordAt([]byte(text[at:min(len(text), at+wideGram)]), 0)), min(at, margin)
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

// wordAt returns four bytes, the first lowest, with zeros for those past the end.
func wordAt(data []byte, at int) uint32 {
	if at+4 <= len(data) {
		return binary.LittleEndian.Uint32(data[at:])
	}
	var word [4]byte
	copy(word[:], data[at:])
	return binary.LittleEndian.Uint32(word[:])
}

// hint has its low bit set if a word may start with a literal's gram.
func (f *filter) hint(word uint32) uint64 {
	h := hashGram(f.gram(word))
	return f.present[h/64] >> (h % 64)
}

// scan notes each rule whose literal is in data.
func (f *filter) scan(s *Scanner, data []byte) {
	if len(f.entries) == 0 {
		return
	}
	for at := 0; at < len(data); {
		at = f.skip(data, at)
		for end := min(at+4, len(data)); at < end; at++ {
			f.probe(s, data, at)
		}
	}
}

// skip passes groups of four positions that have no hint.
func (f *filter) skip(data []byte, at int) int {
	for ; at+8 <= len(data); at += 4 {
		w := binary.LittleEndian.Uint64(data[at : at+8])
		if (f.hint(uint32(w))|f.hint(uint32(w>>8))|f.hint(uint32(w>>16))|f.hint(uint32(w>>24)))&1 != 0 {
			break
		}
	}
	return at
}

// probe notes each rule whose literal has its gram at a position.
func (f *filter) probe(s *Scanner, data []byte, at int) {
	gram := f.gram(wordAt(data, at))
	if f.hint(gram)&1 == 0 {
		return
	}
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
