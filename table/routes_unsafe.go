package table

import (
	"errors"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapEntries reserves a digest of so many words, and n entries, all zero,
// outside the Go heap. Unlike a block of package hugepage, they take memory only
// once written, so a table can have room for its worst case.
func mapEntries(words, n int) (mapping []byte, d digest, entries []uint32, err error) {
	const hugepageSize = 2 << 20
	reserve := func() ([]byte, error) {
		return unix.Mmap(-1, 0, 8*words+4*n+hugepageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	}
	mapping, err = reserve()
	// Tables that were closed may hold the address space until they are collected.
	for tries := 0; errors.Is(err, unix.ENOMEM) && tries < 3; tries++ {
		runtime.GC()
		time.Sleep(10 * time.Millisecond)
		mapping, err = reserve()
	}
	if err != nil {
		return nil, nil, nil, err
	}
	_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE) // ordinary pages work too, with more TLB misses
	skip := -uintptr(unsafe.Pointer(&mapping[0])) % hugepageSize
	d = unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(&mapping[skip])), words)
	return mapping, d, unsafe.Slice((*uint32)(unsafe.Pointer(&mapping[int(skip)+8*words])), n), nil
}
