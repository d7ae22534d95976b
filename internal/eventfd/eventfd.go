// Package eventfd wraps Linux's event counters, as used for wake-ups.
package eventfd

import (
	"encoding/binary"
	"fmt"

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

// Signal makes fd readable. An eventfd refuses only if it already is.
func (fd FD) Signal() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(int(fd), one[:])
}

// Clear makes fd unreadable, and reports whether it was signalled.
func (fd FD) Clear() bool {
	var count [8]byte
	n, _ := unix.Read(int(fd), count[:])
	return n > 0
}

// Close closes fd, which has nothing to flush and so cannot fail.
func (fd FD) Close() { _ = unix.Close(int(fd)) }
