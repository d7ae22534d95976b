package xsk

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func option[T any](call uintptr, fd, name int, value *T) error {
	var errno unix.Errno
	if size := uint32(unsafe.Sizeof(*value)); call == unix.SYS_GETSOCKOPT {
		_, _, errno = unix.Syscall6(call, uintptr(fd), unix.SOL_XDP, uintptr(name), uintptr(unsafe.Pointer(value)), uintptr(unsafe.Pointer(&size)), 0)
	} else {
		_, _, errno = unix.Syscall6(call, uintptr(fd), unix.SOL_XDP, uintptr(name), uintptr(unsafe.Pointer(value)), uintptr(size), 0)
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// create asks for a ring of n slots, unless n is 0, and maps it.
func (r *Ring[T]) create(fd, name, n int, page int64, at unix.XDPRingOffset) (err error) {
	if n == 0 {
		return nil
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_XDP, name, n); err != nil {
		return err
	}
	size := int(at.Desc) + n*int(unsafe.Sizeof(r.slots[0]))
	if r.mapping, err = unix.Mmap(fd, page, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE); err != nil {
		return err
	}
	word := func(offset uint64) *uint32 { return (*uint32)(unsafe.Pointer(&r.mapping[offset])) }
	r.producer, r.consumer, r.flags = word(at.Producer), word(at.Consumer), word(at.Flags)
	r.slots = unsafe.Slice((*T)(unsafe.Pointer(&r.mapping[at.Desc])), n)
	return nil
}

// AddressOf returns where a mapping starts.
func AddressOf(memory []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(memory))) }
