// Package acl finds the best of many rules that a key matches.
package acl

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
)

// Classifier looks up keys of one length in a set of rules. Any number of
// goroutines may call its methods at once. Lookups take no lock and allocate nothing.
type Classifier struct {
	keyLen int
	rules  atomic.Pointer[[]Rule]
}

// New returns a classifier of keys of keyLen bytes. It keeps no reference to rules.
func New(keyLen int, rules []Rule) (*Classifier, error) {
	if keyLen < 1 || keyLen > MaxKeyLen {
		return nil, fmt.Errorf("acl: a key has 1 to %d bytes, not %d", MaxKeyLen, keyLen)
	}
	c := &Classifier{keyLen: keyLen}
	if err := c.Replace(rules); err != nil {
		return nil, err
	}
	return c, nil
}

// Replace puts rules in place of the present ones, which stay if it fails. A
// burst that is being looked up meanwhile sees only the old rules or only the new.
func (c *Classifier) Replace(rules []Rule) error {
	if len(rules) > MaxRules {
		return fmt.Errorf("acl: %d rules are more than the limit of %d", len(rules), MaxRules)
	}
	rules = slices.Clone(rules)
	for i := range rules {
		r := &rules[i]
		if err := r.check(c.keyLen); err != nil {
			return fmt.Errorf("acl: rule %d: %w", i, err)
		}
		r.Value, r.Mask, r.Ranges = bytes.Clone(r.Value), bytes.Clone(r.Mask), slices.Clone(r.Ranges)
		for j, span := range r.Ranges {
			r.Ranges[j] = Range{span.Offset, bytes.Clone(span.Low), bytes.Clone(span.High)}
		}
	}
	slices.SortStableFunc(rules, func(a, b Rule) int { return cmp.Compare(a.Priority, b.Priority) })
	c.rules.Store(&rules)
	return nil
}

// Lookup returns the Result of the best rule that key matches, or 0.
func (c *Classifier) Lookup(key []byte) uint32 {
	var result [1]uint32
	c.LookupBurst(key, result[:])
	return result[0]
}

// LookupBurst looks up len(results) keys, which lie end to end in keys. It
// panics if keys is too short for them.
func (c *Classifier) LookupBurst(keys []byte, results []uint32) {
	rules := *c.rules.Load()
	for i := range results {
		results[i] = 0
		for j := range rules {
			if rules[j].Matches(keys[i*c.keyLen:][:c.keyLen]) {
				results[i] = rules[j].Result
				break
			}
		}
	}
}
