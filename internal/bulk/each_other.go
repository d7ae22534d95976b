//go:build !amd64

package bulk

// PrefetchWriteEach asks for the cache line at each address, to write it.
func PrefetchWriteEach(addrs []uintptr) {}
