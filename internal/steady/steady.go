// Package steady lets monitors read a port's counters in a form that falls only
// when they are reset. The exact counts of sent packets and bytes also fall when
// a device loses what it had taken, which a monitor would take for a reset.
package steady

import (
	"sync/atomic"

	"github.com/gopmd/gopmd/eal"
)

// reader is how monitors reach ports without a public method. A runtime has one.
type reader[Port, Stats any] struct {
	read atomic.Pointer[func(Port) (Stats, []Stats)]
}

// Offer is for package ethdev to call before it opens a port.
func Offer[Port, Stats any](rt *eal.Runtime, read func(Port) (total Stats, queues []Stats)) {
	eal.Shared[reader[Port, Stats]](rt).read.Store(&read)
}

// Read returns the counters of one of the runtime's ports, and those of its queues
// by index. A count that has fallen stays at its last reading until it passes that.
func Read[Stats, Port any](rt *eal.Runtime, port Port) (total Stats, queues []Stats) {
	return (*eal.Shared[reader[Port, Stats]](rt).read.Load())(port)
}
