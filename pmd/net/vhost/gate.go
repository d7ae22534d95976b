package vhost

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
)

// gate lends a ring to a queue's goroutine a burst at a time, so that the
// server can take it back without that goroutine's help.
//
// Each side writes its own word and then reads the other's, both sequentially
// consistent: either enter finds no ring, or shut finds the burst.
type gate struct {
	_      cpu.CacheLinePad
	ring   atomic.Pointer[ring]
	passes uint32 // odd during a burst
}

// enter returns the ring, or nil. Unless it is nil, leave must follow.
func (g *gate) enter() *ring {
	if g.ring.Load() == nil {
		return nil
	}
	atomic.StoreUint32(&g.passes, g.passes+1)
	r := g.ring.Load()
	if r == nil || r.failed {
		g.leave()
		return nil
	}
	return r
}

// leave pairs with the loads in shut.
func (g *gate) leave() { barrier.StoreRelease32(&g.passes, g.passes+1) }

func (g *gate) open(r *ring) { g.ring.Store(r) }

// shut returns once no burst has the ring, nor ever will.
func (g *gate) shut() {
	g.ring.Store(nil)
	for during := atomic.LoadUint32(&g.passes); during%2 == 1 && atomic.LoadUint32(&g.passes) == during; {
		time.Sleep(10 * time.Microsecond)
	}
}
