package gve

import (
	"math/bits"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/pmd/kit"
)

// entries views a ring as an array of descriptors.
func entries[T [8]byte | [16]byte | [32]byte | [64]byte | [pageSize]byte](ring []byte) []T {
	var entry T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(ring))), len(ring)/len(entry))
}

// acquire reads 8 aligned bytes that the device may be writing, as little-endian.
// Later reads see what the device wrote before them.
func acquire(first *byte) uint64 {
	word := barrier.LoadAcquire64((*uint64)(unsafe.Pointer(first)))
	kit.AfterCompletion()
	if cpu.IsBigEndian {
		return bits.ReverseBytes64(word)
	}
	return word
}

// isSmall reports whether copySmall takes a frame. The shortest frames set the packet rate.
func isSmall(length int) bool { return uint(length-48) <= 16 }

// copySmall is copy without a call, which would cost more than the copying. to must have room.
func copySmall(to *byte, frame []byte) {
	dst, src := unsafe.Pointer(to), unsafe.Pointer(unsafe.SliceData(frame))
	(*[3][16]byte)(dst)[0] = (*[3][16]byte)(src)[0]
	(*[3][16]byte)(dst)[1] = (*[3][16]byte)(src)[1]
	(*[3][16]byte)(dst)[2] = (*[3][16]byte)(src)[2]
	*(*[16]byte)(unsafe.Add(dst, len(frame)-16)) = *(*[16]byte)(unsafe.Add(src, len(frame)-16))
}
