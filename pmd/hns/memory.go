package hns

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	hw "github.com/gopmd/gopmd/internal/abi/hns"
	"github.com/gopmd/gopmd/internal/sys/shm"
)

var le = binary.LittleEndian

// recordSpacing gives each record doorbell its own cache line.
const recordSpacing = 128

// rings is the memory of a queue's rings, followed by a page of record doorbells.
// The kernel pins it.
type rings []byte

func newRings(size int) (rings, error) {
	size = (size+hw.PageSize-1)&^(hw.PageSize-1) + hw.PageSize
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("allocate %d bytes for a queue: %w", size, err)
	}
	return memory, nil
}

func (r rings) free() error { return unix.Munmap(r) }

func (r rings) record(n int) record {
	return record{&shm.View[uint32](r, uint64(len(r)-hw.PageSize+n*recordSpacing), 1)[0]}
}

// record is a doorbell in memory, which the engine or the kernel reads when it likes.
type record struct{ word *uint32 }

func (r record) address() uint64 { return uint64(shm.AddrOf(r.word)) }

func (r record) store(index uint32) {
	if cpu.IsBigEndian {
		index = bits.ReverseBytes32(index)
	}
	barrier.StoreRelease32(r.word, index)
}
