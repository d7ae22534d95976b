package uverbs

import "unsafe"

// Address returns where memory starts, as the kernel's structures hold it. The
// memory must be outside the Go heap, or pinned.
func Address(memory []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory))))
}

// Memory is the inverse of Address, for a model of the kernel. The pointer checker
// cannot know that the caller has pinned what it finds on the heap.
//
//go:nocheckptr
func Memory(address uint64, size int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, uintptr(address))), size)
}
