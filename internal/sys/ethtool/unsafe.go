package ethtool

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func ioctl[T any](fd int, name string, command *T) error {
	request := struct { // struct ifreq
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [unsafe.Sizeof(unix.Ifreq{})]byte
	}{data: unsafe.Pointer(command)}
	copy(request.name[:unix.IFNAMSIZ-1], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}
