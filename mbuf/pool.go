package mbuf

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"runtime"
	"sync"
	"unicode/utf8"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/hugepage"
)

// Defaults and limits of a PoolConfig.
const (
	defaultPoolSize  = 8192
	defaultHeadroom  = 128
	defaultDataRoom  = 2048
	defaultCacheSize = 256

	maxPoolSize    = 1 << 26
	maxRoom        = math.MaxUint16
	maxPrivateSize = 4096
	maxCacheSize   = 1 << 16
	maxNameLen     = 128
)

// PoolConfig describes a pool. Every zero field has a default.
type PoolConfig struct {
	// Name tells the pool from the others of its memory, in telemetry and metrics:
	// up to 128 bytes of UTF-8. The default is the first free of pool0, pool1 and so on.
	Name     string
	Size     int // buffers; 8192 by default, at most 2^26
	DataRoom int // bytes of packet data in each; 2048 by default
	// Headroom is the space left for Prepend: 128 bytes by default, none if
	// negative. With DataRoom it makes up a buffer's room, at most 65535 bytes.
	Headroom    int
	PrivateSize int // bytes per buffer for the application, at most 4096
	// CacheSize is how many buffers a Cache takes from or returns to the pool
	// at a time; it holds up to twice that. The default is 256, or a
	// sixteenth of a smaller pool.
	CacheSize int
	Nodes     []int // NUMA nodes to take memory from; any by default
	// Near lists NUMA nodes, of which the first is preferred. Unlike Nodes, it needs no
	// privilege, and another node serves if that one is full.
	Near []int
	// ForPeer gives the buffers' Block a descriptor even on gigantic pages, such as those of
	// 1 GiB, where it then takes whole pages. A port that shares its pool with a peer needs it.
	ForPeer bool
	// WithinPage keeps each buffer inside one base page, even on hugepages, which
	// AF_XDP's zero-copy mode needs. With default rooms it nearly doubles the pool's
	// memory. It does nothing for rooms that are larger than a page.
	WithinPage bool
}

func (c PoolConfig) withDefaults() (PoolConfig, error) {
	c.Size = cmp.Or(c.Size, defaultPoolSize)
	c.DataRoom = cmp.Or(c.DataRoom, defaultDataRoom)
	c.Headroom = max(cmp.Or(c.Headroom, defaultHeadroom), 0)
	c.CacheSize = cmp.Or(c.CacheSize, min(defaultCacheSize, c.Size/16))
	switch {
	case len(c.Name) > maxNameLen || !utf8.ValidString(c.Name):
		return c, fmt.Errorf("mbuf: pool name %.40q: use up to %d bytes of UTF-8", c.Name, maxNameLen)
	case c.Size < 0 || c.Size > maxPoolSize:
		return c, fmt.Errorf("mbuf: a pool of %d buffers: choose 1 to %d", c.Size, maxPoolSize)
	case c.DataRoom < 0 || c.DataRoom > maxRoom-c.Headroom:
		return c, fmt.Errorf("mbuf: data room %d with headroom %d: keep their sum between 1 and %d; longer packets are chained", c.DataRoom, c.Headroom, maxRoom)
	case c.PrivateSize < 0 || c.PrivateSize > maxPrivateSize:
		return c, fmt.Errorf("mbuf: private size %d: choose 0 to %d", c.PrivateSize, maxPrivateSize)
	case c.CacheSize < 0 || c.CacheSize > min(maxCacheSize, c.Size/2):
		return c, fmt.Errorf("mbuf: cache size %d: choose at most %d for a pool of %d", c.CacheSize, min(maxCacheSize, c.Size/2), c.Size)
	}
	return c, nil
}

// Pool owns a fixed number of equal buffers. Its methods are safe for
// concurrent use; buffers are taken from it through a [Cache].
type Pool struct {
	template     fresh
	layout       layout
	headerStride int
	privateSize  int
	cacheSize    int
	headers      *hugepage.Block
	headerBase   uintptr
	rooms        *hugepage.Block
	pin          runtime.Pinner // headers point here from outside the heap
	forget       func()         // withdraws Close from the memory's owners
	name         string

	// A stack hands out the buffers that are likeliest still in a CPU cache.
	// Caches lock it once per CacheSize buffers.
	mu     sync.Mutex
	free   []Buf
	caches map[*Cache]struct{}
	closed bool
}

// NewPool makes a pool in mem. Closing mem closes the pool.
func NewPool(mem *hugepage.Memory, config PoolConfig) (*Pool, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	p := &Pool{
		template:     fresh{offset: uint16(config.Headroom), roomSize: uint16(config.Headroom + config.DataRoom)},
		headerStride: headerSize + (config.PrivateSize+cacheLine-1)&^(cacheLine-1),
		privateSize:  config.PrivateSize,
		cacheSize:    config.CacheSize,
		caches:       map[*Cache]struct{}{},
		forget:       func() {},
	}
	if err := p.allocate(mem, config); err != nil {
		return nil, fmt.Errorf("mbuf: pool of %d buffers: %w", config.Size, err)
	}
	p.pin.Pin(p)
	p.free = make([]Buf, config.Size)
	for i := range p.free {
		h := p.headerOf(i)
		h.index, h.owner = uint32(i), p.address()
		h.flags = flagFreed
		p.useOwnRoom(h)
		p.free[config.Size-1-i] = h.handle()
	}
	if err := p.join(mem, config.Name); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// allocate takes the pool's blocks, or refuses the whole pool before it takes any.
func (p *Pool) allocate(mem *hugepage.Memory, config PoolConfig) error {
	roomSize := int(p.template.roomSize)
	layoutPage := func(pageSize int) int {
		if config.WithinPage && roomSize <= os.Getpagesize() {
			return os.Getpagesize()
		}
		return pageSize
	}
	headers := hugepage.Need{Options: hugepage.Options{Nodes: config.Nodes, Near: config.Near}, Size: func(int) int64 {
		return int64(config.Size) * int64(p.headerStride)
	}}
	rooms := hugepage.Need{Options: hugepage.Options{Nodes: config.Nodes, Near: config.Near, Exclusive: true, MayShare: !config.ForPeer}, Size: func(pageSize int) int64 {
		l := newLayout(config.Size, roomSize, layoutPage(pageSize))
		return l.size()
	}}
	pageSizes, err := mem.Plan(int64(config.Size)*int64(reflect.TypeFor[Buf]().Size()), headers, rooms)
	if err != nil {
		return err
	}
	alloc := func(size int64, o hugepage.Options) (*hugepage.Block, error) {
		if size > math.MaxInt {
			return nil, fmt.Errorf("%d bytes exceed the address space: use fewer or smaller buffers", size)
		}
		return mem.Alloc(int(size), o)
	}
	if p.headers, err = alloc(headers.Size(0), headers.Options); err != nil {
		return err
	}
	p.headerBase = p.headers.Addr()
	// The layout depends on the page size, which is certain only once memory is
	// granted. Expect the planned kind of page, and try again on a smaller one.
	for pageSize := layoutPage(pageSizes[1]); ; pageSize = p.rooms.PageSize() {
		p.layout = newLayout(config.Size, roomSize, pageSize)
		if p.rooms, err = alloc(p.layout.size(), rooms.Options); err == nil && p.rooms.PageSize() >= pageSize {
			return nil
		}
		if err == nil {
			err = p.rooms.Free()
		}
		if err != nil {
			return errors.Join(err, p.headers.Free())
		}
	}
}

func (p *Pool) headerOf(index int) *header {
	return headerAt(p.headerBase + uintptr(index*p.headerStride))
}

func (p *Pool) useOwnRoom(h *header) {
	offset := p.layout.offsetOf(int(h.index))
	h.room, h.roomIOVA = p.rooms.Addr()+uintptr(offset), p.rooms.IOVA(offset)
}

// Name returns the pool's name, given or made up.
func (p *Pool) Name() string { return p.name }

// Size returns the number of buffers in the pool, free or not.
func (p *Pool) Size() int { return p.layout.count }

// Headroom returns the headroom of a newly allocated buffer.
func (p *Pool) Headroom() int { return int(p.template.offset) }

// DataRoom returns the tailroom of a newly allocated buffer.
func (p *Pool) DataRoom() int { return int(p.template.roomSize - p.template.offset) }

// WithinPage reports whether every buffer lies inside one base page.
func (p *Pool) WithinPage() bool {
	return p.layout.perPage > 0 && 1<<p.layout.pageShift == os.Getpagesize()
}

// Available returns the number of free buffers, those in caches included. It is
// approximate while other goroutines allocate and free.
func (p *Pool) Available() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.free) + p.cached()
}

// Cached returns how many of the available buffers are in caches, where only
// one goroutine can get at them. It is as approximate as Available.
func (p *Pool) Cached() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cached()
}

func (p *Pool) cached() (n int) {
	for c := range p.caches {
		n += int(barrier.LoadAcquire32(&c.published)) // pairs with Cache.setCount
	}
	return min(n, p.Size()-len(p.free))
}

// get fills as much of dst as it can.
func (p *Pool) get(dst []Buf) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	rest := max(len(p.free)-len(dst), 0)
	n := copy(dst, p.free[rest:])
	p.free = p.free[:rest]
	return n
}

func (p *Pool) put(bufs []Buf) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(bufs) > cap(p.free)-len(p.free) {
		panic("mbuf: more buffers freed than allocated; build with -tags gopmd_debug to find the double free")
	}
	n := len(p.free)
	p.free = p.free[:n+len(bufs)]
	copy(p.free[n:], bufs)
}

// Close frees the pool's memory. While a cache is open or a buffer is not back,
// it returns an error that wraps [hugepage.ErrInUse] and leaves the pool usable.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return nil
	case len(p.caches) > 0:
		return fmt.Errorf("mbuf: pool has %d open caches; close them, and release queues, first: %w", len(p.caches), hugepage.ErrInUse)
	case len(p.free) < p.Size():
		return fmt.Errorf("mbuf: %d of %d buffers were not freed: %w%s", p.Size()-len(p.free), p.Size(), hugepage.ErrInUse, p.describeLeaks())
	}
	p.closed, p.free = true, nil
	p.pin.Unpin()
	p.forget()
	return errors.Join(p.rooms.Free(), p.headers.Free())
}
