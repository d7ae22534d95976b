//go:build gopmd_debug

package ethdev

import (
	"fmt"
	"sync/atomic"
)

const debugging = true

// guard catches two goroutines that are inside one queue's calls at once.
type guard struct{ busy atomic.Bool }

func (g *guard) enter(q *Queue) {
	if q != nil && g.busy.Swap(true) {
		direction := "receive"
		if q.sender != nil {
			direction = "transmit"
		}
		panic(fmt.Sprintf("ethdev: two goroutines are using %s queue %d of %s at once; give each its own queue (Config.Queues)", direction, q.index, q.port.name))
	}
}

func (g *guard) leave() { g.busy.Store(false) }
