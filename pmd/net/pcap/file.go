package pcap

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// file is a descriptor that never blocks on a pipe, as an os.File would.
type file struct {
	path    string
	regular bool
	size    int64 // when opened

	// mu guards fd, and whatever else a queue shares with the control side.
	mu sync.Mutex
	fd int // -1 unless open
}

// openLocked opens the file. A regular one also gets a lock of that kind, which
// keeps ports from writing what others are using.
func (f *file) openLocked(flags, lock int) error {
	if f.path == "" {
		return errors.New("give a file name after =")
	}
	fd, err := unix.Open(f.path, flags|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOCTTY|unix.O_LARGEFILE, 0o666)
	if err != nil {
		return err
	}
	f.fd = fd
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	f.regular, f.size = stat.Mode&unix.S_IFMT == unix.S_IFREG, stat.Size
	// A file system without locks is no reason to refuse.
	if f.regular && errors.Is(unix.Flock(fd, lock|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return errors.New("another port or program is using the same file, and one of the two would write it: give the output another name")
	}
	return nil
}

// poll returns those of events, and the error conditions, that come within the time.
func (f *file) poll(events int16, milliseconds int) int16 {
	fds := [1]unix.PollFd{{Fd: int32(f.fd), Events: events}}
	_, _ = unix.Poll(fds[:], milliseconds) // a signal reads as nothing yet
	return fds[0].Revents
}

func (f *file) close() error {
	fd := f.fd
	if fd < 0 {
		return nil
	}
	f.fd = -1
	_ = unix.Flock(fd, unix.LOCK_UN) // a child between fork and exec would keep the lock
	return unix.Close(fd)
}
