package hugepage

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/mmap"
	"github.com/gopmd/gopmd/internal/sys/pin"
)

// errNoPages marks the kernel's refusal to supply pages, whatever the cause.
var errNoPages = errors.New("the kernel supplied no pages")

// layout describes a segment to be made.
type layout struct {
	size            int // a multiple of pageSize
	pageSize        int
	align           int // of the address and the IOVA; at least pageSize
	transparentSize int // of the transparent hugepages to ask for, or 0
	hugetlb         bool
	dir             string // a hugetlbfs directory, or "" for a memfd
	nodes           []int  // sorted; empty for any
	near            []int  // the one node that is preferred, if nodes is empty
	soleNode        bool   // the machine has one NUMA node
	exclusive       bool
	communal        bool // it has gigantic pages, and is not exclusive
}

// segment is one file, mapped whole.
type segment struct {
	layout
	fd       int
	bytes    []byte
	iova     uint64   // of the first byte, unless physical is set
	physical []uint64 // the address of each page, under IOVAPhysical
	pin      pin.Pin  // keeps those addresses true

	// Memory.mu guards the rest.
	free     freeList
	blocks   int
	used     int // by those blocks
	retired  bool
	mappings []mapping
}

func newSegment(l layout) (*segment, error) {
	fd, err := createFile(l)
	if err != nil {
		return nil, err
	}
	s := &segment{layout: l, fd: fd, free: freeList{{0, uint64(l.size)}}}
	if s.bytes, err = mmap.Aligned(fd, 0, l.size, l.align); err != nil {
		if errors.Is(err, mmap.ErrNoSpace) {
			err = fmt.Errorf("%w: %w for %v: ask for less, or raise ulimit -v", ErrNoMemory, err, byteCount(l.size))
		}
		unix.Close(fd)
		if errors.Is(err, unix.ENOMEM) {
			err = fmt.Errorf("%w (%w)", errNoPages, err)
		}
		return nil, err
	}
	if err := s.place(); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *segment) close() error {
	return errors.Join(mmap.Unmap(s.bytes), unix.Close(s.fd), s.pin.Close())
}

// admits reports whether a block may lie among those already in the segment.
func (s *segment) admits(o Options) bool {
	if s.exclusive || s.retired || o.Align > s.align || !s.within(o.Nodes) {
		return false
	}
	if s.communal { // too costly to pass over for a preference
		return !o.Exclusive || o.MayShare
	}
	return !o.Exclusive && (len(o.Near) == 0 || len(s.nodes) > 0 || slices.Equal(s.near, o.Near))
}

// carve finds room for r among the blocks already in the segment.
func (s *segment) carve(r request) (offset int, ok bool) {
	if !s.admits(r.Options) || r.Exclusive && r.size > s.pageSize { // which must start a page
		return 0, false
	}
	var boundary uint64
	if (s.physical != nil || r.Exclusive) && r.size <= s.pageSize {
		boundary = uint64(s.pageSize)
	}
	start, ok := s.free.take(uint64(r.size), uint64(r.Align), boundary)
	return int(start), ok
}

// charge returns the bytes that count against the configured limits. A limit that is
// below one gigantic page would otherwise allow nothing.
func (s *segment) charge() int64 {
	if s.communal {
		return int64(s.used)
	}
	return int64(s.size)
}

// within reports whether all of the segment is sure to be on the given nodes.
func (s *segment) within(nodes []int) bool {
	if len(nodes) == 0 || s.soleNode {
		return true
	}
	return len(s.nodes) > 0 && !slices.ContainsFunc(s.nodes, func(n int) bool { return !slices.Contains(nodes, n) })
}

// populate makes every page present and writable.
func (s *segment) populate() error {
	if s.transparentSize > 0 {
		// MADV_HUGEPAGE is enough unless shmem_enabled is "never". MADV_COLLAPSE
		// overrides that, but skips a range with no page in it; one page each
		// also picks the node and leaves little to copy. Both may be refused.
		whole := s.bytes[:s.size&^(s.transparentSize-1)]
		_ = unix.Madvise(whole, unix.MADV_HUGEPAGE)
		if err := touch(whole, s.transparentSize); err != nil {
			return err
		}
		_ = unix.Madvise(whole, unix.MADV_COLLAPSE)
	}
	if err := unix.Madvise(s.bytes, unix.MADV_POPULATE_WRITE); errors.Is(err, unix.EFAULT) || errors.Is(err, unix.ENOMEM) {
		return fmt.Errorf("%w (madvise: %w)", errNoPages, err)
	}
	// Linux before 5.14 refuses that advice, and qemu-user only pretends to take it.
	if s.hugetlb {
		return touch(s.bytes, s.pageSize)
	}
	const smallestPage = 4 << 10 // an emulator's host may have smaller pages than ours
	return touch(s.bytes, smallestPage)
}

// touch writes to each page of fresh memory, turning a SIGBUS into an error.
func touch(memory []byte, pageSize int) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("%w (fault on first use)", errNoPages)
		}
	}()
	for i := 0; i < len(memory); i += pageSize {
		memory[i] = 0
	}
	return nil
}
