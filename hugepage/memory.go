package hugepage

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/internal/sys/memlimit"
)

var (
	// ErrNoMemory means that the machine, a cgroup or a configured limit
	// cannot supply an allocation. The wrapping error names the remedy.
	ErrNoMemory = memlimit.ErrNoMemory
	// ErrInUse is returned by Close while blocks are outstanding.
	ErrInUse = errors.New("memory is still in use")
	// ErrClosed is returned by Alloc and Attach after Close.
	ErrClosed = errors.New("memory is closed")
)

// Memory is an allocator. It is safe for concurrent use, but takes a lock and
// makes system calls: allocate at set-up, not on the packet path.
type Memory struct {
	host     host
	basePage int
	gigantic int   // giganticPage, except in tests
	nodes    []int // the machine's NUMA nodes

	mu        sync.Mutex
	cfg       Config
	hugeSizes []int // the hugetlb page sizes to try, in order
	closed    bool
	segments  []*segment
	iovas     freeList
	mappers   []*attachment
	owners    []*owner
	logged    string // the kind of pages last reported
}

// New checks cfg and returns an allocator that has mapped nothing yet.
func New(cfg Config) (*Memory, error) {
	m, err := newMemory(cfg, linux(), os.Getpagesize())
	return m, prefixed(err)
}

func newMemory(cfg Config, h host, basePage int) (*Memory, error) {
	if err := cfg.validate(basePage); err != nil {
		return nil, err
	}
	cfg.NodeLimits = slices.Clone(cfg.NodeLimits)
	if cfg.Dir != "" || cfg.IOVA == IOVAPhysical {
		cfg.Policy = Require
	}
	m := &Memory{cfg: cfg, host: h, basePage: basePage, gigantic: giganticPage, nodes: h.nodes(), iovas: freeList{{firstIOVA, endIOVA}}}
	if len(cfg.NodeCaps) > 0 {
		m.cfg.NodeLimits = limitsFromCaps(cfg.NodeCaps, m.nodes)
	}
	for node, limit := range m.cfg.NodeLimits {
		if limit > 0 && !slices.Contains(m.nodes, node) {
			return nil, fmt.Errorf("the node limits (--socket-mem) give memory to NUMA node %d, but this machine has nodes %v", node, m.nodes)
		}
	}
	var err error
	if m.hugeSizes, err = h.chooseSizes(cfg); err != nil {
		return nil, err
	}
	if cfg.IOVA == IOVAPhysical {
		if err := checkPagemap(); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func prefixed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("hugepage: %w", err)
}

// IOVAMode reports what [Block.IOVA] returns.
func (m *Memory) IOVAMode() IOVAMode {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cfg.IOVA
}

// request is a checked allocation.
type request struct {
	Options
	size int // a whole number of cache lines
}

// Alloc returns size bytes that are zeroed, present, virtually contiguous and
// mapped by every attached [Mapper].
func (m *Memory) Alloc(size int, o Options) (*Block, error) {
	b, err := m.alloc(size, o)
	if err != nil {
		return nil, fmt.Errorf("hugepage: allocating %v: %w", byteCount(size), err)
	}
	return b, nil
}

func (m *Memory) alloc(size int, o Options) (*Block, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, err := m.check(size, o)
	if err != nil {
		return nil, err
	}
	if m.closed {
		return nil, ErrClosed
	}
	for _, s := range m.segments {
		if s.communal && s.admits(r.Options) {
			if _, err := m.room(r.size, s.nodes); err != nil {
				continue
			}
		}
		if offset, ok := s.carve(r); ok {
			b := newBlock(m, s, r, offset, size)
			clear(b.bytes)
			return b, nil
		}
	}
	s, err := m.grow(r)
	if err != nil {
		return nil, err
	}
	s.free.take(uint64(r.size), 1, 0)
	return newBlock(m, s, r, 0, size), nil
}

func (m *Memory) check(size int, o Options) (request, error) {
	switch {
	case size <= 0 || size > maxBlock:
		return request{}, fmt.Errorf("the size must be from 1 byte to %v", byteCount(maxBlock))
	case o.Align != 0 && (!powerOfTwo(o.Align) || o.Align > maxAlign):
		return request{}, fmt.Errorf("alignment %d is not a power of two up to %v", o.Align, byteCount(maxAlign))
	case m.cfg.IOVA == IOVAPhysical && o.Align > m.hugeSizes[0]:
		return request{}, fmt.Errorf("physical addresses cannot be aligned to %v with pages of %v: use larger pages",
			byteCount(o.Align), byteCount(m.hugeSizes[0]))
	}
	for _, node := range o.Nodes {
		if !slices.Contains(m.nodes, node) {
			return request{}, fmt.Errorf("there is no NUMA node %d: this machine has nodes %v", node, m.nodes)
		}
	}
	o.Align = max(o.Align, cacheLine)
	o.Nodes = slices.Compact(slices.Sorted(slices.Values(o.Nodes)))
	near := slices.IndexFunc(o.Near, func(node int) bool { return slices.Contains(m.nodes, node) })
	if near < 0 || len(o.Nodes) > 0 || len(m.nodes) == 1 {
		o.Near = nil
	} else {
		o.Near = []int{o.Near[near]}
	}
	if o.Exclusive && o.MayShare {
		o.Align, size = max(o.Align, m.basePage), roundUp(size, m.basePage)
	}
	return request{o, roundUp(size, cacheLine)}, nil
}

// release unmaps a segment that has no blocks. One that a device may still
// reach stays mapped, out of use, until a later call succeeds.
func (m *Memory) release(s *segment) error {
	s.retired = true
	if err := s.unmapDMA(nil); err != nil {
		return fmt.Errorf("%v stays mapped, as a device may still reach it: %w", byteCount(len(s.bytes)), err)
	}
	m.segments = slices.DeleteFunc(m.segments, func(other *segment) bool { return other == s })
	if s.physical == nil {
		m.iovas.give(s.iova, uint64(len(s.bytes)))
	}
	return s.close()
}

// Close closes the owners given to OnClose and refuses further allocations.
// With blocks outstanding it returns an error that wraps [ErrInUse]; they stay
// valid, and freeing them unmaps their memory. Close may be called again.
func (m *Memory) Close() error {
	return errors.Join(m.closeOwners(), m.close())
}

func (m *Memory) close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	var errs []error
	var blocks int
	var mapped byteCount
	for _, s := range slices.Clone(m.segments) {
		if s.blocks == 0 {
			errs = append(errs, m.release(s))
			continue
		}
		blocks += s.blocks
		mapped += byteCount(len(s.bytes))
	}
	if blocks > 0 {
		errs = append(errs, fmt.Errorf("%w: %v stays mapped until its blocks (%d) are freed", ErrInUse, mapped, blocks))
	}
	return prefixed(errors.Join(errs...))
}
