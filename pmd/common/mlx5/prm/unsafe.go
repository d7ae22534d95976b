package prm

import (
	"math/bits"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
)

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

// Minis returns the contents of entries that are arrays of a compressed session.
func Minis(arrays []CQE) []MiniCQE {
	return unsafe.Slice((*MiniCQE)(unsafe.Pointer(unsafe.SliceData(arrays))), len(arrays)*MinisPerEntry)
}

// Publish stores an aligned counter that the adapter may read at any moment, in
// one piece. The compiler may split Set when it knows that some bytes are zero.
func (b *BE32) Publish(v uint32) {
	if !cpu.IsBigEndian {
		v = bits.ReverseBytes32(v)
	}
	barrier.StoreRelease32((*uint32)(unsafe.Pointer(b)), v)
}
