package table

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// prefetchAt asks for the cache line in which each of those values starts.
func prefetchAt[T any](values []T, indices []uint32) {
	prefetchIndexed(uintptr(unsafe.Pointer(&values[0])), unsafe.Sizeof(values[0]), indices)
}

// inLargePages returns n resident values that hold no pointers, in transparent hugepages if Linux has them.
func inLargePages[T any](n int) []T {
	values := make([]T, n)
	memory := unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), n*int(unsafe.Sizeof(values[0])))
	if skip := int(-uintptr(unsafe.Pointer(&memory[0])) % uintptr(os.Getpagesize())); len(memory) > 2<<20 {
		_ = unix.Madvise(memory[skip:], unix.MADV_HUGEPAGE) // ordinary pages work too, with more TLB misses
	}
	clear(memory)
	return values
}
