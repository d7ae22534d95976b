package bulk

// PrefetchWriteEach asks for the cache line at each address, to write it.
//
//go:noescape
func PrefetchWriteEach(addrs []uintptr)
