package sim

import "unsafe"

// UserMemory returns the n bytes at an address that a program put inside the
// argument of a call, for [FileOps]. They may lie in Go's heap, so ask for no
// more than the program passed, and keep the address and not the slice.
//
//go:nocheckptr
func UserMemory(addr uint64, n int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, uintptr(addr))), n)
}
