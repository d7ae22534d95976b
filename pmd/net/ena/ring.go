package ena

import (
	"math"
	"sync"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/sys/shm"
)

// What descriptors and completions share, from ena_eth_io_defs.h.
const (
	descLen                                    = 16
	phaseBit, isFirst, isLast, wantsCompletion = 1 << 24, 1 << 26, 1 << 27, 1 << 28 // in the first word
	protoIPv4, protoIPv6, protoTCP, protoUDP   = 8, 11, 12 << 8, 13 << 8
)

const noVector = math.MaxUint32

// ring is a submission queue and its completion queue. Each request has an id, which
// comes back in its completion, perhaps out of order.
type ring struct {
	// inUse is held for a burst, or by the control path for as long as the device has no
	// such queue. A burst only tries to take it, and so never waits.
	inUse sync.Mutex
	held  bool // by the control path

	device     *device
	number     int // among the device's rings
	depth      uint32
	sq         [][descLen]byte
	tail, head uint32   // positions of the next descriptor and completion
	free       []uint16 // ids; one fewer than depth exist, as a ring is never quite full
	index      uint16   // the device's name for the submission queue
	doorbell   register
}

func (r *ring) init(d *device, number, depth int) (completions []byte) {
	descriptors, _ := d.rings.Area(number, 0)
	r.device, r.number, r.depth, r.sq = d, number, uint32(depth), shm.View[[descLen]byte](descriptors, 0, depth)
	r.free = make([]uint16, depth)
	r.rewind()
	completions, _ = d.rings.Area(number, 1)
	return completions
}

// rewind returns to the start of empty queues.
func (r *ring) rewind() {
	for area := range 2 {
		memory, _ := r.device.rings.Area(r.number, area)
		clear(memory)
	}
	r.tail, r.head, r.free = 0, 0, r.free[:r.depth-1]
	for i := range r.free {
		r.free[i] = uint16(i)
	}
}

func (r *ring) hold() {
	if !r.held {
		r.inUse.Lock()
		r.held = true
	}
}

func (r *ring) release() {
	r.held = false
	r.inUse.Unlock()
}

// phase returns the phaseBit of the entry at a position, which is set on the first turn of the ring.
func (r *ring) phase(position uint32) uint32 {
	if position&r.depth == 0 {
		return phaseBit
	}
	return 0
}

// create makes the queues in the device, as ena_com_create_io_queue does. It returns the
// offsets of the register that unmasks the interrupt, and of the LLQ.
func (r *ring) create(direction, completionLen, vector uint32, llq bool) (unmask uint32, llqAt int, err error) {
	const interruptMode, inHost, inDevice, contiguous = 1 << 5, 1, 3, 1
	d, placement := r.device, uint32(inHost)
	_, descriptors := d.rings.Area(r.number, 0)
	_, completions := d.rings.Area(r.number, 1)
	if llq {
		placement, descriptors = inDevice, 0
	}
	cq, err := d.run(opCreateCQ, 0, le.AppendUint64(words(interruptMode|completionLen/4<<8|r.depth<<16, vector), completions))
	if err != nil {
		return 0, 0, err
	}
	sq, err := d.run(opCreateSQ, 0, le.AppendUint64(words(direction<<5|placement<<16|contiguous<<24, uint32(cq.u16(0))|r.depth<<16), descriptors))
	if err != nil {
		return 0, 0, err
	}
	r.index = uint16(sq.u16(0))
	r.doorbell, err = d.mapRegister(sq.u32(4))
	return cq.u32(12), int(sq.u32(8)), err
}

// A register is a word of the device's that the packet path writes.
type register struct {
	region barrier.Region
	at     int
}

func (a *admin) mapRegister(offset uint32) (register, error) {
	region, err := a.bar.Map(int(offset&^7), 8, le)
	return register{region, int(offset & 4)}, err
}

func (r register) write(value uint32) { r.region.Write32(r.at, value) }
