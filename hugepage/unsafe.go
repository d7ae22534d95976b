package hugepage

import (
	"math/bits"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// cacheLine is at least 128 because x86 prefetches its 64-byte lines in pairs.
const cacheLine = max(128, int(unsafe.Sizeof(cpu.CacheLinePad{})))

func addressOf(memory []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(memory))) }

// mbind sets a NUMA policy. The kernel reads one bit less than it is told.
func mbind(memory []byte, policy uintptr, mask []uint) error {
	_, _, errno := unix.Syscall6(unix.SYS_MBIND, addressOf(memory), uintptr(len(memory)), policy,
		uintptr(unsafe.Pointer(&mask[0])), uintptr(len(mask)*bits.UintSize+1), 0)
	if errno != 0 {
		return errno
	}
	return nil
}
