package bulk

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/shm"
)

const areaSize = 128 << 10

// newArea returns random bytes with memory that faults on either side.
func newArea(t *testing.T, seed byte) []byte {
	all, err := unix.Mmap(-1, 0, 3*areaSize, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(all) })
	area := all[areaSize : 2*areaSize]
	if err := unix.Mprotect(area, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(area)
	return area
}

var copiers = map[string]func([]Move){"CopyIn": CopyIn, "CopyOut": CopyOut, "copyGo": copyGo}

func TestCopiesTouchExactlyTheirBytes(t *testing.T) {
	lengths := []int{1023, 1024, 1025, 1514, 2048, 4097, 9000, 40000}
	for n := range 600 {
		lengths = append(lengths, n)
	}
	for name, copier := range copiers {
		src, dst := newArea(t, 1), newArea(t, 2)
		original := slices.Clone(dst)
		copier(nil)
		for _, n := range lengths {
			var moves []Move
			want := slices.Clone(original)
			copy(dst, original)
			for _, at := range [][2]int{{0, areaSize - n}, {areaSize - n, 0}, {45000 + n%61, n % 67}} {
				moves = append(moves, Move{Dst: shm.Addr(dst) + uintptr(at[0]), Src: shm.Addr(src) + uintptr(at[1]), Len: uintptr(n)})
				copy(want[at[0]:], src[at[1]:][:n])
			}
			if !shm.Guard(func() { copier(moves) }) || !bytes.Equal(dst, want) {
				t.Fatalf("%s of %d bytes faults or copies wrongly", name, n)
			}
		}
	}
}

func TestFaultsReachGuard(t *testing.T) {
	area := shm.Addr(newArea(t, 1))
	gone := area + areaSize
	each := []uintptr{gone, 0}
	if !shm.Guard(func() { Prefetch(gone, 1000); PrefetchWrite(gone, 1000); PrefetchEach(each); PrefetchWriteEach(each) }) {
		t.Error("a prefetch faults")
	}
	for name, copier := range copiers {
		for _, n := range []uintptr{1, 20, 64, 300, 9000} {
			for _, m := range []Move{{Dst: area, Src: gone - n + 1, Len: n}, {Dst: gone - n + 1, Src: area, Len: n}} {
				if shm.Guard(func() { copier([]Move{m}) }) {
					t.Errorf("%s of %d bytes goes past the end without a fault", name, n)
				}
			}
		}
	}
}
