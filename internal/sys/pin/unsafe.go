package pin

import (
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// withXDP returns an AF_XDP socket, bound to no interface, whose UMEM is memory.
func withXDP(memory []byte) (int, error) {
	socket, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	umem := unix.XDPUmemReg{Addr: uint64(uintptr(unsafe.Pointer(&memory[0]))), Len: uint64(len(memory)), Size: uint32(os.Getpagesize())}
	option := unsafe.String((*byte)(unsafe.Pointer(&umem)), unsafe.Sizeof(umem))
	if err := unix.SetsockoptString(socket, unix.SOL_XDP, unix.XDP_UMEM_REG, option); err != nil {
		unix.Close(socket)
		return -1, err
	}
	return socket, nil
}

// withRing returns an io_uring whose registered buffers are memory.
func withRing(memory []byte) (int, error) {
	const registerBuffers, largestBuffer = 0, 1 << 30 // see io_uring_register(2)
	var params [15]uint64                             // struct io_uring_params
	ring, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		return -1, errno
	}
	var buffers []unix.Iovec
	for part := range slices.Chunk(memory, largestBuffer) {
		buffer := unix.Iovec{Base: &part[0]}
		buffer.SetLen(len(part))
		buffers = append(buffers, buffer)
	}
	_, _, errno = unix.Syscall6(unix.SYS_IO_URING_REGISTER, ring, registerBuffers, uintptr(unsafe.Pointer(&buffers[0])), uintptr(len(buffers)), 0, 0)
	if errno != 0 {
		unix.Close(int(ring))
		return -1, errno
	}
	return int(ring), nil
}
