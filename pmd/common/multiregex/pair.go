package multiregex

import "math/bits"

// pair is two sets of which every match holds a byte, a fixed distance apart.
type pair struct{ first, second, distance uint32 }

// A cohort is the rules without a literal that have the same rarest pair.
type cohort struct {
	pair
	rules []uint32
}

// member is a byte in one of the pairs' sets. A large set has just everyValue.
type member struct {
	set   uint32
	value uint16
}

const (
	everyValue  = 256
	mostMembers = 32
)

func (c *compiler) formCohorts() {
	index, listed := map[pair]int{}, map[uint32]bool{}
	for _, rule := range c.uncovered {
		p := c.rarestPair(c.rules[rule].stages)
		if _, known := index[p]; !known {
			index[p], c.cohorts = len(c.cohorts), append(c.cohorts, cohort{pair: p})
		}
		c.cohorts[index[p]].rules = append(c.cohorts[index[p]].rules, rule)
		for _, set := range [...]uint32{p.first, p.second} {
			if !listed[set] {
				listed[set] = true
				c.listMembers(set)
			}
		}
	}
}

func (c *compiler) listMembers(set uint32) {
	if c.byteSets[set].size() > mostMembers {
		c.members = append(c.members, member{set, everyValue})
		return
	}
	for b := range uint16(256) {
		if c.byteSets[set].has(byte(b)) {
			c.members = append(c.members, member{set, b})
		}
	}
}

// rarestPair returns the pair of the smallest sets. One set alone is a pair with itself.
func (c *compiler) rarestPair(stages []stage) pair {
	const reach = 8
	best, lowest := pair{c.intern(anyByte), c.intern(anyByte), 0}, 256*256
	for i, first := range stages {
		for distance, second := range stages[i:min(i+reach, len(stages))] {
			if second.op != stageTake {
				break
			}
			odds := c.byteSets[first.set].size() * 256
			if distance > 0 {
				odds = c.byteSets[first.set].size() * c.byteSets[second.set].size()
			}
			if odds <= lowest {
				best, lowest = pair{first.set, second.set, uint32(distance)}, odds
			}
		}
	}
	return best
}

// notePairs notes the rules without a literal whose pair is in data. It looks
// first at positions modulo 64, which in a short input rules out nearly all the
// other pairs before their rows are built.
func (s *Scanner) notePairs(data []byte) {
	if len(s.set.cohorts) == 0 {
		return
	}
	byValue, bySet := [...]uint64{everyValue: ^uint64(0)}, s.positions
	for at, b := range data {
		byValue[b] |= 1 << (at & 63)
	}
	clear(bySet)
	for _, m := range s.set.members {
		bySet[m.set] |= byValue[m.value]
	}
	for i := range s.set.cohorts {
		c := &s.set.cohorts[i]
		if bits.RotateLeft64(bySet[c.first], int(c.distance))&bySet[c.second] == 0 {
			continue
		}
		if s.sieve.load(data); s.sieve.row(c.first).precedes(s.sieve.row(c.second), c.distance) {
			for _, rule := range c.rules {
				s.note(rule, 0, len(data))
			}
		}
	}
}
