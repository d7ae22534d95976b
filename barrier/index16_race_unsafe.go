//go:build race

package barrier

import (
	"runtime"
	"unsafe"
)

// The race detector knows no 16-bit atomics, so hide the access from it and declare the edge.

//go:norace
func loadAcquire16(p *uint16) uint16 {
	v := *p
	full()
	runtime.RaceAcquire(unsafe.Pointer(p))
	return v
}

//go:norace
func storeRelease16(p *uint16, v uint16) {
	runtime.RaceReleaseMerge(unsafe.Pointer(p))
	full()
	*p = v
}
