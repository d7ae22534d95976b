package hugepage

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gopmd/gopmd/internal/sys/memlimit"
	"github.com/gopmd/gopmd/internal/sys/pod"
)

// grow adds a segment that can hold r at offset 0, and maps it for DMA.
func (m *Memory) grow(r request) (*segment, error) {
	s, whyNotHuge, err := m.obtain(r)
	if err != nil {
		return nil, err
	}
	if err := m.assignIOVA(s); err != nil {
		return nil, errors.Join(err, s.close())
	}
	m.segments = append(m.segments, s)
	for _, a := range m.mappers {
		if err := s.mapDMA(a); err != nil {
			return nil, errors.Join(err, m.release(s))
		}
	}
	if !m.tooSmallForHugepages(r) {
		m.report(s, whyNotHuge)
	}
	return s, nil
}

// tooSmallForHugepages reports whether most of a hugepage would be wasted on r
// where the policy leaves a choice.
func (m *Memory) tooSmallForHugepages(r request) bool {
	return m.cfg.Policy != Require && r.Exclusive && r.size < usualPage
}

// obtain makes a segment of the best pages to be had. If these are not the
// first choice, whyNotHuge says what stood in the way.
func (m *Memory) obtain(r request) (s *segment, whyNotHuge, err error) {
	placements, err := m.placements(r.Options)
	if err != nil {
		return nil, nil, err
	}
	if !m.tooSmallForHugepages(r) {
		for _, pageSize := range m.hugeSizes {
			for _, nodes := range placements {
				if s, err = m.hugeSegment(r, pageSize, nodes); err == nil {
					return s, whyNotHuge, nil
				}
				if whyNotHuge == nil {
					whyNotHuge = err
				}
			}
		}
	}
	if m.cfg.Policy == Require {
		return nil, nil, whyNotHuge
	}
	for _, nodes := range placements {
		if s, err = m.plainSegment(r, nodes); err == nil {
			break
		}
	}
	return s, whyNotHuge, withBoth(err, whyNotHuge)
}

// withBoth adds to a refusal of ordinary pages why hugepages were not used. In a pod they
// have a limit each, and its owner most likely meant the program to have hugepages.
func withBoth(refusal, whyNotHuge error) error {
	if refusal == nil || whyNotHuge == nil || !pod.Inside() {
		return refusal
	}
	return fmt.Errorf("%w; hugepages would do in its place, but there is %w", refusal, whyNotHuge)
}

// placements lists the node sets to try. Under node limits each is one node,
// so that a segment is charged to the node that really holds it.
func (m *Memory) placements(o Options) ([][]int, error) {
	nodes := o.Nodes
	if len(m.cfg.NodeLimits) == 0 {
		return [][]int{nodes}, nil
	}
	var sets [][]int
	for node, limit := range m.cfg.NodeLimits {
		if limit > 0 && (len(nodes) == 0 || slices.Contains(nodes, node)) {
			at := len(sets)
			if slices.Contains(o.Near, node) {
				at = 0
			}
			sets = slices.Insert(sets, at, []int{node})
		}
	}
	if sets == nil {
		return nil, fmt.Errorf("%w: the node limits (--socket-mem) give nothing to NUMA nodes %v: raise them", ErrNoMemory, nodes)
	}
	return sets, nil
}

// room returns how much the configured limits let a new segment on nodes map,
// and an error if that is less than size.
func (m *Memory) room(size int, nodes []int) (int64, error) {
	var mapped, onNode int64
	for _, s := range m.segments {
		mapped += s.charge()
		if slices.Equal(s.nodes, nodes) {
			onNode += s.charge()
		}
	}
	room, used, name := int64(math.MaxInt64), mapped, ""
	if m.cfg.Limit > 0 {
		room, name = m.cfg.Limit-mapped, "the memory limit (-m)"
	}
	if len(m.cfg.NodeLimits) > 0 {
		if left := m.cfg.NodeLimits[nodes[0]] - onNode; left < room {
			option := "--socket-mem"
			if len(m.cfg.NodeCaps) > 0 {
				option = "--socket-limit"
			}
			room, used, name = left, onNode, fmt.Sprintf("the limit of node %d (%s)", nodes[0], option)
		}
	}
	if int64(size) > room {
		return 0, fmt.Errorf("%w: %v needed, %v free under %s: raise it to at least %d MiB",
			ErrNoMemory, byteCount(size), byteCount(room), name, (used+int64(size)+1<<20-1)>>20)
	}
	return room, nil
}

func (m *Memory) hugeSegment(r request, pageSize int, nodes []int) (*segment, error) {
	l := m.layoutFor(r, pageSize, nodes)
	charge := l.size
	if l.communal {
		charge = r.size
	}
	if _, err := m.room(charge, nodes); err != nil {
		return nil, err
	}
	l.hugetlb, l.dir = true, m.cfg.Dir
	m.awaitUnpinned(l)
	if err := m.checkLimits(memlimit.Request{Reserved: int64(l.size)}); err != nil {
		return nil, err
	}
	s, err := newSegment(l)
	if errors.Is(err, errNoPages) {
		return nil, m.host.explainShortage(l, err)
	}
	return s, err
}

func (m *Memory) plainSegment(r request, nodes []int) (*segment, error) {
	l := m.layoutFor(r, m.basePage, nodes)
	room, err := m.room(l.size, nodes)
	if err != nil {
		return nil, err
	}
	if !r.Exclusive {
		l.size = int(min(int64(roundUp(l.size, usualPage)), room)) &^ (m.basePage - 1)
	}
	if err := m.checkLimits(memlimit.Request{Shared: int64(l.size), Nodes: nodes}); err != nil {
		return nil, err
	}
	if size := m.host.transparentSize(); size > 0 && size <= l.size {
		l.transparentSize, l.align = size, max(l.align, size)
	}
	s, err := newSegment(l)
	if errors.Is(err, errNoPages) {
		return nil, fmt.Errorf("%w: %w: ask for less, or raise the process's memory limits", ErrNoMemory, err)
	}
	return s, err
}

// checkLimits comes before pages are faulted in, as too many would wake the OOM
// killer and not fail.
func (m *Memory) checkLimits(r memlimit.Request) error {
	if len(m.nodes) == 1 {
		r.Nodes = nil
	}
	return memlimit.Check(m.host.root, r)
}

// communal reports whether a block that gets pages of that size shares gigantic ones.
func (m *Memory) communal(o Options, pageSize int) bool {
	return pageSize >= m.gigantic && (!o.Exclusive || o.MayShare)
}

func (m *Memory) layoutFor(r request, pageSize int, nodes []int) layout {
	communal := m.communal(r.Options, pageSize)
	return layout{
		size:      roundUp(r.size, pageSize),
		pageSize:  pageSize,
		align:     max(r.Align, pageSize),
		nodes:     nodes,
		soleNode:  len(m.nodes) == 1,
		near:      r.Near,
		exclusive: r.Exclusive && !communal,
		communal:  communal,
	}
}

// report logs the kind of pages that s is made of, if that is news.
func (m *Memory) report(s *segment, whyNotHuge error) {
	event := m.cfg.Logger.Info()
	if !event.Enabled() {
		return // spares reading smaps
	}
	kind := m.pageKind(s)
	if kind == m.logged {
		event.Discard()
		return
	}
	m.logged = kind
	event.AnErr("reason", whyNotHuge).Msg("using " + kind)
}

// pageKind goes by what the kernel reports, since advice can be ignored.
func (m *Memory) pageKind(s *segment) string {
	if s.hugetlb {
		return byteCount(s.pageSize).String() + " hugepages"
	}
	if s.transparentSize > 0 {
		switch got := m.host.transparentBytes(addressOf(s.bytes)); {
		case got >= int64(s.size&^(s.transparentSize-1)):
			return "transparent hugepages"
		case got > 0:
			return "a mix of transparent hugepages and ordinary pages"
		}
	}
	return "ordinary pages"
}
