package rules

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/acl"
)

// A classifier cannot be changed, only built anew. So a set is a list of levels that
// shrink geometrically: a new rule joins the smallest, and a removed one stays in its
// level with a note of what lies beneath it. Once changes pause, the levels become one.
const (
	levelRatio = 4
	fewRules   = 3  // are compared one by one
	maxBeneath = 64 // a removed rule that covered more makes its level slow
	restRatio  = 4  // of the pause after building slow levels anew, to the time that it took
	mergeAfter = 100 * time.Millisecond
)

// set is a port's rules at one moment. It never changes.
type set struct {
	version uint64
	levels  []level
	tunnels bool // some rule may look past UDP
}

type level struct {
	entries    []*entry        // the winner first
	classifier *acl.Classifier // nil for few entries
	newest     uint64          // the highest id; those of later levels are higher
	removed    int
	slow       bool // the packets of a removed rule are compared with all that follow it
	tunnels    bool
}

// has reports whether a rule of one of the levels is in the set.
func (s *set) has(e *entry) bool {
	at := e.removedAt.Load()
	return at == 0 || at > s.version
}

// build makes one level of the rules that some levels still have, and of added.
func (s *set) build(levels []level, added ...*entry) level {
	l := level{entries: added}
	for _, old := range levels {
		l.entries, l.newest = append(l.entries, old.entries...), old.newest
	}
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool { return !s.has(e) })
	slices.SortFunc(l.entries, compare)
	list := make([]acl.Rule, len(l.entries))
	for i, e := range l.entries {
		list[i] = acl.Rule{Value: e.value[:], Mask: e.mask[:], Result: uint32(i + 1)}
		l.newest, l.tunnels = max(l.newest, e.id), l.tunnels || e.rule.Match.VXLAN
	}
	if len(list) > fewRules {
		l.classifier, _ = acl.New(keyLen, list) // without one, the level is only slower
	}
	return l
}

// classify sets each winner to the rule that wins that key, or nil. It scribbles on results.
func (s *set) classify(keys []byte, results []uint32, winners []*entry) {
	clear(winners)
	for i := range s.levels {
		l := &s.levels[i]
		if l.classifier != nil {
			l.classifier.LookupBurst(keys, results)
		}
		for k, result := range results {
			var e *entry
			if key := (*bits)(keys[k*keyLen:]); l.classifier == nil {
				e = s.first(l.entries, key)
			} else if result != 0 {
				if e = l.entries[result-1]; l.removed > 0 && !s.has(e) {
					e = s.first(e.beneath, key)
				}
			}
			if e != nil && (winners[k] == nil || compare(e, winners[k]) < 0) {
				winners[k] = e
			}
		}
	}
}

func (s *set) first(entries []*entry, key *bits) *entry {
	for _, e := range entries {
		if e.matches(key) && s.has(e) {
			return e
		}
	}
	return nil
}

// publisher makes each set from the one before.
type publisher struct {
	current atomic.Pointer[set]

	mu        sync.Mutex // against merge
	timer     *time.Timer
	restUntil time.Time
}

func (p *publisher) change(edit func(next *set)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.current.Load()
	next := &set{version: old.version + 1, levels: slices.Clone(old.levels)}
	edit(next)
	p.mendSlow(next)
	next.levels = slices.DeleteFunc(next.levels, func(l level) bool { return len(l.entries) == 0 })
	next.tunnels = slices.ContainsFunc(next.levels, func(l level) bool { return l.tunnels })
	p.current.Store(next)
	if p.timer != nil {
		p.timer.Stop()
	}
	if len(next.levels) > 1 || len(next.levels) == 1 && next.levels[0].removed > 0 {
		p.timer = time.AfterFunc(mergeAfter, func() { p.merge(next) })
	}
}

// mendSlow spares the packet path at once, unless many changes in a row would then each pay for it.
func (p *publisher) mendSlow(s *set) {
	for i, l := range s.levels {
		if l.slow && time.Now().After(p.restUntil) {
			start := time.Now()
			s.levels[i] = s.build(s.levels[i : i+1])
			p.restUntil = time.Now().Add(restRatio * time.Since(start))
		}
	}
}

// merge holds up no change, and gives way to one.
func (p *publisher) merge(s *set) {
	l := s.build(s.levels)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current.CompareAndSwap(s, &set{version: s.version, levels: []level{l}, tunnels: l.tunnels})
}

// add takes a rule that is newer than all the others.
func (p *publisher) add(e *entry) {
	p.change(func(s *set) {
		from, size := len(s.levels), 1
		for from > 0 && len(s.levels[from-1].entries) < levelRatio*size {
			from--
			size += len(s.levels[from].entries)
		}
		s.levels = append(s.levels[:from:from], s.build(s.levels[from:], e))
	})
}

func (p *publisher) remove(e *entry, index overlapIndex) {
	var beneath []*entry
	for other := range index.overlapping(e) {
		if compare(e, other) < 0 {
			if beneath = append(beneath, other); len(beneath) > maxBeneath {
				break
			}
		}
	}
	slices.SortFunc(beneath, compare)
	p.change(func(s *set) {
		i := slices.IndexFunc(s.levels, func(l level) bool { return l.newest >= e.id })
		l := &s.levels[i]
		if e.beneath = beneath; len(beneath) > maxBeneath {
			at, _ := slices.BinarySearchFunc(l.entries, e, compare)
			e.beneath, l.slow = l.entries[at+1:], true
		}
		e.removedAt.Store(s.version)
		if l.removed++; 2*l.removed > len(l.entries) {
			*l = s.build(s.levels[i : i+1])
		}
	})
}

func (p *publisher) clear() { p.change(func(s *set) { s.levels = nil }) }
