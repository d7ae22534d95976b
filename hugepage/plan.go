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
// Nodes. It returns the page size that each is likely to get, or else an error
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
	placements, err := m.placements(r.Nodes)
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
	var mapped, plain int64
	huge := map[int]int64{} // by page size
	hugeLayout := func(pageSize int, size int64) layout {
		return layout{size: int(min(size, maxBlock)), pageSize: pageSize, dir: m.cfg.Dir, nodes: nodes, soleNode: len(m.nodes) == 1}
	}
	for _, need := range needs {
		if s := m.holder(need, nodes); s != nil {
			pageSizes = append(pageSizes, s.pageSize)
			continue
		}
		pageSize := m.basePage
		for _, candidate := range m.hugeSizes {
			r := request{need.Options, int(min(need.Size(candidate), maxBlock))}
			size := int64(roundUp(r.size, candidate))
			if m.cfg.Policy == Require || !m.tooSmallForHugepages(r) && (!limited || mapped+size <= room) &&
				m.host.shortage(hugeLayout(candidate, huge[candidate]+size)) == nil {
				pageSize = candidate
				break
			}
		}
		size := roundUp(need.Size(pageSize), int64(pageSize))
		if pageSize == m.basePage && !need.Exclusive {
			if whole := roundUp(size, usualPage); limited {
				size = max(size, min(whole, room-mapped))
			} else {
				size = whole
			}
		}
		if mapped += size; pageSize == m.basePage {
			plain += size
		} else {
			huge[pageSize] += size
		}
		pageSizes = append(pageSizes, pageSize)
	}
	if mapped > maxBlock {
		return nil, fmt.Errorf("%w: %v needed, and the address space has room for %v: ask for less", ErrNoMemory, byteCount(mapped), byteCount(maxBlock))
	}
	if _, err := m.room(int(mapped), nodes); err != nil {
		return nil, err
	}
	for pageSize, size := range huge {
		if limited {
			m.awaitUnpinned(hugeLayout(pageSize, size))
		}
		if err := m.host.shortage(hugeLayout(pageSize, size)); err != nil {
			return nil, err
		}
	}
	return pageSizes, m.checkLimits(memlimit.Request{Heap: heap, Shared: plain, Reserved: mapped - plain, Nodes: nodes})
}

// holder returns a segment that has room for need already, or nil.
func (m *Memory) holder(need Need, nodes []int) *segment {
	for _, s := range m.segments {
		fits := func(hole span) bool { return int64(hole.end-hole.start) >= need.Size(s.pageSize) }
		if !need.Exclusive && !s.exclusive && !s.retired && s.within(nodes) && slices.ContainsFunc(s.free, fits) {
			return s
		}
	}
	return nil
}
