// Package bulk copies a burst of packets to or from memory that another core
// shares. Asking for all their cache lines first lets the misses overlap, and
// a [Pacer] keeps an idle receiver from slowing that core.
package bulk

import "github.com/gopmd/gopmd/internal/sys/shm"

// Move is one copy between places outside the Go heap.
type Move struct{ Dst, Src, Len uintptr }

func copyGo(moves []Move) {
	for _, m := range moves {
		copy(shm.Bytes(m.Dst, int(m.Len)), shm.Bytes(m.Src, int(m.Len)))
	}
}
