package sim

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/eventfd"
)

// FileOps is the kernel's side of an open file, for a model that has device
// nodes of its own. A nil function fails as it would in Linux. The functions
// return a unix.Errno, and may be called from several goroutines at once.
// [UserMemory] follows an address inside an argument.
type FileOps struct {
	Ioctl      func(request uint32, arg []byte) (int, error)
	IoctlValue func(request uint32, value uintptr) (int, error)
	// Read must not block; see [File.SetReadable].
	Read, Write   func(p []byte) (int, error)
	Pread, Pwrite func(p []byte, offset int64) (int, error)
	// Mmap returns the real file, such as a memfd, and the place in it to map.
	Mmap func(offset int64, length int) (fd int, at int64, err error)
	// Release is called once the file is closed and no longer mapped.
	Release func()

	isRegister func(offset int64) bool // such accesses are beyond FailCall
	container  *container
}

// File is an open file of a Host, and a host.File.
type File struct {
	host   *Host
	name   string
	ops    FileOps
	fd     eventfd.FD // gives the file a number, and something to poll
	closed atomic.Bool
	refs   atomic.Int32
}

// NewFile makes an open file whose descriptor a call can return to the program,
// which adopts it. The name is for reports. On failure it calls ops.Release.
func (h *Host) NewFile(name string, ops FileOps) (*File, error) {
	f := &File{host: h, name: name, ops: ops}
	f.refs.Store(1)
	var err error
	if f.fd, err = eventfd.New(); err != nil {
		f.unref()
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.files[f.Fd()] = f
	return f, nil
}

// Adopt implements host.Host. A descriptor that is not from NewFile, such as a
// pipe that a model made, is used as it is.
func (h *Host) Adopt(fd int) host.File {
	if f := h.file(fd); f != nil {
		return f
	}
	return host.Linux{}.Adopt(fd)
}

func (h *Host) file(fd int) *File {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.files[fd]
}

// SetReadable sets what poll says of the descriptor.
func (f *File) SetReadable(readable bool) {
	f.host.mu.Lock()
	defer f.host.mu.Unlock()
	switch {
	case f.closed.Load():
	case readable:
		f.fd.Signal()
	default:
		f.fd.Clear()
	}
}

// Fd implements host.File.
func (f *File) Fd() int { return int(f.fd) }

// enter starts a call, which fails with missing unless the file implements it.
func (f *File) enter(call string, implemented bool, missing unix.Errno) error {
	switch {
	case f.closed.Load():
		return unix.EBADF
	case !implemented:
		return missing
	}
	return f.host.enter(call, f.name)
}

// Ioctl implements host.File.
func (f *File) Ioctl(request uint32, arg []byte) (int, error) {
	if err := f.enter(fmt.Sprintf("ioctl %#x", request), f.ops.Ioctl != nil, unix.ENOTTY); err != nil {
		return 0, err
	}
	return f.ops.Ioctl(request, arg)
}

// IoctlValue implements host.File. Without FileOps.IoctlValue, it is an Ioctl
// with no argument.
func (f *File) IoctlValue(request uint32, value uintptr) (int, error) {
	if f.ops.IoctlValue == nil {
		return f.Ioctl(request, nil)
	}
	if err := f.enter(fmt.Sprintf("ioctl %#x", request), true, 0); err != nil {
		return 0, err
	}
	return f.ops.IoctlValue(request, value)
}

// Read implements host.File.
func (f *File) Read(p []byte) (int, error) { return f.stream("read", f.ops.Read, p) }

// Write implements host.File.
func (f *File) Write(p []byte) (int, error) { return f.stream("write", f.ops.Write, p) }

func (f *File) stream(call string, op func([]byte) (int, error), p []byte) (int, error) {
	if err := f.enter(call, op != nil, unix.EINVAL); err != nil {
		return 0, err
	}
	return op(p)
}

// Pread implements host.File.
func (f *File) Pread(p []byte, offset int64) (int, error) {
	return f.seek("pread", f.ops.Pread, p, offset)
}

// Pwrite implements host.File.
func (f *File) Pwrite(p []byte, offset int64) (int, error) {
	return f.seek("pwrite", f.ops.Pwrite, p, offset)
}

func (f *File) seek(call string, op func([]byte, int64) (int, error), p []byte, offset int64) (int, error) {
	if f.ops.isRegister == nil || !f.ops.isRegister(offset) || f.closed.Load() {
		if err := f.enter(call, op != nil && offset >= 0, unix.EINVAL); err != nil {
			return 0, err
		}
	}
	return op(p, offset)
}

// Mmap implements host.File.
func (f *File) Mmap(offset int64, length, prot int) ([]byte, error) {
	if err := f.enter("mmap", f.ops.Mmap != nil, unix.ENODEV); err != nil {
		return nil, err
	}
	fd, at, err := f.ops.Mmap(offset, length)
	if err != nil {
		return nil, err
	}
	mapped, err := unix.Mmap(fd, at, length, prot, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	f.refs.Add(1)
	f.host.mu.Lock()
	defer f.host.mu.Unlock()
	f.host.mmaps[&mapped[0]] = f
	return mapped, nil
}

// Munmap implements host.File.
func (f *File) Munmap(mapped []byte) error {
	if len(mapped) == 0 {
		return unix.EINVAL
	}
	first := &mapped[0]
	f.host.mu.Lock()
	owner, err := f.host.mmaps[first], error(unix.EINVAL)
	if owner != nil {
		if err = unix.Munmap(mapped); err == nil {
			delete(f.host.mmaps, first)
		}
	}
	f.host.mu.Unlock()
	if err == nil {
		owner.unref()
	}
	return err
}

// Close implements host.File.
func (f *File) Close() error {
	if f.closed.Swap(true) {
		return unix.EBADF
	}
	f.host.mu.Lock()
	delete(f.host.files, f.Fd())
	f.fd.Close()
	f.host.mu.Unlock()
	f.unref()
	return nil
}

func (f *File) unref() {
	if f.refs.Add(-1) == 0 && f.ops.Release != nil {
		f.ops.Release()
	}
}
