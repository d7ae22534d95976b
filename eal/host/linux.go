package host

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Linux is the kernel that the process runs on.
type Linux struct{}

// ReadFile implements [Host].
func (Linux) ReadFile(path string) ([]byte, error) { return os.ReadFile(path) }

// WriteFile implements [Host].
func (Linux) WriteFile(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}

// ReadDir implements [Host].
func (Linux) ReadDir(path string) ([]string, error) {
	entries, err := os.ReadDir(path)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// Readlink implements [Host].
func (Linux) Readlink(path string) (string, error) { return os.Readlink(path) }

// Open implements [Host].
func (l Linux) Open(path string) (File, error) {
	fd, err := retry(func() (int, error) { return unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|unix.O_LARGEFILE, 0) })
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return l.Adopt(fd), nil
}

// Adopt implements [Host].
func (Linux) Adopt(fd int) File {
	f := new(file)
	f.fd.Store(int32(fd))
	return f
}

// file holds -1 once closed, so that a late call cannot reach another file.
type file struct{ fd atomic.Int32 }

func (f *file) Fd() int      { return int(f.fd.Load()) }
func (f *file) Close() error { return unix.Close(int(f.fd.Swap(-1))) }

func (f *file) TryLock() error { return unix.Flock(f.Fd(), unix.LOCK_EX|unix.LOCK_NB) }

func (f *file) Read(p []byte) (int, error) {
	return retry(func() (int, error) { return unix.Read(f.Fd(), p) })
}

func (f *file) Write(p []byte) (int, error) {
	return retry(func() (int, error) { return unix.Write(f.Fd(), p) })
}

func (f *file) Pread(p []byte, offset int64) (int, error) {
	return retry(func() (int, error) { return unix.Pread(f.Fd(), p, offset) })
}

func (f *file) Pwrite(p []byte, offset int64) (int, error) {
	return retry(func() (int, error) { return unix.Pwrite(f.Fd(), p, offset) })
}

func (f *file) Ioctl(request uint32, arg []byte) (int, error) {
	return retry(func() (int, error) { return ioctl(f.Fd(), request, arg) })
}

func (f *file) IoctlValue(request uint32, value uintptr) (int, error) {
	return retry(func() (int, error) {
		return result(unix.Syscall(unix.SYS_IOCTL, uintptr(f.Fd()), uintptr(request), value))
	})
}

func (f *file) Mmap(offset int64, length, prot int) ([]byte, error) {
	return unix.Mmap(f.Fd(), offset, length, prot, unix.MAP_SHARED)
}

func (f *file) Munmap(mapped []byte) error { return unix.Munmap(mapped) }

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// retry repeats a call that a signal cut short, as Go's scheduler sends many.
func retry(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return max(n, 0), err
		}
	}
}
