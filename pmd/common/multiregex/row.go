package multiregex

import "math/bits"

// A row has a bit for each position in the input, and one for its end. The methods
// that move markers are the stages of the same names, and some report whether any is left.
type row []uint64

// precedes reports whether a bit of r has one of next at a distance, below 64.
func (r row) precedes(next row, distance uint32) bool {
	next = next[:len(r)]
	var found, carry uint64
	low := uint64(1)<<(distance&63) - 1
	for i, word := range r {
		word = bits.RotateLeft64(word, int(distance))
		found |= (word&^low | carry) & next[i]
		carry = word & low
	}
	return found != 0
}

func (r row) take(set row) bool {
	set = set[:len(r)]
	var left, carry uint64
	for i, word := range r {
		word &= set[i]
		r[i], left, carry = word<<1|carry, left|word, word>>63
	}
	return left != 0
}

func (r row) option(set row) {
	set = set[:len(r)]
	var carry uint64
	for i, word := range r {
		moved := word & set[i]
		r[i], carry = word|moved<<1|carry, moved>>63
	}
}

// stretch adds the markers to the set's row as numbers, so that a carry flips every
// bit from a marker to the end of its run. It keeps those within most of a marker.
func (r row) stretch(set row, most int) {
	set = set[:len(r)]
	var carry uint64
	reach := 0 // how many bits from this word on are near an earlier marker
	for i, word := range r {
		if word|carry == 0 {
			continue
		}
		near := word | (1<<max(reach, 0) - 1)
		if reach -= 64; word != 0 {
			near, reach = near|smear(word, most), most-bits.LeadingZeros64(word)
		}
		var sum uint64
		sum, carry = bits.Add64(word&set[i], set[i], carry)
		r[i] = word | (sum^set[i])&near
	}
}

// smear sets the n bits above each bit of a word.
func smear(word uint64, n int) uint64 {
	if n >= 63 {
		return word | -word
	}
	for step := 1; n > 0; n, step = n-step, 2*step {
		word |= word << (min(step, n) & 63)
	}
	return word
}

func (r row) assert(set row, op stageOp) bool {
	var left, carry uint64
	for i, after := range set[:len(r)] {
		before := after<<1 | carry
		switch op {
		case stageNotAfter:
			r[i] &^= before
		case stageNotBefore:
			r[i] &^= after
		case stageEdge:
			r[i] &= before ^ after
		default:
			r[i] &^= before ^ after
		}
		left, carry = left|r[i], after>>63
	}
	return left != 0
}
