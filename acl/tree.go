package acl

import (
	"cmp"
	"slices"
)

// These bound the time and memory of any rule set. Past them, leaves grow longer.
const (
	maxTrees = 8
	maxDepth = 10
	maxWork  = 1 << 29  // steps of the cutter
	maxNodes = 1 << 15  // in all trees, of 1 KiB each
	maxSpare = 16 << 20 // bytes of a tree's copies of rules

	// A tree's leaves may hold this many times its rules. The last tree gets more,
	// since a further tree would cost every lookup as much as the first.
	copies, lastCopies = 4, 8
	lastSpare          = 16384 // and so many rules besides

	// Blocks of one shape spare the processor a mispredicted branch, which is
	// worth up to this many columns.
	uniformColumns = 8
)

// overflow is what a planter does with rules that it has no room to copy.
type overflow int

const (
	giveUp overflow = iota
	deferRules
	lengthenLeaf
)

// A planter makes one tree. Until it is stored, a link to a leaf is an index in leaves.
type planter struct {
	*cutter
	onOverflow overflow
	failed     bool
	deferred   []bool // by rank: left to a later tree
	nodes      [][256]link
	leaves     [][]int32
}

// plant makes the trees.
func (s *ruleSet) plant(rules []compiledRule) {
	ranks := make([]int32, len(rules))
	for i := range ranks {
		ranks[i] = int32(i)
	}
	var cuts *cutter
	if len(rules) > blockRules {
		cuts = newCutter(s.keyLen, rules)
	}
	deferred := make([]bool, len(rules))
	for len(ranks) > 0 {
		columns := columnsOf(rules, ranks)
		try := func(onOverflow overflow, room int) (*planter, link) {
			p := &planter{cutter: cuts, onOverflow: onOverflow, deferred: deferred, nodes: s.nodes}
			root, _ := p.grow(slices.Clone(ranks), nil, min(room, len(ranks)+maxSpare/(4+4*len(columns))))
			return p, root
		}
		p, root := try(giveUp, lastCopies*len(ranks)+lastSpare)
		if p.failed && len(s.roots) == maxTrees-1 {
			p, root = try(lengthenLeaf, lastCopies*len(ranks)+lastSpare)
		} else if p.failed {
			p, root = try(deferRules, copies*len(ranks))
		}
		if len(columns) > uniformColumns {
			columns = nil
		}
		s.store(p, root, rules, columns)
		ranks = slices.DeleteFunc(ranks, func(rank int32) bool { return !deferred[rank] })
		clear(deferred)
	}
	s.nodes, s.lines = slices.Clone(s.nodes), slices.Clone(s.lines) // without spare capacity
}

func (p *planter) withoutDeferred(ranks []int32) []int32 {
	return slices.DeleteFunc(ranks, func(rank int32) bool { return p.deferred[rank] })
}

// grow makes a subtree whose leaves hold at most room rules, and returns how many
// they do hold. The nodes above it have read the bytes at the offsets used.
func (p *planter) grow(ranks []int32, used []int, room int) (_ link, held int) {
	ranks = p.withoutDeferred(ranks)
	for len(ranks) > blockRules && len(used) < maxDepth && p.work < maxWork && len(p.nodes) < maxNodes && !p.failed {
		offset := p.choose(ranks, used)
		if offset < 0 {
			break
		}
		if children, total := p.cut(ranks, offset, room); children != nil {
			return p.branch(offset, children, total, used, room)
		}
		if p.failed = p.onOverflow == giveUp; p.onOverflow != deferRules || !p.deferWidest(ranks, offset) {
			break
		}
		ranks = p.withoutDeferred(ranks)
	}
	p.leaves = append(p.leaves, ranks)
	return link(len(p.leaves) - 1), len(ranks)
}

// branch makes a node, and shares the room among its children by their size.
func (p *planter) branch(offset int, children []child, total int, used []int, room int) (_ link, held int) {
	node := len(p.nodes)
	p.nodes = append(p.nodes, [256]link{})
	// The small go first, and leave what they do not need to the large.
	slices.SortStableFunc(children, func(a, b child) int { return cmp.Compare(len(a.ranks), len(b.ranks)) })
	for _, c := range children {
		share := int64(room-held) * int64(len(c.ranks)) / int64(max(total, 1))
		total -= len(c.ranks)
		to, n := p.grow(c.ranks, append(used, offset), int(share))
		held += n
		for _, v := range c.values {
			p.nodes[node][v] = to
		}
	}
	return toNode | link(node<<8|offset), held
}

// deferWidest leaves to a later tree the rules that a cut would copy most, unless
// that is all of them.
func (p *planter) deferWidest(ranks []int32, offset int) bool {
	narrowest, widest := 256, 0
	for _, rank := range ranks {
		narrowest, widest = min(narrowest, p.width(offset, rank)), max(widest, p.width(offset, rank))
	}
	if narrowest > widest/2 {
		return false
	}
	for _, rank := range ranks {
		p.deferred[rank] = p.width(offset, rank) > widest/2
	}
	return true
}

// store adds a planter's tree to the set.
func (s *ruleSet) store(p *planter, root link, rules []compiledRule, columns []column) {
	places := make([]link, len(p.leaves))
	for i, ranks := range p.leaves {
		places[i] = link(len(s.lines))
		s.lines = appendLeaf(s.lines, rules, p.withoutDeferred(ranks), columns)
	}
	place := func(l link) link {
		if l&toNode == 0 {
			return places[l]
		}
		return l
	}
	for i := len(s.nodes); i < len(p.nodes); i++ {
		for v, l := range &p.nodes[i] {
			p.nodes[i][v] = place(l)
		}
	}
	s.nodes, s.roots = p.nodes, append(s.roots, place(root))
}
