package afxdp

import (
	"fmt"
	"math/bits"
	"os"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

const (
	// maxPieces bounds the descriptors of a packet to send. The kernel takes 17
	// fragments, and a piece that crosses a page may make two.
	maxPieces = 8

	minRing     = 32
	defaultRing = 2048
)

// memory is a pool seen as a UMEM. Each room starts with a chunk.
type memory struct {
	base  uintptr
	size  int
	chunk int
	piece int // bytes that a descriptor surely holds, in either direction
}

func memoryOf(pool *mbuf.Pool) (memory, error) {
	room := pool.Headroom() + pool.DataRoom()
	m := memory{base: pool.Block().Addr(), size: pool.Block().Size(), chunk: min(room, os.Getpagesize())}
	if room < xsk.MinChunk {
		return m, fmt.Errorf("the pool's headroom and data room make %d bytes, and AF_XDP needs %d: raise PoolConfig.DataRoom", room, xsk.MinChunk)
	}
	m.piece = min(m.chunk-xsk.Headroom, pool.DataRoom())
	return m, nil
}

// maxMTU returns the MTU that fits so many descriptors.
func (m *memory) maxMTU(pieces int) int {
	if pieces > 1 { // a segment just over a chunk takes two
		return pieces*min(m.piece, os.Getpagesize()/2) - ethdev.FrameOverhead
	}
	return m.piece - ethdev.FrameOverhead
}

// ringSize leaves most of the pool to caches, other ports and packets under way.
func ringSize(s ethdev.Setup, receivers int) (int, error) {
	size := s.Depth
	if size == 0 {
		size = min(defaultRing, 1<<bits.Len(uint(s.Pool.Size()/(4*receivers)))/2)
	}
	size = max(size, minRing)
	if need, free := size*receivers+minRing, s.Pool.Available(); free < need {
		return 0, fmt.Errorf("the pool has %d free buffers, and %d receive queues of %d descriptors need %d: use a larger pool (--total-num-mbufs) or fewer descriptors",
			free, receivers, size, need)
	}
	return size, nil
}
