package afxdp

import (
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

const (
	// maxDirect is how many sockets use one pool as their UMEM. For each, the kernel
	// keeps a record of every chunk, a sixteenth of the pool's size in all. As pools
	// grow with the queues too, that would otherwise grow with their square.
	maxDirect = 8
	// extraRing is the default size of the ring of an extra socket.
	extraRing = 1024
)

// stage is the UMEM of a socket that does not use the pool: a slot for each
// descriptor of its rings, which packets are copied through.
type stage struct {
	bytes   []byte
	stride  int
	firstTx int // the slots before it are for receiving
}

func newStage(rx, tx, chunk int, mode xsk.Mode) (s *stage, err error) {
	const cacheLine = 64
	s = &stage{stride: (chunk + cacheLine - 1) &^ (cacheLine - 1), firstTx: rx}
	if mode.ZeroCopy { // no slot may cross a page
		s.stride = 1 << bits.Len(uint(chunk-1))
	}
	if s.bytes, err = unix.Mmap(-1, 0, (rx+tx)*s.stride, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return nil, err
	}
	return s, nil
}

// free need not wait for the device, as the kernel keeps its own hold on the pages.
func (s *stage) free() error {
	if s == nil {
		return nil
	}
	return unix.Munmap(s.bytes)
}
