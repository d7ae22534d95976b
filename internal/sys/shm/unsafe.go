package shm

import "unsafe"

// Addr returns the address of memory that lies outside the Go heap.
func Addr(mapped []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(mapped))) }

// Bytes returns the n bytes at an address outside the Go heap.
func Bytes(addr uintptr, n int) []byte { return unsafe.Slice((*byte)(unsafe.Add(nil, addr)), n) }

// View returns mapped[offset:] as count values of a pointer-free type T, or nil
// if they do not fit or are misaligned.
func View[T any](mapped []byte, offset uint64, count int) []T {
	var value T
	size := uint64(len(mapped))
	if count <= 0 || offset > size || uint64(count) > (size-offset)/uint64(unsafe.Sizeof(value)) {
		return nil
	}
	first := unsafe.Pointer(&mapped[offset])
	if uintptr(first)%unsafe.Alignof(value) != 0 {
		return nil
	}
	return unsafe.Slice((*T)(first), count)
}

// AddrOf returns the address of a value that lies outside the Go heap.
func AddrOf[T any](mapped *T) uintptr { return uintptr(unsafe.Pointer(mapped)) }
