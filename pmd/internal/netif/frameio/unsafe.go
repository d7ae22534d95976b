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

// receive is recvmsg, or readv without a message.
func receive(fd int, parts []unix.Iovec, message *unix.Msghdr) (int, unix.Errno) {
	if message == nil {
		return transfer(unix.SYS_READV, fd, parts)
	}
	message.Iov = &parts[0]
	message.SetIovlen(len(parts))
	n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(message)), 0)
	return int(n), errno
}
