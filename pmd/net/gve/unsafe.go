package gve

import (
	"math/bits"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
)

// entries views a ring as an array of descriptors.
func entries[T [8]byte | [16]byte | [32]byte | [64]byte](ring []byte) []T {
	var entry T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(ring))), len(ring)/len(entry))
}

// acquire reads 8 aligned bytes that the device may be writing, as little-endian.
// Later reads see what the device wrote before them.
func acquire(first *byte) uint64 {
	word := barrier.LoadAcquire64((*uint64)(unsafe.Pointer(first)))
	barrier.FromDevice()
	if cpu.IsBigEndian {
		return bits.ReverseBytes64(word)
	}
	return word
}
