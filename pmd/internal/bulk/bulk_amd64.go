package bulk

import "golang.org/x/sys/cpu"

// CopyIn does moves whose sources another core wrote.
func CopyIn(moves []Move) {
	prefetchSources(moves)
	copyAll(moves)
}

// CopyOut does moves whose destinations another core will read.
func CopyOut(moves []Move) {
	prefetchDestinations(moves)
	copyAll(moves)
}

func copyAll(moves []Move) {
	if cpu.X86.HasAVX2 {
		copyAVX2(moves)
	} else {
		copyGo(moves)
	}
}

// Prefetch asks for the n bytes at addr, to read them.
func Prefetch(addr uintptr, n int)

// PrefetchWrite asks for the n bytes at addr, to write them.
func PrefetchWrite(addr uintptr, n int)

// PrefetchEach asks for the cache line at each address, to read it.
//
//go:noescape
func PrefetchEach(addrs []uintptr)

// PrefetchWriteEach asks for the cache line at each address, to write it.
//
//go:noescape
func PrefetchWriteEach(addrs []uintptr)

//go:noescape
func prefetchSources(moves []Move)

//go:noescape
func prefetchDestinations(moves []Move)

//go:noescape
func copyAVX2(moves []Move)
