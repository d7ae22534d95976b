// Package host is the seam between drivers and the kernel: the files of sysfs
// and procfs, and the system calls of device nodes such as VFIO's and uverbs'.
//
// [Linux] is the real thing, and package sim has a mock. A driver gets its Host
// from the runtime's configuration, and runs the same code on both. Errors
// wrap the kernel's errno, and any goroutine may call any method.
//
// An application needs this package only to pass Linux{} to package pci.
package host

import (
	"io"
	"strings"
)

// Host is a kernel, as seen through its files. Paths are absolute.
//
// Neither Host nor [File] will gain methods, so a test may implement or wrap them.
// Further abilities come as optional interfaces.
type Host interface {
	ReadFile(path string) ([]byte, error)
	// WriteFile writes data, in one call, to a file that exists.
	WriteFile(path string, data []byte) error
	// ReadDir returns the names in a directory, sorted.
	ReadDir(path string) ([]string, error)
	Readlink(path string) (string, error)
	// Open opens a device node for reading and writing.
	Open(path string) (File, error)
	// Adopt takes ownership of a descriptor that a call on a File returned.
	Adopt(fd int) File
}

// File is an open device node. Each method is one system call, so a read or a
// write may be short without an error. No call may overlap Close.
//
// Where an argument holds the address of other Go memory, pin that memory with
// a runtime.Pinner until the call returns.
type File interface {
	io.ReadWriteCloser
	Pread(p []byte, offset int64) (int, error)
	Pwrite(p []byte, offset int64) (int, error)
	// Ioctl passes the address of arg, which the kernel may read and write.
	Ioctl(request uint32, arg []byte) (int, error)
	// IoctlValue passes a number.
	IoctlValue(request uint32, value uintptr) (int, error)
	// Mmap maps the file shared, with the PROT_ flags in prot. The mapping
	// outlives Close and ends with Munmap.
	Mmap(offset int64, length, prot int) ([]byte, error)
	Munmap(mapped []byte) error
	// Fd returns a real descriptor, to poll or to name in another call.
	Fd() int
}

// Locker is a [File] that can be locked, as with flock.
type Locker interface {
	// TryLock holds the lock until the file is closed. It fails with EWOULDBLOCK if
	// another open file has it.
	TryLock() error
}

// Emulated is a [File] of a mock, whose devices cannot answer loads from a mapping.
// Their registers take Pread and Pwrite even where Linux offers only Mmap.
type Emulated interface{ Emulated() }

// ReadText returns a file's text without the white space around it.
func ReadText(h Host, path string) (string, error) {
	data, err := h.ReadFile(path)
	return strings.TrimSpace(string(data)), err
}
