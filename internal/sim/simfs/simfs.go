// Package simfs is the file system of a sim.Host: sysfs attributes, device nodes,
// open files, and the system calls on them, any of which can be made to fail.
// Models of kernel interfaces other than VFIO add their nodes to it.
package simfs

import (
	"sync"

	"golang.org/x/sys/unix"
)

// FS is a host.Host. Any goroutine may use it, and it calls back without a lock.
type FS struct {
	mu      sync.Mutex
	tree    map[string]entry
	files   map[int]*File
	mmaps   map[*byte]*File
	failure *failure
}

// New returns an empty file system.
func New() *FS {
	return &FS{tree: map[string]entry{}, files: map[int]*File{}, mmaps: map[*byte]*File{}}
}

// Leaks lists the files that are open or mapped.
func (s *FS) Leaks() (leaks []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.files {
		leaks = append(leaks, "open file "+f.name)
	}
	for _, f := range s.mmaps {
		leaks = append(leaks, "mmap of "+f.name)
	}
	return leaks
}

type failure struct {
	countdown int
	errno     unix.Errno
	call      string // once it has happened
}

// FailCall implements sim.Host.FailCall.
func (s *FS) FailCall(n int, errno unix.Errno) (finish func() string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &failure{countdown: n, errno: errno}
	s.failure = f
	return func() string {
		s.mu.Lock()
		defer s.mu.Unlock()
		f.countdown = 0
		return f.call
	}
}

// enter counts a system call, and fails it if its turn has come.
func (s *FS) enter(call, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.failure; f != nil && f.countdown > 0 {
		if f.countdown--; f.countdown == 0 {
			f.call = call + " " + name
			return f.errno
		}
	}
	return nil
}
