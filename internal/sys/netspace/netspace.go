// Package netspace runs functions in a network namespace that a thread was once in.
package netspace

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const ofThread = "/proc/thread-self/ns/net"

// usual is the namespace of every thread that no goroutine has locked. It is nil without /proc.
var usual, _ = os.Stat(ofThread)

// Space is a network namespace. The zero value is the one that the process started in.
type Space struct{ file *os.File }

// Current returns the calling thread's namespace, and keeps it alive until Close.
func Current() (Space, error) {
	if usual == nil || isCurrent(usual) {
		return Space{}, nil
	}
	file, err := os.Open(ofThread)
	return Space{file}, err
}

// FromFD takes over a namespace's descriptor.
func FromFD(fd int) Space { return Space{os.NewFile(uintptr(fd), "network namespace")} }

func isCurrent(space os.FileInfo) bool {
	current, err := os.Stat(ofThread)
	return err == nil && os.SameFile(current, space)
}

// Do calls f in the namespace, on another goroutine if this one is elsewhere.
func (s Space) Do(f func() error) (err error) {
	wanted := usual
	if s.file != nil {
		if wanted, err = s.file.Stat(); err != nil {
			return err
		}
	}
	if wanted == nil || isCurrent(wanted) {
		return f()
	}
	done := make(chan error)
	go func() {
		if s.file != nil && !isCurrent(wanted) {
			done <- s.visit(f)
		} else {
			done <- f()
		}
	}()
	return <-done
}

// visit leaves its thread locked if it cannot bring it back, so that the thread ends.
func (s Space) visit(f func() error) error {
	runtime.LockOSThread()
	home, err := os.Open(ofThread)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := unix.Setns(int(s.file.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("entering its network namespace, which needs CAP_SYS_ADMIN: %w", err)
	}
	err = f()
	if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

// Close lets go of the namespace.
func (s Space) Close() {
	if s.file != nil {
		_ = s.file.Close() // nothing was written
	}
}
