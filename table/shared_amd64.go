package table

// prefetchIndexed asks for the cache line at base+size*index, for each index.
//
//go:noescape
func prefetchIndexed(base, size uintptr, indices []uint32)
