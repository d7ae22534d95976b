package mbuf

import (
	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
)

// cacheSlack is the largest burst that Free takes without its slow path.
const cacheSlack = 512

// Cache is one goroutine's stock of a pool's free buffers. It is a lease: the
// pool stays mapped until the cache is closed. A Cache is not safe for
// concurrent use, but a buffer may be freed to another cache than it came from.
type Cache struct {
	_         cpu.CacheLinePad
	slots     []Buf // a stack of count buffers
	count     int
	limit     int     // above which buffers spill to the pool
	plain     uintptr // header.owner of a buffer that needs no work to free
	template  fresh
	published uint32 // count, for Pool.Available
	pool      *Pool
	user      user
	strays    strays
	_         cpu.CacheLinePad
}

// NewCache returns an empty cache. That of a closed pool allocates nothing.
func (p *Pool) NewCache() *Cache {
	c := &Cache{
		slots:    make([]Buf, 2*p.cacheSize+cacheSlack),
		limit:    2 * p.cacheSize,
		plain:    p.address(),
		template: p.template,
		pool:     p,
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.caches[c] = struct{}{}
	return c
}

// Pool returns the pool that c allocates from.
func (c *Cache) Pool() *Pool { return c.pool }

// Close returns the cached buffers to the pool and ends the lease. A closed
// cache allocates nothing, and frees straight to the pool.
func (c *Cache) Close() {
	c.user.enter()
	defer c.user.leave()
	c.pool.put(c.slots[:c.count])
	c.setCount(0)
	c.slots, c.plain = nil, 0
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	delete(c.pool.caches, c)
}

func (c *Cache) setCount(n int) {
	c.count = n
	barrier.StoreRelease32(&c.published, uint32(n)) // pairs with Pool.Available
}

// Alloc returns an empty buffer, or false if the pool has run out.
func (c *Cache) Alloc() (Buf, bool) {
	var one [1]Buf
	n := c.AllocBurst(one[:])
	return one[0], n == 1
}

// AllocBulk fills all of bufs with empty buffers, or none of it.
func (c *Cache) AllocBulk(bufs []Buf) bool {
	n := c.AllocBurst(bufs)
	if n < len(bufs) {
		c.Free(bufs[:n]...)
	}
	return n == len(bufs)
}

// AllocBurst fills a prefix of bufs with empty buffers and returns its length.
func (c *Cache) AllocBurst(bufs []Buf) int { return c.AllocPackets(bufs, NoPort, 0) }

// AllocPackets is AllocBurst for packets of one length from one port, at no
// extra cost. Their bytes are uninitialised. It panics if length exceeds the
// pool's DataRoom.
func (c *Cache) AllocPackets(bufs []Buf, port uint16, length int) int {
	if uint(length) > uint(c.template.roomSize-c.template.offset) {
		panic("mbuf: AllocPackets beyond the pool's data room")
	}
	if debugging {
		c.user.enter()
		defer c.user.leave()
	}
	template := c.template.words().with(port, length)
	if rest := c.count - len(bufs); rest >= 0 && len(bufs) < shortestVector {
		initialiseGo(bufs, c.slots[rest:c.count], template)
		c.setCount(rest)
		return len(bufs)
	}
	return c.allocMany(bufs, template)
}

func (c *Cache) allocMany(bufs []Buf, template freshWords) int {
	var from []Buf
	if rest := c.count - len(bufs); rest >= 0 {
		from = c.slots[rest:c.count]
		c.setCount(rest)
	} else {
		from = bufs[:c.refill(bufs)]
	}
	initialise(bufs, from, template)
	return len(from)
}

// refill serves a request larger than the cache holds, and restocks it.
func (c *Cache) refill(bufs []Buf) int {
	if c.slots == nil {
		return 0
	}
	n := copy(bufs, c.slots[:c.count])
	wanted := len(bufs) - n
	if wanted > cacheSlack {
		c.setCount(0)
		return n + c.pool.get(bufs[n:])
	}
	got := c.pool.get(c.slots[:wanted+c.pool.cacheSize])
	rest := max(got-wanted, 0)
	c.setCount(rest)
	return n + copy(bufs[n:], c.slots[rest:got])
}

// Free releases packets of any pool, with all their segments, and skips zero
// handles. A room that clones share is reused after the last of them is freed.
// It panics at a buffer that is free already.
func (c *Cache) Free(bufs ...Buf) {
	if debugging {
		c.user.enter()
		defer c.user.leave()
	} else if len(bufs) < shortestVector && c.count+len(bufs) <= min(c.limit, len(c.slots)) {
		n := stackPlainGo(c.slots[c.count:], bufs, c.plain)
		if c.setCount(c.count + n); n == len(bufs) {
			return
		}
		bufs = bufs[n:]
	}
	c.freeMany(bufs)
}

func (c *Cache) freeMany(bufs []Buf) {
	n := 0
	if !debugging && len(bufs) <= len(c.slots)-c.count {
		n = stackPlain(c.slots[c.count:], bufs, c.plain)
		c.setCount(c.count + n)
	}
	if n < len(bufs) {
		c.freeSlowly(bufs[n:])
	}
	if c.count > c.limit {
		c.spill()
	}
}

// spill returns the coldest buffers to the pool.
func (c *Cache) spill() {
	surplus := c.count - c.pool.cacheSize
	c.pool.put(c.slots[:surplus])
	c.setCount(copy(c.slots, c.slots[surplus:c.count]))
}
