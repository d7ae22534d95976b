package simfs

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
)

// Ops is the kernel's side of an open file, for a model that has device
// nodes of its own. A nil function fails as it would in Linux. The functions
// return a unix.Errno, and may be called from several goroutines at once.
type Ops struct {
	Ioctl      func(request uint32, arg []byte) (int, error)
	IoctlValue func(request uint32, value uintptr) (int, error)
	// Read must not block; see [File.SetReadable].
	Read, Write   func(p []byte) (int, error)
	Pread, Pwrite func(p []byte, offset int64) (int, error)
	// Mmap returns the real file, such as a memfd, and the place in it to map.
	Mmap func(offset int64, length int) (fd int, at int64, err error)
	// Lock is flock, exclusive and without waiting. Release must undo it.
	Lock func() error
	// Release is called once the file is closed and no longer mapped.
	Release func()

	// IsRegister, unless nil, picks out the accesses that are beyond FailCall.
	IsRegister func(offset int64) bool
	// Private is for a call that is given this file's descriptor; see [Private].
	Private any
}

// File is an open file of an FS, and a host.File.
type File struct {
	fs     *FS
	name   string
	ops    Ops
	fd     eventfd.FD // gives the file a number, and something to poll
	closed atomic.Bool
	refs   atomic.Int32
}

// NewFile makes an open file whose descriptor a call can return to the program,
// which adopts it. The name is for reports. On failure it calls ops.Release.
func (s *FS) NewFile(name string, ops Ops) (*File, error) {
	f := &File{fs: s, name: name, ops: ops}
	f.refs.Store(1)
	var err error
	if f.fd, err = eventfd.New(); err != nil {
		f.unref()
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[f.Fd()] = f
	return f, nil
}

// Adopt implements host.Host. A descriptor that is not from NewFile, such as a
// pipe that a model made, is used as it is.
func (s *FS) Adopt(fd int) host.File {
	if f := s.file(fd); f != nil {
		return f
	}
	return host.Linux{}.Adopt(fd)
}

// Private returns the Ops.Private of an open file, if it is a T.
func Private[T any](s *FS, fd int) (private T, ok bool) {
	if f := s.file(fd); f != nil {
		private, ok = f.ops.Private.(T)
	}
	return private, ok
}

func (s *FS) file(fd int) *File {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.files[fd]
}

// SetReadable sets what poll says of the descriptor.
func (f *File) SetReadable(readable bool) {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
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
	return f.fs.enter(call, f.name)
}

// Ioctl implements host.File.
func (f *File) Ioctl(request uint32, arg []byte) (int, error) {
	if err := f.enter(fmt.Sprintf("ioctl %#x", request), f.ops.Ioctl != nil, unix.ENOTTY); err != nil {
		return 0, err
	}
	return f.ops.Ioctl(request, arg)
}

// IoctlValue implements host.File. Without Ops.IoctlValue, it is an Ioctl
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

// TryLock implements host.Locker.
func (f *File) TryLock() error {
	if err := f.enter("flock", f.ops.Lock != nil, unix.ENOLCK); err != nil {
		return err
	}
	return f.ops.Lock()
}

// Emulated implements host.Emulated.
func (*File) Emulated() {}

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
	if f.ops.IsRegister == nil || !f.ops.IsRegister(offset) || f.closed.Load() {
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
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	f.fs.mmaps[&mapped[0]] = f
	return mapped, nil
}

// Munmap implements host.File.
func (f *File) Munmap(mapped []byte) error {
	if len(mapped) == 0 {
		return unix.EINVAL
	}
	first := &mapped[0]
	f.fs.mu.Lock()
	owner, err := f.fs.mmaps[first], error(unix.EINVAL)
	if owner != nil {
		if err = unix.Munmap(mapped); err == nil {
			delete(f.fs.mmaps, first)
		}
	}
	f.fs.mu.Unlock()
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
	f.fs.mu.Lock()
	delete(f.fs.files, f.Fd())
	f.fd.Close()
	f.fs.mu.Unlock()
	f.unref()
	return nil
}

func (f *File) unref() {
	if f.refs.Add(-1) == 0 && f.ops.Release != nil {
		f.ops.Release()
	}
}
