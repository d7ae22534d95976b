// Package eventfd wraps Linux's event counters, as used for wake-ups.
package eventfd

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// FD is a non-blocking eventfd.
type FD int

// New returns an eventfd that is not signalled.
func New() (FD, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return -1, fmt.Errorf("making an eventfd: %w; raise ulimit -n", err)
	}
	return FD(fd), nil
}

// one is shared, as the race detector would move a local array to the heap.
var one = binary.NativeEndian.AppendUint64(nil, 1)

// Signal makes fd readable. An eventfd refuses only if it already is.
func (fd FD) Signal() { _, _ = unix.Write(int(fd), one) }

// Clear makes fd unreadable, and reports whether it was signalled. Where
// the kernel has RWF_NOWAIT for eventfds, it returns at once even if a process
// that shares fd has made it blocking.
func (fd FD) Clear() bool {
	n, errno := fd.readNoWait()
	if errno != 0 && errno != unix.EAGAIN && !fd.lacks(unix.POLLIN) {
		n, _ = unix.Read(int(fd), make([]byte, 8))
	}
	return n > 0
}

// Full reports whether the counter is at its limit, where Signal would wait if
// fd had been made blocking. Signals alone never get it there.
func (fd FD) Full() bool { return fd.lacks(unix.POLLOUT) }

func (fd FD) lacks(event int16) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, 0)
	return n == 0 && err == nil
}

// Foreign reports whether /proc shows fd to be some other kind of file.
func (fd FD) Foreign() bool {
	kind, err := os.Readlink(fmt.Sprint("/proc/self/fd/", int(fd)))
	return err == nil && kind != "anon_inode:[eventfd]"
}

// Close closes fd, which has nothing to flush and so cannot fail.
func (fd FD) Close() { _ = unix.Close(int(fd)) }
