package table

import (
	"math/bits"
	"sync/atomic"
)

// A digest answers most IPv4 lookups in a quarter of the space of a 24-bit root,
// and so with fewer cache and TLB misses. It has a word for every eight root
// entries. Each half of a word is like an entry, but its low byte has a bit for
// each of the eight that it answers for. An entry with a bit in neither half must
// be read from the root. One with a bit in both is a link, which the low half holds.
//
// A table without a digest has an empty one.
type digest []atomic.Uint64

const (
	digestSpan  = 8 // root entries to a word
	digestWords = 1 << 24 / digestSpan
)

// withdraw sends the lookups of a prefix to the root, so that an update shows in
// one place at a time. It returns the words to restore afterwards.
func (t *trie) withdraw(path *[16]byte, length int) (first, end uint32) {
	if len(t.digest) == 0 {
		return 0, 0
	}
	first = t.rootIndex(path) / digestSpan
	end = first + max(uint32(digestWords)>>length, 1)
	for i := first; i < end; i++ {
		t.spilled -= spilled(t.digest[i].Swap(0), t.span(i))
	}
	return first, end
}

func (t *trie) restore(first, end uint32) {
	for i := first; i < end; i++ {
		word := digestWord(t.span(i))
		t.digest[i].Store(word)
		t.spilled += spilled(word, t.span(i))
	}
}

func (t *trie) span(word uint32) *[digestSpan]uint32 {
	return (*[digestSpan]uint32)(t.entries[word*digestSpan:])
}

// spilled counts the entries that a word has no room for, of the prefixes that lie within it.
func spilled(word uint64, entries *[digestSpan]uint32) (n int) {
	for missing := ^uint8(word | word>>32); missing != 0; missing &= missing - 1 {
		if entry(entries[bits.TrailingZeros8(missing)]).length() > 21 {
			n++
		}
	}
	return n
}

// judgeDigest has lookups pass the digest by while it would often cost them a second read.
func (t *trie) judgeDigest(routes int) {
	if helps := len(t.digest) > 0 && t.spilled <= routes/8; helps != t.digestHelps.Load() {
		t.digestHelps.Store(helps)
	}
}

// digestWord keeps the answers of the longest prefixes, which draw the most
// traffic for their size. A link counts as the longest.
func digestWord(entries *[digestSpan]uint32) uint64 {
	if [digestSpan - 1]uint32(entries[:]) == [digestSpan - 1]uint32(entries[1:]) {
		return uint64(entries[0] | 0xff) // all alike, which links never are
	}
	low, high := entry(entries[0]), vacant
	for _, e := range entries {
		if entry(e).length() > low.length() {
			low = entry(e)
		}
	}
	var lowBits, highBits uint32
	for i, e := range entries {
		switch e := entry(e); {
		case e.sameAnswer(low):
			lowBits |= 1 << i
		case !e.isLink() && e.length() >= high.length():
			high = e
		}
	}
	for i, e := range entries {
		if entry(e).sameAnswer(high) {
			highBits |= 1 << i
		}
	}
	if highBits &^= lowBits; low.isLink() {
		highBits |= lowBits
	}
	return uint64(uint32(high)&^0xff|highBits)<<32 | uint64(uint32(low)&^0xff|lowBits)
}

func (e entry) sameAnswer(other entry) bool {
	return e.hop() == other.hop() && e.isLink() == other.isLink()
}
