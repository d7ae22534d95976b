package acl

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A leaf is one or more blocks, each of up to blockRules rules in order of rank.
// A block is a line of 16 ranks, its mask columns, and then its range columns.
//
// A column is a line that tests two bytes of the key for every rule, in 16 lanes
// of 16 bits twice over: values and then masks, or lower ends and then widths.
// The last lane is no rule and matches any key. Its value or lower end is the
// offset of the two bytes, and its rank is the block's header.
type line [8]uint64

const (
	blockRules = 15
	lineBytes  = 64

	// A header is greater than any rank. Its low byte counts the mask columns,
	// and the next byte the range columns.
	headerFlag = 1 << 31
	moreFlag   = 1 << 30 // another block follows
)

func (l *line) lane(i int) uint16 { return uint16(l[i>>2&7] >> (i & 3 * 16)) }
func (l *line) rank(i int) uint32 { return uint32(l[i>>1&7] >> (i & 1 * 32)) }

// setLanes fills both halves of a lane that is still zero.
func (l *line) setLanes(i int, first, second uint16) {
	l[i/4] |= uint64(first) << (i % 4 * 16)
	l[4+i/4] |= uint64(second) << (i % 4 * 16)
}

// scanPortable lowers each of ranks to that of its key's first match in its leaf.
func (s *ruleSet) scanPortable(leaves []link, keys []byte, ranks []uint32) {
	for i, leaf := range leaves {
		ranks[i] = min(ranks[i], s.firstMatch(leaf, keys[i*s.keyLen:][:s.keyLen]))
	}
}

// firstMatch returns the rank of the leaf's first rule that key matches, or a header.
func (s *ruleSet) firstMatch(leaf link, key []byte) uint32 {
	for lines := s.lines[leaf:]; ; {
		ranks := &lines[0]
		header := ranks.rank(blockRules)
		masks := lines[1:][:uint8(header)]
		ranges := lines[1+len(masks):][:uint8(header>>8)]
	candidates:
		for lanes := matchMasks(masks, key); lanes != 0; lanes &= lanes - 1 {
			lane := bits.TrailingZeros16(lanes)
			rank := ranks.rank(lane)
			if rank >= headerFlag {
				break
			}
			for i := range ranges {
				c := &ranges[i]
				if binary.BigEndian.Uint16(key[c.lane(blockRules):])-c.lane(lane) > c.lane(16+lane) {
					continue candidates
				}
			}
			if s.recheck == nil || inRanges(s.recheck[rank], key) {
				return rank
			}
		}
		if header&moreFlag == 0 {
			return header
		}
		lines = lines[1+len(masks)+len(ranges):]
	}
}

// matchMasks returns a bit for each lane in which key passes all the columns.
func matchMasks(columns []line, key []byte) uint16 {
	const ones, low15 = 0x0001_0001_0001_0001, 0x7fff_7fff_7fff_7fff
	var a, b, c, d uint64
	for i := range columns {
		l := &columns[i]
		x := uint64(binary.LittleEndian.Uint16(key[l.lane(blockRules):])) * ones
		a |= (x ^ l[0]) & l[4]
		b |= (x ^ l[1]) & l[5]
		c |= (x ^ l[2]) & l[6]
		d |= (x ^ l[3]) & l[7]
	}
	zero := func(x uint64) uint64 { return ^(x&low15 + low15 | x) >> 15 & ones }
	spread := zero(a) | zero(b)<<4 | zero(c)<<8 | zero(d)<<12
	return uint16(spread | spread>>15 | spread>>30 | spread>>45)
}

// columnsOf returns the columns that some rules need, in a block's order.
func columnsOf(rules []compiledRule, ranks []int32) (columns []column) {
	var needed [2 * MaxKeyLen / 64]uint64
	for _, rank := range ranks {
		for _, t := range rules[rank].tests {
			needed[t.column/64] |= 1 << (t.column % 64)
		}
	}
	for i, word := range needed {
		for ; word != 0; word &= word - 1 {
			columns = append(columns, column(64*i+bits.TrailingZeros64(word)))
		}
	}
	return columns
}

// appendLeaf appends the blocks of a leaf. They have the given columns or, if
// that is nil, those that each needs.
func appendLeaf(lines []line, rules []compiledRule, ranks []int32, columns []column) []line {
	for {
		block := ranks[:min(blockRules, len(ranks))]
		ranks = ranks[len(block):]
		own := columns
		if own == nil {
			own = columnsOf(rules, block)
		}
		if lines = appendBlock(lines, rules, block, own, len(ranks) > 0); len(ranks) == 0 {
			return lines
		}
	}
}

func appendBlock(lines []line, rules []compiledRule, ranks []int32, columns []column, more bool) []line {
	masks, _ := slices.BinarySearch(columns, rangeColumn)
	header := headerFlag | uint32(masks) | uint32(len(columns)-masks)<<8
	if more {
		header |= moreFlag
	}
	lines = append(lines, make([]line, 1+len(columns))...)
	block := lines[len(lines)-1-len(columns):]
	for lane := range blockRules + 1 {
		rank, tests := header, []test(nil)
		if lane < len(ranks) {
			rank, tests = uint32(ranks[lane]), rules[ranks[lane]].tests
		}
		block[0][lane/2] |= uint64(rank) << (lane % 2 * 32)
		for i, c := range columns {
			var t test // passes any key
			if c >= rangeColumn {
				t.second = 0xffff
			}
			if len(tests) > 0 && tests[0].column == c {
				t, tests = tests[0], tests[1:]
			} else if lane == blockRules {
				t.first = uint16(c % rangeColumn)
			}
			block[1+i].setLanes(lane, t.first, t.second)
		}
	}
	return lines
}
