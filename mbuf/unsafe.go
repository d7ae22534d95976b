package mbuf

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// headerSize is a whole number of cache lines.
const headerSize = (int(unsafe.Sizeof(header{})) + cacheLine - 1) &^ (cacheLine - 1)

func headerAt(addr uintptr) *header { return (*header)(unsafe.Add(nil, addr)) }

func (h *header) address() uintptr { return uintptr(unsafe.Pointer(h)) }

// pool follows a pointer that the collector cannot see; NewPool pins its target.
//
//go:nocheckptr
func (h *header) pool() *Pool { return (*Pool)(unsafe.Add(nil, h.owner&^stateMask)) }

func (p *Pool) address() uintptr { return uintptr(unsafe.Pointer(p)) }

// span returns n bytes of the room. It loads the address as a pointer: one made
// from an integer crashes Go 1.26's compiler when a caller copies an array to it.
func (h *header) span(offset uint16, n int) []byte {
	return bytesAt(unsafe.Add(*(*unsafe.Pointer)(unsafe.Pointer(&h.room)), offset), n)
}

func (h *header) private() []byte {
	return bytesAt(unsafe.Add(unsafe.Pointer(h), headerSize), h.pool().privateSize)
}

// bytesAt is unsafe.Slice without the overflow and nil checks, which would be
// paid for every packet.
func bytesAt(first unsafe.Pointer, n int) []byte {
	s := struct {
		data     unsafe.Pointer
		len, cap int
	}{first, n, n}
	return *(*[]byte)(unsafe.Pointer(&s))
}

// freshWords is a fresh that the compiler can hold in two registers.
type freshWords struct{ lengths, metadata uint64 }

func (f *fresh) words() freshWords { return *(*freshWords)(unsafe.Pointer(f)) }

func (f *fresh) setWords(w freshWords) { *(*freshWords)(unsafe.Pointer(f)) = w }

// with fills in a port and a length that are zero in w. Setting the fields in
// memory and then reading words would stall the CPU on every burst.
func (w freshWords) with(port uint16, length int) freshWords {
	n := uint64(length)
	if cpu.IsBigEndian {
		return freshWords{w.lengths | n<<32 | n, w.metadata | uint64(port)<<48}
	}
	return freshWords{w.lengths | n<<32 | n<<16, w.metadata | uint64(port)}
}
