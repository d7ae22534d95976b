package calc

import "unsafe"

func sizeOf[T Integer]() int { return int(unsafe.Sizeof(T(0))) }

// bytesOf returns a vector's own memory.
func bytesOf[T Integer](v []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(v))), len(v)*sizeOf[T]())
}
