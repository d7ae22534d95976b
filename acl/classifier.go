package acl

import (
	"fmt"
	"sync/atomic"
)

// Classifier looks up keys of one length in a set of rules. Any number of
// goroutines may call its methods at once. Lookups take no lock and allocate nothing.
type Classifier struct {
	keyLen int
	rules  atomic.Pointer[ruleSet]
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
	if err := checkAll(rules, func(r *Rule) error { return r.check(c.keyLen) }); err != nil {
		return err
	}
	c.rules.Store(compile(c.keyLen, rules))
	return nil
}

func checkAll[R Rule | FilterRule](rules []R, check func(*R) error) error {
	if len(rules) > MaxRules {
		return fmt.Errorf("acl: %d rules are more than the limit of %d", len(rules), MaxRules)
	}
	for i := range rules {
		if err := check(&rules[i]); err != nil {
			return fmt.Errorf("acl: rule %d: %w", i, err)
		}
	}
	return nil
}

// Lookup returns the Result of the best rule that key matches, or 0. It panics
// if key is too short.
func (c *Classifier) Lookup(key []byte) uint32 {
	var result [1]uint32
	c.LookupBurst(key, result[:])
	return result[0]
}

// LookupBurst looks up len(results) keys, which lie end to end in keys. It
// panics if keys is too short for them.
func (c *Classifier) LookupBurst(keys []byte, results []uint32) {
	c.rules.Load().lookup(keys, results)
}
