package mlx5vdpa

import (
	"math/rand/v2"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// noiseLen divides no power of two, so that a misplaced entry reads other bytes.
const noiseLen = 9 << 20

// repeatedNoise maps one small file over and over, as registering pins every page.
func repeatedNoise(t *testing.T, size uint64) []byte {
	fd, err := unix.MemfdCreate("noise", unix.MFD_CLOEXEC)
	testenv.Must(t, err, unix.Ftruncate(fd, noiseLen))
	defer unix.Close(fd)
	memory, err := unix.Mmap(-1, 0, int(size), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, unix.Munmap(memory)) })
	for at := 0; at < len(memory); at += noiseLen {
		length := uintptr(min(noiseLen, len(memory)-at))
		_, err := unix.MmapPtr(fd, 0, unsafe.Pointer(&memory[at]), length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
		testenv.Must(t, err)
	}
	_, _ = rand.NewChaCha8([32]byte{}).Read(memory[:noiseLen])
	return memory
}
