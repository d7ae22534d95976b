package sim

import (
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
)

// SetFile makes or replaces a read-only file, and the directories above it.
func (h *Host) SetFile(name, text string) { h.fs.SetFile(name, text) }

// SetLink makes or replaces a symbolic link.
func (h *Host) SetLink(name, target string) { h.fs.SetLink(name, target) }

// Delete removes a name and everything below it. Open files stay open.
func (h *Host) Delete(name string) { h.fs.Delete(name) }

// FailCall makes the nth system call from now fail, counting from 1. Close,
// munmap and register accesses neither count nor fail. The function that it
// returns cancels the failure, and names the call that failed or returns "".
func (h *Host) FailCall(n int, errno unix.Errno) (finish func() string) {
	return h.fs.FailCall(n, errno)
}

// ReadFile implements [host.Host].
func (h *Host) ReadFile(name string) ([]byte, error) { return h.fs.ReadFile(name) }

// WriteFile implements [host.Host].
func (h *Host) WriteFile(name string, data []byte) error { return h.fs.WriteFile(name, data) }

// ReadDir implements [host.Host].
func (h *Host) ReadDir(name string) ([]string, error) { return h.fs.ReadDir(name) }

// Readlink implements [host.Host].
func (h *Host) Readlink(name string) (string, error) { return h.fs.Readlink(name) }

// Open implements [host.Host].
func (h *Host) Open(name string) (host.File, error) { return h.fs.Open(name) }

// Adopt implements [host.Host].
func (h *Host) Adopt(fd int) host.File { return h.fs.Adopt(fd) }
