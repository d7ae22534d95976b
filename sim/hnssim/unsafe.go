package hnssim

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

// The kernel pins what a device uses; the model cannot. So each access reports
// false, in place of crashing, if the program has unmapped the memory. The race
// detector sees none of them, as it would see none of a device's.

func isMapped(addr, length uint64) bool {
	skip := addr % uint64(unix.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MSYNC, uintptr(addr-skip), uintptr(length+skip), unix.MS_ASYNC)
	return addr != 0 && errno == 0
}

//go:norace
func copyUnseen(dst, src []byte) { copy(dst, src) }

func dmaRead(addr uint64, p []byte) bool {
	return shm.Guard(func() { copyUnseen(p, uverbs.Memory(addr, len(p))) })
}

func dmaWrite(addr uint64, p []byte) bool {
	return shm.Guard(func() { copyUnseen(uverbs.Memory(addr, len(p)), p) })
}

func wordAt[T uint32 | uint64](addr uint64) *T {
	return (*T)(unsafe.Pointer(unsafe.SliceData(uverbs.Memory(addr, int(unsafe.Sizeof(T(0)))))))
}

func dmaModify(addr uint64, change func(uint64) uint64) (old uint64, ok bool) {
	ok = shm.Guard(func() {
		for word := wordAt[uint64](addr); ; {
			if old = atomic.LoadUint64(word); atomic.CompareAndSwapUint64(word, old, change(old)) {
				return
			}
		}
	})
	return old, ok
}

// dmaLoad reads a little-endian word, before anything that it publishes.
func dmaLoad(addr uint64) (value uint32, ok bool) {
	var word [4]byte
	ok = shm.Guard(func() { binary.NativeEndian.PutUint32(word[:], atomic.LoadUint32(wordAt[uint32](addr))) })
	return binary.LittleEndian.Uint32(word[:]), ok
}

// dmaPublish writes an entry, and its first word last.
func dmaPublish(addr uint64, entry []byte) bool {
	return dmaWrite(addr+4, entry[4:]) && shm.Guard(func() { atomic.StoreUint32(wordAt[uint32](addr), binary.NativeEndian.Uint32(entry)) })
}

// rung reports whether the doorbell at an offset was written since the last call.
func (p *page) rung(offset int) bool {
	word := (*uint64)(unsafe.Pointer(&p.bytes[offset]))
	return atomic.LoadUint64(word) != 0 && atomic.SwapUint64(word, 0) != 0
}
