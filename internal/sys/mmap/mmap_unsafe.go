// Package mmap maps files at aligned addresses.
package mmap

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrNoSpace is wrapped by the error for a mapping that the address space has no room for.
var ErrNoSpace = errors.New("no free address space")

// Aligned maps part of a file, shared and writable, at a multiple of align,
// which is a power of two. Linux aligns hugepages itself, but qemu-user does not.
//
// It finds a hole and passes it as a hint, because a MAP_FIXED that fails can
// leave the range unmapped, and cleaning up would then remove whatever another
// thread has put there.
func Aligned(fd int, offset int64, size, align int) ([]byte, error) {
	const attempts = 64 // another thread can take the hole
	for range attempts {
		length := uintptr(size) + uintptr(align)
		hole, err := unix.MmapPtr(-1, 0, nil, length, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
		if err != nil {
			return nil, fmt.Errorf("%w (%s)", ErrNoSpace, err.Error())
		}
		if err := unix.MunmapPtr(hole, length); err != nil {
			return nil, os.NewSyscallError("munmap", err)
		}
		hint := unsafe.Add(hole, -uintptr(hole)&uintptr(align-1))
		at, err := unix.MmapPtr(fd, offset, hint, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return nil, os.NewSyscallError("mmap", err)
		}
		memory := unsafe.Slice((*byte)(at), size)
		if uintptr(at)&uintptr(align-1) == 0 {
			return memory, nil
		}
		if err := Unmap(memory); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("mmap keeps ignoring the aligned address it is given")
}

// Unmap undoes Aligned.
func Unmap(memory []byte) error {
	return os.NewSyscallError("munmap", unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(memory)), uintptr(len(memory))))
}
