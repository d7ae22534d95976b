package acl

import (
	"math/bits"
	"slices"
)

// A cutter divides rules by the values that they allow in one byte of the key.
// It may take a rule to allow more than it does, since leaves compare all of it.
type cutter struct {
	// allowed has, by offset and then by rank, an index in sets. It is nil at an
	// offset that no rule reads.
	allowed [][]uint16
	sets    [][]byte // the first has every value
	tally   []int32  // by set; zero between calls
	work    int      // steps taken
}

func newCutter(keyLen int, rules []compiledRule) *cutter {
	c := &cutter{allowed: make([][]uint16, keyLen)}
	// There are at most 3^8 sets of masked values and 2^15+2^7 of ranges.
	known := map[[4]byte]uint16{}
	setOf := func(value, mask, low, high byte) uint16 {
		index, found := known[[4]byte{value, mask, low, high}]
		if !found {
			set := make([]byte, 0, (int(high-low)+1)>>bits.OnesCount8(mask))
			for v := int(low); v <= int(high); v++ {
				if byte(v)&mask == value {
					set = append(set, byte(v))
				}
			}
			index, c.sets = uint16(len(c.sets)), append(c.sets, set)
			known[[4]byte{value, mask, low, high}] = index
		}
		return index
	}
	setOf(0, 0, 0, 0xff)
	for rank, r := range rules {
		allow := func(at column, set uint16) {
			if set == 0 {
				return
			}
			if c.allowed[at] == nil {
				c.allowed[at] = make([]uint16, len(rules))
			}
			if old := &c.allowed[at][rank]; len(c.sets[set]) < len(c.sets[*old]) {
				*old = set
			}
		}
		for _, t := range r.tests {
			at, low, high := t.column%rangeColumn, t.first, t.first+t.second
			if t.column < rangeColumn {
				allow(at, setOf(byte(t.first), byte(t.second), 0, 0xff))
				allow(at+1, setOf(byte(t.first>>8), byte(t.second>>8), 0, 0xff))
			} else if allow(at, setOf(0, 0, byte(low>>8), byte(high>>8))); low>>8 == high>>8 {
				allow(at+1, setOf(0, 0, byte(low), byte(high)))
			}
		}
	}
	c.tally = make([]int32, len(c.sets))
	return c
}

// width returns how many values a rule allows at an offset.
func (c *cutter) width(offset int, rank int32) int { return len(c.sets[c.allowed[offset][rank]]) }

// choose returns the offset, not among those used, that leaves the fewest rules
// for a key that matches one of them. It returns -1 if none is worth a node.
func (c *cutter) choose(ranks []int32, used []int) int {
	const sample = 512
	step := 1 + len(ranks)/sample
	n := (len(ranks) + step - 1) / step
	best, fewest := -1, 0.95*float32(n)
	var seen []uint16
	var reached []byte
	var count [256]int32    // of the rules that allow a value, but not every value
	var weight [256]float32 // how many of their keys have it
	for offset, allowed := range c.allowed {
		if allowed == nil || slices.Contains(used, offset) {
			continue
		}
		seen, reached = seen[:0], reached[:0]
		for i := 0; i < len(ranks); i += step {
			set := allowed[ranks[i]]
			if c.tally[set]++; c.tally[set] == 1 && set != 0 {
				seen = append(seen, set)
			}
		}
		wild := float32(c.tally[0])
		c.tally[0] = 0
		c.work += n
		for _, set := range seen {
			rules, values := c.tally[set], c.sets[set]
			share := float32(rules) / float32(len(values))
			for _, v := range values {
				if count[v] == 0 {
					reached = append(reached, v)
				}
				count[v] += rules
				weight[v] += share
			}
			c.tally[set] = 0
			c.work += len(values)
		}
		var sum float32
		for _, v := range reached {
			sum += (weight[v] + wild/256) * float32(count[v])
			count[v], weight[v] = 0, 0
		}
		if left := wild + sum/float32(n); left < fewest {
			best, fewest = offset, left
		}
	}
	return best
}

// A child is the rules under some of a node's values.
type child struct {
	values []byte
	ranks  []int32
}

// cut divides rules at an offset. Values share a child if they have the same
// rules, or if together they fit in a block. It returns nil if the children would
// hold more than limit rules in all.
func (c *cutter) cut(ranks []int32, offset, limit int) (children []child, total int) {
	// Row v has a bit for each of ranks that allows the value v.
	words := (len(ranks) + 63) / 64
	rows, wild := make([]uint64, 256*words), make([]uint64, words)
	for i, rank := range ranks {
		set := c.allowed[offset][rank]
		if set == 0 {
			wild[i/64] |= 1 << (i % 64)
			continue
		}
		for _, v := range c.sets[set] {
			rows[int(v)*words+i/64] |= 1 << (i % 64)
		}
		c.work += len(c.sets[set])
	}
	c.work += 4 * len(rows)
	var members [][]uint64 // by child
	small := -1            // the child that values with few rules are joining
	for v := range 256 {
		row, size, joined := rows[v*words:][:words], 0, 0
		for i := range row {
			row[i] |= wild[i]
			size += bits.OnesCount64(row[i])
			if small >= 0 {
				joined += bits.OnesCount64(row[i] | members[small][i])
			}
		}
		to := small
		if size > blockRules {
			to = slices.IndexFunc(members, func(m []uint64) bool { return slices.Equal(m, row) })
			c.work += len(members)
		} else if small < 0 || joined > blockRules {
			to, small = -1, len(members)
		}
		if to < 0 {
			to, members, children = len(members), append(members, row), append(children, child{})
		}
		for i, word := range row {
			total += bits.OnesCount64(word &^ members[to][i])
			members[to][i] |= word
		}
		if len(children[to].values) == 0 {
			total += size
		}
		if children[to].values = append(children[to].values, byte(v)); total > limit {
			return nil, 0
		}
	}
	all := make([]int32, 0, total)
	for to, row := range members {
		start := len(all)
		for i, word := range row {
			for ; word != 0; word &= word - 1 {
				all = append(all, ranks[64*i+bits.TrailingZeros64(word)])
			}
		}
		children[to].ranks = all[start:]
	}
	return children, total
}
