package kit

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// Fit sees that a packet suits a device that takes at most so many segments in one
// packet, has room for so many now, and reaches only the pool of into. Empty
// segments do not count, and are for the driver to skip. Fit replaces *b with a copy
// if it has to, but only with the verdict Ready.
func Fit(q *ethdev.Queue, b *mbuf.Buf, into *mbuf.Cache, most, room int) Verdict {
	pool, segments, reachable := into.Pool(), 0, true
	for part := *b; !part.IsZero(); part = part.Next() {
		if len(part.Bytes()) > 0 {
			segments, reachable = segments+1, reachable && part.DataPool() == pool
		}
	}
	copies := !reachable || segments > most
	if copies {
		segments = (b.Len() + pool.DataRoom() - 1) / pool.DataRoom()
	}
	switch {
	case segments > most && b.SegmentSize() != 0:
		return MustCut
	case segments > most:
		return Drop(ethdev.TxTooLong)
	case segments > room:
		return MustWait
	case copies && !Compact(q, b, into):
		q.Refuse(ethdev.TxNoBuffer)
		return MustWait
	}
	return Ready
}

// Compact replaces *b with a copy in as few segments as hold it, taken from into. It
// changes nothing, and reports false, if that pool is short of buffers.
func Compact(q *ethdev.Queue, b *mbuf.Buf, into *mbuf.Cache) bool {
	compact, ok := into.Copy(*b)
	if ok {
		q.Cache().Free(*b)
		*b = compact
	}
	return ok
}

// Staging gives a transmit queue a cache of the port's pool for [Fit], as the queue's
// own may be of another pool. Embedded in a Sender, it provides [ethdev.Releaser].
type Staging struct{ cache *mbuf.Cache }

// CacheOf returns a cache of pool, which must be the same in every call.
func (s *Staging) CacheOf(q *ethdev.Queue, pool *mbuf.Pool) *mbuf.Cache {
	if q.Cache().Pool() == pool {
		return q.Cache()
	}
	if s.cache == nil {
		s.cache = pool.NewCache()
	}
	return s.cache
}

// Release returns the cache's buffers to the pool.
func (s *Staging) Release(*ethdev.Queue) {
	if s.cache != nil {
		s.cache.Close()
		s.cache = nil
	}
}
