package shm

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapShared suggests an address that is a multiple of page. Linux would choose
// one for hugepages itself, but qemu-user does not, and then fails.
func mapShared(fd int, offset int64, size, page uintptr) ([]byte, error) {
	var hint unsafe.Pointer
	hole, err := unix.MmapPtr(-1, 0, nil, size+page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err == nil && unix.MunmapPtr(hole, size+page) == nil {
		hint = unsafe.Add(hole, -uintptr(hole)&(page-1))
	}
	at, err := unix.MmapPtr(fd, offset, hint, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(at), size), nil
}

func unmap(mapped []byte) error {
	return unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(mapped)), uintptr(len(mapped)))
}

// Addr returns the address of memory that lies outside the Go heap.
func Addr(mapped []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(mapped))) }

// Bytes returns the n bytes at an address outside the Go heap.
func Bytes(addr uintptr, n int) []byte { return unsafe.Slice((*byte)(unsafe.Add(nil, addr)), n) }

// View returns mapped[offset:] as count values of a pointer-free type T, or nil
// if they do not fit or are misaligned.
func View[T any](mapped []byte, offset uint64, count int) []T {
	var value T
	size := uint64(len(mapped))
	if count <= 0 || offset > size || uint64(count) > (size-offset)/uint64(unsafe.Sizeof(value)) {
		return nil
	}
	first := unsafe.Pointer(&mapped[offset])
	if uintptr(first)%unsafe.Alignof(value) != 0 {
		return nil
	}
	return unsafe.Slice((*T)(first), count)
}

// AddrOf returns the address of a value that lies outside the Go heap.
func AddrOf[T any](mapped *T) uintptr { return uintptr(unsafe.Pointer(mapped)) }
