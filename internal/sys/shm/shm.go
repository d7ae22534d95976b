// Package shm maps memory that an untrusted peer sent, and survives the peer
// taking it away again.
package shm

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/mmap"
)

// maxSize is far above any guest's or peer's memory, and far below the address space.
const maxSize = min(1<<42, math.MaxInt/2)

// Mapping is a peer's file, mapped shared.
type Mapping struct {
	Bytes []byte // the part that was asked for
	whole []byte
}

// Map maps size bytes of a file from offset on, after checking that the file
// has them. The caller keeps owning fd.
func Map(fd int, offset, size uint64) (Mapping, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return Mapping{}, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return Mapping{}, errors.New("its descriptor is not a memory file")
	}
	if length := uint64(stat.Size); size == 0 || size > maxSize || size > length || offset > length-size {
		return Mapping{}, fmt.Errorf("%d bytes at offset %d do not fit its file of %d, or the limit of %d", size, offset, length, maxSize)
	}
	page := uint64(os.Getpagesize())
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) == nil && uint32(fs.Type) == unix.HUGETLBFS_MAGIC {
		page = uint64(fs.Bsize)
	}
	skip := offset % page
	whole, err := mmap.Aligned(fd, int64(offset-skip), int((skip+size+page-1)/page*page), int(page))
	if err != nil {
		return Mapping{}, fmt.Errorf("mapping %d bytes: %w", size, err)
	}
	return Mapping{Bytes: whole[skip : skip+size : skip+size], whole: whole}, nil
}

// Close unmaps the memory.
func (m Mapping) Close() error { return mmap.Unmap(m.whole) }

// ErrFault is the cause to report when Guard returns false.
var ErrFault = errors.New("the peer took away shared memory that was in use")

// Guard calls f, and reports false if f was cut short by touching memory that
// is gone: a peer can truncate an unsealed file, and punch holes in a sealed
// one. Any other panic goes on. It costs a few nanoseconds, so wrap a burst.
func Guard(f func()) (completed bool) {
	before := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(before)
		if completed {
			return
		}
		cause := recover()
		if _, fault := cause.(faultError); !fault && cause != nil {
			panic(cause)
		}
	}()
	f()
	return true
}

type faultError interface {
	runtime.Error
	Addr() uintptr
}
