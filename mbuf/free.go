package mbuf

// Free releases packets of any pool without a cache, locking the pool. It suits
// set-up and teardown; on the packet path use [Cache.Free].
func Free(bufs ...Buf) {
	var none Cache
	none.freeSlowly(bufs)
}

// strays gathers buffers of a pool that is not the cache's, so that it is
// locked once per run of them and not once each.
type strays struct {
	pool  *Pool
	count int
	bufs  [64]Buf
}

func (s *strays) add(h *header) {
	if h.pool() != s.pool || s.count == len(s.bufs) {
		s.flush()
		s.pool = h.pool()
	}
	s.bufs[s.count] = h.handle()
	s.count++
}

func (s *strays) flush() {
	if s.count > 0 {
		s.pool.put(s.bufs[:s.count])
		s.pool, s.count = nil, 0
	}
}

const doubleFree = "mbuf: double free: a buffer was freed or sent twice, or two goroutines share a cache or a queue; " +
	"build with -tags gopmd_debug to see where"

func (c *Cache) freeSlowly(bufs []Buf) {
	for _, b := range bufs {
		if b.IsZero() {
			continue
		}
		b.checkLive("double free")
		for h := headerAt(b.addr); h != nil; {
			if h.flags&flagFreed != 0 {
				c.strays.flush()
				panic(doubleFree)
			}
			next := h.nextSegment() // h may be another goroutine's once released
			c.release(h)
			h = next
		}
	}
	c.strays.flush()
}

// release gives up one segment.
func (c *Cache) release(h *header) {
	h.markFreed()
	h.flags |= flagFreed
	if h.owner&stateClone != 0 {
		parent := headerAt(h.parent)
		h.pool().useOwnRoom(h)
		c.recycle(h)
		h = parent
	} else if h.owner&stateShared == 0 {
		c.recycle(h)
		return
	}
	// The decrement orders this holder's reads before the last holder's reuse.
	if h.holders.Add(-1) == 0 {
		c.recycle(h)
	}
}

// recycle takes a buffer that nobody holds any more.
func (c *Cache) recycle(h *header) {
	h.owner &^= stateMask
	h.poison()
	if h.owner != c.plain {
		c.strays.add(h)
		return
	}
	if c.count == len(c.slots) {
		c.spill()
	}
	c.slots[c.count] = h.handle()
	c.setCount(c.count + 1)
}
