package barrier_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
)

// guardedBytes returns the last n bytes before an inaccessible page, where too wide a read faults.
func guardedBytes(t testing.TB, n int) []byte {
	page := os.Getpagesize()
	mem, err := unix.Mmap(-1, 0, 2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(mem) })
	if err := unix.Mprotect(mem[page:], unix.PROT_NONE); err != nil {
		t.Fatal(err)
	}
	return mem[page-n : page]
}

func newRegion(t testing.TB, mem []byte, order binary.ByteOrder) barrier.Region {
	if !barrier.HasMMIO {
		t.Skip("no MMIO on this architecture")
	}
	r, err := barrier.NewRegion(mem, order)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

type word interface {
	uint8 | uint16 | uint32 | uint64
}

// checkAccess compares a read and a write at every offset with encoding/binary.
func checkAccess[T word](t *testing.T, mem []byte, order binary.ByteOrder, read func(int) T, write func(int, T)) {
	t.Helper()
	pattern := uint64(0x8192a3b4c5d6e7f8)
	value := T(pattern)
	for offset := 0; offset < len(mem); offset += binary.Size(value) {
		want := bytes.Repeat([]byte{0x55}, len(mem))
		copy(mem, want)
		if _, err := binary.Encode(want[offset:], order, value); err != nil {
			t.Fatal(err)
		}
		write(offset, value)
		if !bytes.Equal(mem, want) {
			t.Errorf("%v %T at %d: memory is %x, want %x", order, value, offset, mem, want)
		}
		if got := read(offset); got != value {
			t.Errorf("%v %T at %d: read %#x, want %#x", order, value, offset, got, value)
		}
	}
}

func TestRegionWidthAndByteOrder(t *testing.T) {
	mem := guardedBytes(t, 24)
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian, binary.NativeEndian} {
		r := newRegion(t, mem, order)
		if r.Len() != len(mem) {
			t.Errorf("Len is %d, want %d", r.Len(), len(mem))
		}
		checkAccess(t, mem, order, r.Read8, r.Write8)
		checkAccess(t, mem, order, r.Read16, r.Write16)
		checkAccess(t, mem, order, r.Read32, r.Write32)
		checkAccess(t, mem, order, r.Read32, r.Doorbell32)
		if barrier.HasMMIO64 {
			checkAccess(t, mem, order, r.Read64, r.Write64)
			checkAccess(t, mem, order, r.Read64, r.WriteRelaxed64)
			checkAccess(t, mem, order, r.Read64, r.Doorbell64)
			checkAccess(t, mem, order, r.Read64, func(offset int, v uint64) { r.Register64(offset).Write(v) })
		}
	}
}

func panics(f func()) (did bool) {
	defer func() { did = recover() != nil }()
	f()
	return false
}

func TestRegionRefusesBadAccess(t *testing.T) {
	mem := guardedBytes(t, 32)
	r := newRegion(t, mem[8:22], binary.LittleEndian)
	for _, offset := range []int{-4, -1, 1, 2, 12, 16, math.MaxInt, math.MaxInt - 3, math.MinInt} {
		if !panics(func() { r.Write32(offset, 1) }) || !panics(func() { r.Read32(offset) }) {
			t.Errorf("a 32-bit access at %d of %d bytes went through", offset, r.Len())
		}
	}
	if !panics(func() { r.Doorbell64(4, 1) }) || !panics(func() { r.Write64(8, 1) }) || !panics(func() { r.Register64(8) }) || !panics(func() { r.Write16(1, 1) }) {
		t.Error("a misaligned or overhanging access went through")
	}
	if !bytes.Equal(mem, make([]byte, len(mem))) {
		t.Errorf("refused writes changed memory: %x", mem)
	}
	if refused := panics(func() { r.Read64(0) }); refused == barrier.HasMMIO64 {
		t.Errorf("Read64 refused: %v, with HasMMIO64 %v", refused, barrier.HasMMIO64)
	}
}

func TestNewRegionErrors(t *testing.T) {
	mem := guardedBytes(t, 16)
	if !barrier.HasMMIO {
		if _, err := barrier.NewRegion(mem, binary.BigEndian); !errors.Is(err, errors.ErrUnsupported) {
			t.Fatalf("got %v, want ErrUnsupported", err)
		}
		return
	}
	for _, c := range []struct {
		mem   []byte
		order binary.ByteOrder
		want  string
	}{
		{nil, binary.BigEndian, "empty"},
		{mem[4:], binary.BigEndian, "misaligned"},
		{mem, nil, "byte order"},
	} {
		if _, err := barrier.NewRegion(c.mem, c.order); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error about %q", err, c.want)
		}
	}
}
