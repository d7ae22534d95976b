package hugepage

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// cacheLine is at least 128 because x86 prefetches its 64-byte lines in pairs.
const cacheLine = max(128, int(unsafe.Sizeof(cpu.CacheLinePad{})))

func addressOf(memory []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(memory))) }

// mapAligned maps a file at a multiple of align. It finds a hole and passes it
// as a hint, because a MAP_FIXED that fails can leave the range unmapped, and
// cleaning up would then remove whatever another thread has put there.
func mapAligned(fd, size, align int) ([]byte, error) {
	const attempts = 64 // another thread can take the hole
	for range attempts {
		length := uintptr(size) + uintptr(align)
		hole, err := unix.MmapPtr(-1, 0, nil, length, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
		if err != nil {
			return nil, fmt.Errorf("%w: no %v of free address space (%s): ask for less, or raise ulimit -v", ErrNoMemory, byteCount(size), err.Error())
		}
		if err := unix.MunmapPtr(hole, length); err != nil {
			return nil, os.NewSyscallError("munmap", err)
		}
		hint := unsafe.Add(hole, -uintptr(hole)&uintptr(align-1))
		at, err := unix.MmapPtr(fd, 0, hint, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return nil, os.NewSyscallError("mmap", err)
		}
		memory := unsafe.Slice((*byte)(at), size)
		if uintptr(at)&uintptr(align-1) == 0 {
			return memory, nil
		}
		if err := unmap(memory); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("mmap keeps ignoring the aligned address it is given")
}

func unmap(memory []byte) error {
	return os.NewSyscallError("munmap", unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(memory)), uintptr(len(memory))))
}

// mbind sets a strict NUMA policy. The kernel reads one bit less than it is told.
func mbind(memory []byte, mask []uint) error {
	const mpolBind = 2 // linux/mempolicy.h
	_, _, errno := unix.Syscall6(unix.SYS_MBIND, addressOf(memory), uintptr(len(memory)), mpolBind,
		uintptr(unsafe.Pointer(&mask[0])), uintptr(len(mask)*bits.UintSize+1), 0)
	if errno != 0 {
		return errno
	}
	return nil
}
