// Package capio opens capture files for net_pcap and "gopmd capture", so that
// neither destroys what the other is using, and both leave whole records.
package capio

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sort"
	"strconv"

	"github.com/mattn/go-isatty"
	"golang.org/x/sys/unix"
)

var (
	// ErrNoReader says that a FIFO cannot be opened for writing yet.
	ErrNoReader = errors.New("no program has the FIFO open for reading yet")
	// ErrTerminal refuses a terminal.
	ErrTerminal = errors.New("a terminal cannot carry a capture: use a file or a pipe")

	errInUse = errors.New("another port or program is using the same file, and one of the two would write it: give the output another name")
)

const (
	private   = 0o600
	openFlags = unix.O_NONBLOCK | unix.O_CLOEXEC | unix.O_NOCTTY | unix.O_LARGEFILE
)

// File is a descriptor that never blocks on a pipe, as an os.File would.
type File struct {
	FD      int
	Regular bool
	Pipe    bool
	Size    int64 // when opened
	Created bool  // the file did not exist
	// Inherited marks a descriptor that the program was started with. Whoever
	// opened it has chosen its mode, and whether to empty it.
	Inherited bool

	blocking bool // a descriptor that others share must block again at Close
	// lockFD stands in for an inherited FD, whose duplicates would all share one lock.
	lockFD int
}

// Stat describes the file that OpenInput or OpenOutput would open.
func Stat(path string, output bool) (os.FileInfo, error) {
	switch {
	case path != "-":
		return os.Stat(path)
	case output:
		return os.Stdout.Stat()
	}
	return os.Stdin.Stat()
}

// IsStdout reports whether a capture written to path would be spoiled by text
// on standard output.
func IsStdout(path string) bool {
	this, err := Stat(path, true)
	if err != nil || this.Mode()&os.ModeCharDevice != 0 {
		return false
	}
	stdout, err := os.Stdout.Stat()
	return err == nil && os.SameFile(this, stdout)
}

// OpenInput opens a file, or standard input for "-", and keeps writers away from it.
func OpenInput(path string) (*File, error) {
	f := &File{}
	var err error
	if path == "-" || path == "/dev/stdin" {
		err = f.inherit(unix.Stdin, unix.O_RDONLY)
	} else {
		f.FD, err = unix.Open(path, unix.O_RDONLY|openFlags, 0)
	}
	if err != nil {
		return nil, err
	}
	return f.claim(unix.LOCK_SH)
}

// OpenOutput opens a file, or standard output for "-", and keeps other users of
// this package away from it. An existing file is unchanged until Begin.
func OpenOutput(path string) (*File, error) {
	f := &File{}
	var err error
	if fd, ok := descriptorOf(path); ok {
		err = f.inherit(fd, unix.O_WRONLY)
	} else {
		const flags = unix.O_WRONLY | unix.O_CREAT | openFlags
		f.FD, err = unix.Open(path, flags|unix.O_EXCL, private)
		if f.Created = err == nil; errors.Is(err, unix.EEXIST) {
			f.FD, err = unix.Open(path, flags, private)
		}
	}
	if errors.Is(err, unix.ENXIO) {
		if info, statErr := os.Stat(path); statErr == nil && info.Mode()&os.ModeNamedPipe != 0 {
			return nil, ErrNoReader
		}
	}
	if err != nil {
		return nil, err
	}
	return f.claim(unix.LOCK_EX)
}

// descriptorOf returns the open descriptor that an output's path stands for.
func descriptorOf(path string) (fd int, ok bool) {
	switch dir, name := filepath.Split(filepath.Clean(path)); {
	case path == "-" || IsStdout(path):
		return unix.Stdout, true
	case dir == "/dev/" && name == "stderr":
		return unix.Stderr, true
	case dir == "/dev/fd/" || dir == "/proc/self/fd/":
		fd, err := strconv.Atoi(name)
		return fd, err == nil
	}
	return 0, false
}

func pathOf(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// inherit shares a regular file's offset and append mode with fd. Anything else is
// opened anew, so that fd can go on blocking, but a socket or another user's pipe cannot be.
func (f *File) inherit(fd, access int) (err error) {
	f.Inherited = true
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		if f.FD, err = unix.Open(pathOf(fd), access|openFlags, 0); err == nil {
			return nil
		}
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if err = errors.Join(err, unix.SetNonblock(fd, true)); err != nil {
			return err
		}
		f.blocking = flags&unix.O_NONBLOCK == 0
	}
	f.FD, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	return err
}

// claim takes that kind of lock, or closes the file.
func (f *File) claim(lock int) (*File, error) {
	var stat unix.Stat_t
	err := unix.Fstat(f.FD, &stat)
	f.Regular, f.Pipe, f.Size = stat.Mode&unix.S_IFMT == unix.S_IFREG, stat.Mode&unix.S_IFMT == unix.S_IFIFO, stat.Size
	if f.lockFD = f.FD; f.Inherited && f.Regular {
		if fd, err := unix.Open(pathOf(f.FD), unix.O_RDONLY|openFlags, 0); err == nil {
			f.lockFD = fd
		}
	}
	output, user := lock == unix.LOCK_EX, os.Geteuid()
	switch {
	case err != nil:
	case isatty.IsTerminal(uintptr(f.FD)):
		err = ErrTerminal
	case output && f.Regular && !f.Created && !f.Inherited && user != 0 && uint32(user) != stat.Uid:
		err = errors.New("the file is another user's, so it cannot be made private: give the output another name")
	case !f.Regular && (!f.Pipe || !output): // a pipe's reader and writer belong together
	case errors.Is(unix.Flock(f.lockFD, lock|unix.LOCK_NB), unix.EWOULDBLOCK): // a file system without locks is no reason to refuse
		err = errInUse
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Head returns up to n of the first bytes that Begin will keep, as after the
// shell's >>. It returns none if the output will start empty.
func (f *File) Head(n int) ([]byte, error) {
	if !f.Inherited || !f.Regular || f.Size == 0 {
		return nil, nil
	}
	old, err := os.Open(pathOf(f.FD))
	if err != nil {
		return nil, err
	}
	defer old.Close()
	head := make([]byte, min(int64(n), f.Size))
	_, err = old.ReadAt(head, 0)
	return head, err
}

// Begin makes a named output private and empty.
func (f *File) Begin() error {
	switch {
	case !f.Regular:
		return nil
	case f.Inherited:
		_, err := unix.Seek(f.FD, 0, unix.SEEK_END)
		return err
	}
	_ = unix.Fchmod(f.FD, private) // its owner fails only on a file system without modes
	return unix.Ftruncate(f.FD, 0)
}

// Write returns how much of data the file took. That is less, with no error, if
// a pipe is full.
func (f *File) Write(data []byte) (done int, err error) {
	for done < len(data) {
		switch n, err := unix.Write(f.FD, data[done:]); err {
		case nil:
			done += n
		case unix.EINTR:
		case unix.EAGAIN:
			return done, nil
		default:
			return done, err
		}
	}
	return done, nil
}

// Unwrite takes back the last n bytes, the start of a record that a full disk
// cut short. A pipe keeps them.
func (f *File) Unwrite(n int) error {
	if !f.Regular || n == 0 {
		return nil
	}
	end, err := unix.Seek(f.FD, -int64(n), unix.SEEK_CUR)
	if err != nil {
		return err
	}
	return unix.Ftruncate(f.FD, end)
}

// Poll returns those of events, and the error conditions, that come within the time.
func (f *File) Poll(events int16, milliseconds int) int16 {
	fds := [1]unix.PollFd{{Fd: int32(f.FD), Events: events}}
	_, _ = unix.Poll(fds[:], milliseconds) // a signal reads as nothing yet
	return fds[0].Revents
}

// Close releases the lock too.
func (f *File) Close() error {
	_ = unix.Flock(f.lockFD, unix.LOCK_UN) // a child between fork and exec would keep the lock
	if f.lockFD != f.FD {
		_ = unix.Close(f.lockFD) // nothing was written
	}
	if f.blocking {
		_ = unix.SetNonblock(f.FD, false) // it worked the other way
	}
	return unix.Close(f.FD)
}

// PcapngMagic starts a pcapng section, which may follow any other in a file.
const PcapngMagic = "\n\r\r\n"

// Whole returns how many records lie within the first done bytes, given the
// offsets at which they end, and how many bytes follow the last of those.
func Whole(ends []int, done int) (records, excess int) {
	if records = sort.SearchInts(ends, done+1); records == 0 {
		return 0, done
	}
	return records, done - ends[records-1]
}
