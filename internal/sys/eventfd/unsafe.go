package eventfd

import (
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

// readNoWait empties the counter. unix.Preadv2 would move count to the heap.
func (fd FD) readNoWait() (int, unix.Errno) {
	const noOffset = math.MaxUint // -1, in both of its halves
	var count [8]byte
	vector := unix.Iovec{Base: &count[0], Len: 8}
	n, _, errno := unix.Syscall6(unix.SYS_PREADV2, uintptr(fd), uintptr(unsafe.Pointer(&vector)), 1, noOffset, noOffset, unix.RWF_NOWAIT)
	return int(n), errno
}
