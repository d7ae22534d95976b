package hugepage

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/internal/sys/memlimit"
)

// Need is a block that a caller of [Memory.Plan] means to allocate.
type Need struct {
	Options
	// Size returns its bytes, were it made of pages of the given size.
	Size func(pageSize int) int64
}

// Plan tells, without taking any memory, whether some blocks can be allocated in
// turn, with heap bytes of the Go heap beside them. All of them name the same
// Nodes and Near. It returns the page size that each is likely to get, or else an error
// whose remedy makes room for them all.
func (m *Memory) Plan(heap int64, needs ...Need) (pageSizes []int, err error) {
	if len(needs) == 0 {
		return nil, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r, err := m.check(1, needs[0].Options)
	if err != nil {
		return nil, prefixed(err)
	}
	needs = slices.Clone(needs)
	for i := range needs {
		needs[i].Nodes, needs[i].Near = r.Nodes, r.Near
	}
	placements, err := m.placements(r.Options)
	for _, nodes := range placements {
		pageSizes, refusal := m.plan(heap, needs, nodes, true)
		if refusal == nil {
			return pageSizes, nil
		}
		// A raised limit lets blocks round up further, so the advice is for that case.
		_, advice := m.plan(heap, needs, nodes, false)
		err = cmp.Or(err, advice, refusal)
	}
	return nil, prefixed(err)
}

// plan chooses pages as obtain would, with or without regard to the configured limits.
func (m *Memory) plan(heap int64, needs []Need, nodes []int, limited bool) (pageSizes []int, err error) {
	room, _ := m.room(0, nodes)
	var mapped, plain int64 // against the configured limits, and of ordinary pages
	var whyNotHuge error
	huge := map[int]int64{} // by page size
	left := map[int]int64{} // of the last communal pages of each size
	hugeLayout := func(pageSize int, size int64) layout {
		return layout{size: int(min(size, maxBlock)), pageSize: pageSize, dir: m.cfg.Dir, nodes: nodes, soleNode: len(m.nodes) == 1}
	}
	// cost returns the new hugepages that need takes, in bytes, and what the limits count.
	cost := func(need Need, pageSize int) (fresh, charge int64) {
		size := roundUp(need.Size(pageSize), int64(m.basePage))
		fresh = roundUp(size, int64(pageSize))
		switch {
		case !m.communal(need.Options, pageSize):
			return fresh, fresh
		case size <= left[pageSize]:
			return 0, size
		}
		return fresh, size
	}
	for _, need := range needs {
		if s := m.holder(need, nodes); s != nil {
			if pageSizes = append(pageSizes, s.pageSize); s.communal {
				mapped += need.Size(s.pageSize)
			}
			continue
		}
		pageSize := m.basePage
		if m.cfg.Policy == Require {
			pageSize = m.hugeSizes[0]
		}
		for _, candidate := range m.hugeSizes {
			fresh, charge := cost(need, candidate)
			if fresh > 0 && m.tooSmallForHugepages(request{need.Options, int(min(need.Size(candidate), maxBlock))}) || limited && mapped+charge > room {
				continue
			}
			shortage := m.host.shortage(hugeLayout(candidate, huge[candidate]+fresh))
			if whyNotHuge = cmp.Or(whyNotHuge, shortage); shortage == nil {
				pageSize = candidate
				break
			}
		}
		fresh, charge := cost(need, pageSize)
		if pageSize == m.basePage && !need.Exclusive {
			if whole := roundUp(charge, usualPage); limited {
				charge = max(charge, min(whole, room-mapped))
			} else {
				charge = whole
			}
		}
		if mapped += charge; pageSize == m.basePage {
			plain += charge
		} else {
			huge[pageSize] += fresh
			left[pageSize] = max(fresh-charge, left[pageSize]-charge, 0)
		}
		pageSizes = append(pageSizes, pageSize)
	}
	if mapped > maxBlock {
		return nil, fmt.Errorf("%w: %v needed, and the address space has room for %v: ask for less", ErrNoMemory, byteCount(mapped), byteCount(maxBlock))
	}
	if _, err := m.room(int(mapped), nodes); err != nil {
		return nil, err
	}
	var reserved int64
	for pageSize, size := range huge {
		reserved += size
		if limited {
			m.awaitUnpinned(hugeLayout(pageSize, size))
		}
		if err := m.host.shortage(hugeLayout(pageSize, size)); err != nil {
			return nil, err
		}
	}
	return pageSizes, withBoth(m.checkLimits(memlimit.Request{Heap: heap, Shared: plain, Reserved: reserved, Nodes: nodes}), whyNotHuge)
}

// holder returns a segment that has room for need already, or nil.
func (m *Memory) holder(need Need, nodes []int) *segment {
	for _, s := range m.segments {
		fits := func(hole span) bool { return int64(hole.end-hole.start) >= need.Size(s.pageSize) }
		if s.admits(need.Options) && s.within(nodes) && slices.ContainsFunc(s.free, fits) {
			return s
		}
	}
	return nil
}
