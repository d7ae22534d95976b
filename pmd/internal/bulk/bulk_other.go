//go:build !amd64

package bulk

// CopyIn does moves whose sources another core wrote.
func CopyIn(moves []Move) { copyGo(moves) }

// CopyOut does moves whose destinations another core will read.
func CopyOut(moves []Move) { copyGo(moves) }

// Prefetch asks for the n bytes at addr, to read them.
func Prefetch(addr uintptr, n int) {}

// PrefetchWrite asks for the n bytes at addr, to write them.
func PrefetchWrite(addr uintptr, n int) {}

// PrefetchEach asks for the cache line at each address, to read it.
func PrefetchEach(addrs []uintptr) {}

// PrefetchWriteEach asks for the cache line at each address, to write it.
func PrefetchWriteEach(addrs []uintptr) {}
