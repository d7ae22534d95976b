// Package intel has what the drivers of Intel's Ethernet adapters share: descriptor
// rings, address and RSS tables, counters, and the mailbox of a virtual function.
// Like package kit, it may change between releases.
//
// The adapters' rings all work alike, and differ in where a descriptor keeps its fields.
// An [RxFormat] and a [TxFormat] say that, and [Queues] does the rest.
package intel

import (
	"encoding/binary"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/pmd/kit"
)

// A Descriptor is two little-endian words of a ring.
type Descriptor [2]uint64

const descriptorLen = 16

// LittleEndian converts a descriptor's word to the machine's byte order, or from it.
func LittleEndian(word uint64) uint64 {
	if cpu.IsBigEndian {
		return bits.ReverseBytes64(word)
	}
	return word
}

// Status reads the second word, which the device may be writing.
func (d *Descriptor) Status() uint64 { return LittleEndian(barrier.LoadAcquire64(&d[1])) }

func (d *Descriptor) set(first, second uint64) {
	d[0], d[1] = LittleEndian(first), LittleEndian(second)
}

// A queue's registers, from its first, in every adapter before the 700 series.
const (
	ringBaseLow  = 0x00
	ringBaseHigh = 0x04
	ringLength   = 0x08
	ringHead     = 0x10
	RingTail     = 0x18
	RingControl  = 0x28 // RXDCTL or TXDCTL

	RingEnabled = 1 << 25 // in RingControl, since the 82575
)

// Ring is the part of a queue that the control path sees.
type Ring struct {
	IOVA        uint64 // of the first descriptor
	descriptors []Descriptor
	doorbell    barrier.Region
	tailAt      int
	lenient     bool

	halted  atomic.Bool
	ringing atomic.Bool
	mu      sync.Mutex
	start   func() bool
	rewound bool
}

func (r *Ring) open(bar *vfio.BAR, tail int, memory *kit.Rings, nth, count int) (err error) {
	area, iova := memory.Area(nth, 0)
	r.IOVA, r.descriptors, r.tailAt = iova, shm.View[Descriptor](area, 0, count), tail&7
	r.doorbell, err = bar.Map(tail&^7, 8, binary.LittleEndian)
	return err
}

func (r *Ring) ring(slot int) {
	if r.lenient {
		r.doorbell.Write32(r.tailAt, uint32(slot))
		return
	}
	r.ringing.Store(true) // either Halt sees this, or we see halted
	if !r.halted.Load() {
		r.doorbell.Write32(r.tailAt, uint32(slot))
	}
	r.ringing.Store(false)
}

// Place tells a disabled queue, whose registers start at block, that it has this ring, empty.
func (r *Ring) Place(regs vfio.Registers, block int) {
	regs.Write32(block+ringBaseLow, uint32(r.IOVA))
	regs.Write32(block+ringBaseHigh, uint32(r.IOVA>>32))
	regs.Write32(block+ringLength, uint32(len(r.descriptors)*descriptorLen))
	regs.Write32(block+ringHead, 0)
	regs.Write32(block+RingTail, 0)
}

// Halt idles the queue from its next burst on. Call it before resetting a device whose
// queues may be in use. Once it returns, not even a burst that is under way writes the tail
// register, unless the Layout is Lenient.
func (r *Ring) Halt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.start, r.rewound = nil, false
	for r.halted.Store(true); r.ringing.Load(); {
		runtime.Gosched()
	}
}

// Resume follows Halt, once the device has let go of the ring. The queue's own goroutine
// then rewinds the ring to slot 0, and calls start in each burst until that reports that
// the device's queue is enabled. start must not block.
func (r *Ring) Resume(start func() bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.start = start
}

// resumed is a halted queue's side of Resume.
func (r *Ring) resumed(rewind func()) bool {
	if !r.mu.TryLock() {
		return false
	}
	defer r.mu.Unlock()
	if r.start == nil {
		return false
	}
	if !r.rewound {
		rewind()
		r.rewound = true
	}
	ready := r.start()
	r.halted.Store(!ready)
	return ready
}
