package host

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func ioctl(fd int, request uint32, arg []byte) (int, error) {
	return result(unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(request), uintptr(unsafe.Pointer(unsafe.SliceData(arg)))))
}
