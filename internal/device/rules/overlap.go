package rules

import (
	"iter"
	"slices"
)

// overlapIndex finds the rules that overlap another without comparing it to them all.
// It groups them by mask, as large sets of rules have few masks.
type overlapIndex map[bits]*maskGroup

type maskGroup struct {
	mask    bits
	members []*entry
	views   []view
}

// view files a group's members by the bits that its mask shares with another.
type view struct {
	shared  bits
	buckets map[bits][]*entry
}

const (
	fewMembers = 64 // are compared one by one
	maxViews   = 8  // of a group
)

func (x overlapIndex) add(e *entry) {
	g := x[e.mask]
	if g == nil {
		g = &maskGroup{mask: e.mask}
		x[e.mask] = g
	}
	e.member, g.members = len(g.members), append(g.members, e)
	for i := range g.views {
		g.views[i].add(e)
	}
}

func (v *view) add(e *entry) {
	key := e.value.and(&v.shared)
	v.buckets[key] = append(v.buckets[key], e)
}

func (x overlapIndex) remove(e *entry) {
	g := x[e.mask]
	last := len(g.members) - 1
	g.members[e.member], g.members[last].member = g.members[last], e.member
	if g.members = slices.Delete(g.members, last, last+1); last == 0 {
		delete(x, e.mask)
	}
	for _, v := range g.views {
		key := e.value.and(&v.shared)
		if v.buckets[key] = slices.DeleteFunc(v.buckets[key], func(other *entry) bool { return other == e }); len(v.buckets[key]) == 0 {
			delete(v.buckets, key)
		}
	}
}

// overlapping yields the other rules that overlap e, in no order.
func (x overlapIndex) overlapping(e *entry) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, g := range x {
			for _, other := range g.candidates(e) {
				if other != e && other.overlaps(&e.pattern) && !yield(other) {
					return
				}
			}
		}
	}
}

func (g *maskGroup) candidates(e *entry) []*entry {
	if len(g.members) <= fewMembers {
		return g.members
	}
	shared := g.mask.and(&e.mask)
	i := slices.IndexFunc(g.views, func(v view) bool { return v.shared == shared })
	if i < 0 {
		if i = len(g.views); i == maxViews {
			return g.members
		}
		g.views = append(g.views, view{shared, map[bits][]*entry{}})
		for _, member := range g.members {
			g.views[i].add(member)
		}
	}
	return g.views[i].buckets[e.value.and(&shared)]
}
