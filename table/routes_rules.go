package table

import (
	"cmp"
	"hash/maphash"
	"math/bits"

	"github.com/gopmd/gopmd/internal/sys/memlimit"
)

// A rule is a route as it was added. The trie alone cannot restore a route that
// longer ones hide.
type rule[A address] struct {
	key   A
	route entry // vacant in an empty slot
}

func compareRules[A address](a, b rule[A]) int {
	for i := range len(a.key) {
		if a.key[i] != b.key[i] {
			return cmp.Compare(a.key[i], b.key[i])
		}
	}
	return cmp.Compare(a.route.length(), b.route.length())
}

// ruleSet is a hash table with linear probing. Unlike a map, it has no pointers
// for the collector to follow.
type ruleSet[A address] struct {
	slots    []rule[A]
	seed     maphash.Seed // random, as peers choose the prefixes
	byLength [129]int32   // how many rules have each length
}

func newRuleSet[A address](slots int) ruleSet[A] {
	return ruleSet[A]{slots: memlimit.Resident[rule[A]](slots), seed: maphash.MakeSeed()}
}

func (s *ruleSet[A]) home(key A, length int) int {
	const golden = 0x9e3779b97f4a7c15 // spreads the lengths of one address
	slot, _ := bits.Mul64(maphash.Comparable(s.seed, key)+uint64(length)*golden, uint64(len(s.slots)))
	return int(slot)
}

func (s *ruleSet[A]) next(slot int) int {
	if slot+1 == len(s.slots) {
		return 0
	}
	return slot + 1
}

// find returns a prefix's slot and route, or the slot for it and vacant.
func (s *ruleSet[A]) find(key A, length int) (int, entry) {
	for slot := s.home(key, length); ; slot = s.next(slot) {
		if r := &s.slots[slot]; r.route == vacant || r.key == key && r.route.length() == length {
			return slot, r.route
		}
	}
}

// put fills the slot that find returned.
func (s *ruleSet[A]) put(slot int, key A, route entry) {
	if s.slots[slot].route == vacant {
		s.byLength[route.length()]++
	}
	s.slots[slot] = rule[A]{key, route}
}

// remove empties a slot, and moves back the rules that had probed past it.
func (s *ruleSet[A]) remove(hole int) {
	s.byLength[s.slots[hole].route.length()]--
	distance := func(from, to int) int { return (to - from + len(s.slots)) % len(s.slots) }
	for slot := s.next(hole); s.slots[slot].route != vacant; slot = s.next(slot) {
		if r := s.slots[slot]; distance(s.home(r.key, r.route.length()), slot) >= distance(hole, slot) {
			s.slots[hole], hole = r, slot
		}
	}
	s.slots[hole] = rule[A]{}
}

func (s *ruleSet[A]) appendAll(rules []rule[A]) []rule[A] {
	for _, r := range s.slots {
		if r.route != vacant {
			rules = append(rules, r)
		}
	}
	return rules
}
