//go:build !amd64

package table

import "github.com/gopmd/gopmd/barrier"

func prefetchIndexed(base, size uintptr, indices []uint32) {
	for _, i := range indices {
		barrier.Prefetch(base + size*uintptr(i))
	}
}
