package frameio

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// transfer is readv or writev. It cannot block, so the scheduler is not told.
func transfer(call uintptr, fd int, parts []unix.Iovec) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&parts[0])), uintptr(len(parts)))
	return int(n), errno
}
