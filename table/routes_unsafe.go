package table

import (
	"errors"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapEntries reserves n zeroed entries outside the Go heap. Unlike a block of
// package hugepage, they take memory only once written, so a table can have room
// for its worst case.
func mapEntries(n int) (mapping []byte, entries []uint32, err error) {
	const hugepageSize = 2 << 20
	reserve := func() ([]byte, error) {
		return unix.Mmap(-1, 0, 4*n+hugepageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	}
	mapping, err = reserve()
	// Tables that were closed may hold the address space until they are collected.
	for tries := 0; errors.Is(err, unix.ENOMEM) && tries < 3; tries++ {
		runtime.GC()
		time.Sleep(10 * time.Millisecond)
		mapping, err = reserve()
	}
	if err != nil {
		return nil, nil, err
	}
	_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE) // ordinary pages work too, with more TLB misses
	skip := -uintptr(unsafe.Pointer(&mapping[0])) % hugepageSize
	return mapping, unsafe.Slice((*uint32)(unsafe.Pointer(&mapping[skip])), n), nil
}
