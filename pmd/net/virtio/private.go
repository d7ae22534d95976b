package virtio

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/internal/bulk"
)

// A back end that may not reach the port's pool gets a new pool with each session,
// so it finds no bytes of an earlier one. No buffer of that pool leaves the driver:
// the back end could change a received packet after the program had checked it,
// and read whatever the program wrote over it.

// privateCache is the CacheSize of such a pool.
const privateCache = 64

var errNoBuffer = errors.New("the port's pool is empty")

// supply gives a session the pool that its device is to reach.
func (d *device) supply(s *session, p plan) error {
	s.pool = d.setup.Pool
	if p.copies {
		d.pools++
		pool, err := mbuf.NewPool(d.memory, mbuf.PoolConfig{
			Name:     fmt.Sprintf("port%d-peer%d", d.setup.Port, d.pools),
			Size:     2 * p.pairs * (p.ringSize + 2*privateCache), // so that no ring ever lacks a buffer
			Headroom: d.stock.frameAt, DataRoom: d.stock.capacity, CacheSize: privateCache, ForPeer: true,
		})
		if err != nil {
			return fmt.Errorf("allocating its buffers: %w", err)
		}
		s.pool, s.ownsPool = pool, true
		for _, r := range s.rings {
			r.private = pool.NewCache()
		}
	}
	s.base, s.extent = s.pool.Block().Addr(), uintptr(s.pool.Block().Size())
	return nil
}

// cacheOr returns the cache for the ring's buffers, given the queue's.
func (r *ring) cacheOr(queue *mbuf.Cache) *mbuf.Cache {
	if r.private != nil {
		return r.private
	}
	return queue
}

// copyIn takes the leading packets that are plain and fit one buffer. It returns
// their private copies, as a prefix of copies.
func (tx *sender) copyIn(q *ethdev.Queue, r *ring, copies, bufs []mbuf.Buf) []mbuf.Buf {
	n, room := 0, r.session.pool.DataRoom()
	for _, b := range bufs[:min(len(bufs), chunk)] {
		if b.Offloads() != 0 || b.Chained() || b.Len() > room {
			break
		}
		n++
	}
	copies = copies[:r.private.AllocBurst(copies[:n])]
	moves := tx.moves[:len(copies)]
	for i, to := range copies {
		length := bufs[i].Len()
		moves[i] = bulk.Move{Dst: shm.Addr(to.SetLen(length)), Src: bufs[i].Addr(), Len: uintptr(length)}
	}
	bulk.CopyOut(moves)
	q.Cache().Free(bufs[:len(copies)]...)
	return copies
}

// copyOut takes as many of the run's private frames as the port's pool has
// buffers for, and stores their copies in out.
func (rx *receiver) copyOut(q *ethdev.Queue, r *ring, out, held []mbuf.Buf) (n, bytes int) {
	n = q.Cache().AllocPackets(out[:len(held)], rx.port, 0)
	for i, to := range out[:n] {
		length := int(rx.run.lengths[i])
		rx.moves[i] = bulk.Move{Dst: shm.Addr(to.SetLen(length)), Src: rx.run.addrs[i], Len: uintptr(length)}
		if held[i].Checksum() == mbuf.ChecksumGood {
			to.SetChecksum(mbuf.ChecksumGood)
		}
		bytes += length
	}
	bulk.CopyIn(rx.moves[:n])
	r.private.Free(held[:n]...)
	return n, bytes
}
