package vmxnet3

import "unsafe"

// entries returns a ring's memory as its entries.
func entries[T descriptor | completion](memory []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/descriptorLen)
}

// wordAt returns an aligned word of DMA memory.
func wordAt(memory []byte, offset int) *uint32 { return (*uint32)(unsafe.Pointer(&memory[offset])) }
