package shm

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func newFile(t *testing.T, size int64, flags int) int {
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|flags)
	testenv.Must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	testenv.Must(t, unix.Ftruncate(fd, size))
	return fd
}

func mustMap(t *testing.T, fd int, offset, size uint64) []byte {
	m, err := Map(fd, offset, size)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, m.Close()) })
	return m.Bytes
}

func TestMapAtAnyOffset(t *testing.T) {
	const size = 4 << 20
	test := func(t *testing.T, fd int) {
		whole := mustMap(t, fd, 0, size)
		for _, offset := range []uint64{1, 4095, 4096, 2<<20 - 1, size - 2} {
			part := mustMap(t, fd, offset, 2)
			if copy(part, "ab"); cap(part) != 2 || string(whole[offset:][:2]) != "ab" {
				t.Errorf("offset %d is mapped elsewhere", offset)
			}
			clear(part)
		}
	}
	t.Run("OrdinaryPages", func(t *testing.T) { test(t, newFile(t, size, 0)) })
	t.Run("Hugepages", func(t *testing.T) {
		testenv.Hugepages(t, 2)
		test(t, newFile(t, size, unix.MFD_HUGETLB|unix.MFD_HUGE_2MB))
	})
}

func TestMapRefuses(t *testing.T) {
	fd := newFile(t, 100, 0)
	for _, span := range [][2]uint64{{0, 0}, {0, 101}, {1, 100}, {math.MaxUint64, 2}, {2, math.MaxUint64}} {
		if _, err := Map(fd, span[0], span[1]); err == nil {
			t.Errorf("%d bytes at %d were mapped", span[1], span[0])
		}
	}
	dir, err := os.Open(t.TempDir())
	testenv.Must(t, err)
	defer dir.Close()
	for _, fd := range []int{-1, int(dir.Fd())} {
		if _, err := Map(fd, 0, 1); err == nil {
			t.Errorf("descriptor %d was mapped", fd)
		}
	}
}

func TestView(t *testing.T) {
	memory := mustMap(t, newFile(t, 16, 0), 0, 16)
	if View[uint32](memory, 8, 2)[1] = math.MaxUint32; memory[11] != 0 || memory[12] != 0xff {
		t.Errorf("the view wrote %x", memory)
	}
	for _, c := range []struct {
		offset uint64
		count  int
	}{{8, 3}, {2, 1}, {16, 1}, {0, 0}, {0, -1}, {0, math.MaxInt}, {math.MaxUint64 - 3, 1}} {
		if View[uint32](memory, c.offset, c.count) != nil {
			t.Errorf("%+v is accepted", c)
		}
	}
}

func TestGuard(t *testing.T) {
	fd := newFile(t, 16, 0)
	memory := mustMap(t, fd, 0, 16)
	touch := func() { memory[0]++ }
	if !Guard(touch) {
		t.Error("mapped memory faults")
	}
	testenv.Must(t, unix.Ftruncate(fd, 0))
	if Guard(touch) || debug.SetPanicOnFault(false) {
		t.Error("a fault is not reported, or later ones would not be fatal")
	}
	for name, bug := range map[string]func(){
		"index":       func() { memory[len(memory)] = 0 },
		"nil pointer": func() { var m *Mapping; m.Bytes = nil },
	} {
		func() {
			defer func() {
				if _, ok := recover().(runtime.Error); !ok {
					t.Errorf("a bad %s is taken for the peer's doing", name)
				}
			}()
			Guard(bug)
		}()
	}
}
