package prm

import "unsafe"

// View returns the start of b as a segment. It panics if b is too short.
func View[T any](b []byte) *T {
	_ = b[unsafe.Sizeof(*new(T))-1]
	return (*T)(unsafe.Pointer(unsafe.SliceData(b)))
}

// Array returns b as so many segments as fit.
func Array[T any](b []byte) []T {
	return unsafe.Slice(View[T](b), uintptr(len(b))/unsafe.Sizeof(*new(T)))
}

// Tail returns the last word of a completion, which holds its owner bit, for
// loading afresh. The completion must be aligned, as it is in a ring.
func (c *CQE) Tail() *uint32 { return (*uint32)(unsafe.Pointer(&c.WQECounter)) }
