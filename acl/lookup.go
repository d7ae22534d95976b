package acl

// ruleSet is rules compiled for lookups. It never changes. A rule's rank is its
// place in the order of priority, so the lowest rank wins.
type ruleSet struct {
	keyLen  int
	roots   []link
	nodes   [][256]link
	lines   []line
	results []uint32 // by rank, and then 0 for no match
	// recheck holds, by rank, the ranges of a rule whose columns match more keys
	// than the rule does. It is nil if there is no such rule.
	recheck [][]Range
}

// A link leads to a leaf's first line. With toNode, it holds the index of a node
// above the offset of the byte that the node reads.
type link uint32

const toNode link = 1 << 31

// group is how many keys go down a tree together, so that their cache misses overlap.
const group = 64

func (s *ruleSet) lookup(keys []byte, results []uint32) {
	if len(keys)/s.keyLen < len(results) {
		panic("acl: there are fewer keys than results")
	}
	var leaves [group]link
	noMatch := uint32(len(s.results) - 1)
	for len(results) > 0 {
		ranks := results[:min(group, len(results))]
		for i := range ranks {
			ranks[i] = noMatch
		}
		for _, root := range s.roots {
			s.descend(root, keys, len(ranks), &leaves)
			s.scan(leaves[:len(ranks)], keys, ranks)
		}
		if s.recheck != nil {
			s.confirm(keys, ranks)
		}
		for i, rank := range ranks {
			ranks[i] = s.results[rank]
		}
		keys, results = keys[len(ranks)*s.keyLen:], results[len(ranks):]
	}
}

// descend finds the leaves of n keys, level by level. No branch depends on a
// single key, as the processor could not predict it.
func (s *ruleSet) descend(root link, keys []byte, n int, at *[group]link) {
	if root&toNode == 0 {
		for i := range at[:n] {
			at[i] = root
		}
		return
	}
	var pending [group]uint8
	nodes, keyLen, left := s.nodes, s.keyLen, uint(0)
	top, offset := &nodes[root&^toNode>>8], int(uint8(root))
	for i := range at[:n] {
		next := top[keys[offset]]
		at[i], pending[left%group] = next, uint8(i)
		left += uint(next >> 31)
		offset += keyLen
	}
	for left > 0 {
		level := pending[:left]
		left = 0
		for _, i := range level {
			from := at[i%group]
			next := nodes[from&^toNode>>8][keys[int(i)*keyLen+int(uint8(from))]]
			at[i%group], pending[left%group] = next, i
			left += uint(next >> 31)
		}
	}
}

// confirm looks again, exactly, for each key whose rule matched only in its columns.
func (s *ruleSet) confirm(keys []byte, ranks []uint32) {
	for i, rank := range ranks {
		key := keys[i*s.keyLen:][:s.keyLen]
		if inRanges(s.recheck[rank], key) {
			continue
		}
		ranks[i] = uint32(len(s.results) - 1)
		for _, at := range s.roots {
			for at&toNode != 0 {
				at = s.nodes[at&^toNode>>8][key[uint8(at)]]
			}
			ranks[i] = min(ranks[i], s.firstMatch(at, key))
		}
	}
}
