package acl

import (
	"bytes"
	"errors"
	"fmt"
)

// Limits of a Classifier. New and Replace refuse more before they do any work.
const (
	MaxKeyLen = 256     // bytes in a key
	MaxRules  = 100_000 // rules in a set
	MaxRanges = 16      // ranges in a rule
)

// Rule is a condition on a key, and what a lookup returns if the key meets it.
type Rule struct {
	// A key matches if it equals Value in every bit that is set in Mask. The two
	// have one length. If that is less than the key's, the rest may be anything.
	Value, Mask []byte
	// Ranges must all hold as well. They may overlap Mask and each other.
	Ranges []Range
	// Of the rules that match, the lowest Priority wins, and among equals the
	// first in the list.
	Priority int
	// Result is what a lookup returns. It is also 0 when no rule matches.
	Result uint32
}

// Range holds if the big-endian number at Offset in the key is from Low to High,
// both included. The number has as many bytes as Low and High each have.
type Range struct {
	Offset    int
	Low, High []byte
}

// Matches reports whether key meets the rule's condition.
func (r *Rule) Matches(key []byte) bool {
	if len(key) < len(r.Mask) || len(r.Value) != len(r.Mask) {
		return false
	}
	for i, mask := range r.Mask {
		if (key[i]^r.Value[i])&mask != 0 {
			return false
		}
	}
	return inRanges(r.Ranges, key)
}

func inRanges(ranges []Range, key []byte) bool {
	for _, span := range ranges {
		if span.Offset < 0 || span.Offset > len(key)-len(span.Low) {
			return false
		}
		number := key[span.Offset:][:len(span.Low)]
		if bytes.Compare(number, span.Low) < 0 || bytes.Compare(number, span.High) > 0 {
			return false
		}
	}
	return true
}

func (r *Rule) check(keyLen int) error {
	switch {
	case len(r.Value) != len(r.Mask):
		return fmt.Errorf("its Value has %d bytes and its Mask has %d: give them one length", len(r.Value), len(r.Mask))
	case len(r.Mask) > keyLen:
		return fmt.Errorf("its Mask has %d bytes, but a key has only %d", len(r.Mask), keyLen)
	case len(r.Ranges) > MaxRanges:
		return fmt.Errorf("%d ranges are more than the limit of %d", len(r.Ranges), MaxRanges)
	}
	for _, span := range r.Ranges {
		switch {
		case len(span.Low) == 0 || len(span.Low) != len(span.High):
			return errors.New("a range's Low and High must have one length, of at least a byte")
		case span.Offset < 0 || span.Offset > keyLen-len(span.Low):
			return fmt.Errorf("a range of %d bytes at offset %d is outside the key of %d", len(span.Low), span.Offset, keyLen)
		case bytes.Compare(span.Low, span.High) > 0:
			return fmt.Errorf("the range from %#x to %#x is empty: put the lower end first", span.Low, span.High)
		}
	}
	return nil
}
