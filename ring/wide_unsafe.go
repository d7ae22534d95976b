//go:build amd64 && !race && !ringmodel

package ring

import (
	"math"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// wideMinimum returns the fewest elements of a size that moveWide can copy.
func wideMinimum(size uintptr) int {
	const line = 64
	if size == 0 || !cpu.X86.HasAVX {
		return math.MaxInt
	}
	return int((line + size - 1) / size)
}

// moveWide copies pointer-free src to dst, which is as long, and hints that as
// much will soon be written at next. It moves 32 bytes at a time, where
// copy moves 16 for a burst's worth.
func moveWide[T any](dst, src []T, next *T) {
	copyAVX(unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[0]), unsafe.Pointer(next), uintptr(len(src))*unsafe.Sizeof(*next))
}

//go:noescape
func copyAVX(dst, src, next unsafe.Pointer, size uintptr)
