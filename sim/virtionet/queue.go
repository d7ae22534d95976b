package virtionet

import (
	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/sim"
)

const (
	// silent is what a doorbell holds until the driver writes a ring's index there.
	silent = 0xffff
	// maxReadable is above the longest packet with its header.
	maxReadable = 1 << 17
)

// queue is the device's side of a ring.
type queue struct {
	model       *Model
	index, size int
	vector      uint16
	areas       [24]byte // their three addresses, as in the registers
	enabled     bool
	// kicked lasts from a kick until the ring is found empty.
	kicked bool

	// These count without wrapping: chains of a split ring, or descriptors of a packed one.
	taken, used int
	nextDesc    int     // that a driver must use, if it keeps order
	stash       []chain // receive buffers that were taken and not yet filled

	// Valid during one poll.
	split  virtio.Split
	packed virtio.Packed
}

// chain is a buffer as the driver described it.
type chain struct {
	id       uint16
	descs    int
	readable []byte
	writable []extent
	capacity int // of writable
	written  int
}

type extent struct {
	addr   uint64
	length int
}

func (q *queue) isPacked() bool { return q.model.features.Has(virtio.RingPacked) }
func (q *queue) inOrder() bool  { return q.model.features.Has(virtio.InOrder) }

func (q *queue) doorbell() *uint16 {
	mapped := q.model.bus.Doorbells(mainBAR)
	if mapped == nil { // every store reaches WriteRegister
		return new(uint16(silent))
	}
	return &shm.View[uint16](mapped, uint64(notifyAt+q.index*doorbellStride), 1)[0]
}

func (q *queue) enable() {
	if le.Uint64(q.areas[:])%virtio.DescLen != 0 {
		q.model.refuse("the descriptors of ring %d are misaligned", q.index)
	}
	q.enabled = true
	barrier.StoreRelease16(q.doorbell(), silent)
}

// open starts a poll, and reports whether the ring can be used.
func (q *queue) open() bool {
	if !q.enabled {
		return false
	}
	if rung := virtio.LE16(barrier.LoadAcquire16(q.doorbell())); rung != silent {
		barrier.StoreRelease16(q.doorbell(), silent)
		barrier.Full() // a kick that this store wiped out is for something that we now see
		if q.kicked = true; int(rung) != q.index {
			q.model.refuse("the doorbell of ring %d was rung with %d", q.index, rung)
		}
	}
	area := func(i, length int) []byte {
		return q.model.bus.Window(le.Uint64(q.areas[8*i:]), length, sim.Read|sim.Write)
	}
	desc, driver, device := virtio.AreaLens(q.size, q.isPacked())
	var err error
	if q.isPacked() {
		q.packed, err = virtio.NewPacked(q.size, area(0, desc), area(1, driver), area(2, device))
	} else {
		q.split, err = virtio.NewSplit(q.size, area(0, desc), area(1, driver), area(2, device))
	}
	if err != nil {
		q.model.refuse("ring %d is not mapped for DMA: %w", q.index, err)
	}
	return err == nil
}

// flags returns where the driver and the device say that they want no notice.
func (q *queue) flags() (driver, device *uint16) {
	if q.isPacked() {
		return &q.packed.Driver.Flags, &q.packed.Device.Flags
	}
	return &q.split.Avail.Flags, &q.split.Used.Flags
}

// lapFlags returns first on the ring's first lap, second on the next, and so on.
func (q *queue) lapFlags(position int, first, second uint16) uint16 {
	if position/q.size%2 == 0 {
		return first
	}
	return second
}

func (q *queue) available() bool {
	if q.isPacked() {
		flags := virtio.LE16(barrier.LoadAcquire16(&q.packed.Desc[q.taken%q.size].Flags))
		return q.taken-q.used < q.size && flags&(virtio.DescAvail|virtio.DescUsed) == q.lapFlags(q.taken, virtio.DescAvail, virtio.DescUsed)
	}
	waiting := int(virtio.LE16(barrier.LoadAcquire16(&q.split.Avail.Index)) - uint16(q.taken))
	if waiting > q.size-(q.taken-q.used) {
		q.model.refuse("ring %d has more buffers available than it holds", q.index)
	}
	return waiting > 0
}

// take returns the next chain. It asks for no kicks while there are some.
func (q *queue) take() (c chain, ok bool) {
	if !q.kicked {
		return c, false
	}
	_, device := q.flags()
	if !q.available() {
		barrier.StoreRelease16(device, 0)
		barrier.Full()
		if q.kicked = q.available(); !q.kicked {
			return c, false
		}
	}
	barrier.StoreRelease16(device, virtio.LE16(virtio.SplitSuppress)) // and virtio.EventDisable
	if q.isPacked() {
		q.walkPacked(&c)
	} else {
		q.walkSplit(&c)
	}
	return c, q.model.running()
}

func (q *queue) walkPacked(c *chain) {
	for more := true; more && q.model.running(); q.taken++ {
		if !q.available() {
			q.model.refuse("a chain of ring %d runs into a descriptor that is not available", q.index)
			return
		}
		d := q.packed.Desc[q.taken%q.size]
		c.id, more = virtio.LE16(d.ID), q.add(c, virtio.LE64(d.Addr), virtio.LE32(d.Len), virtio.LE16(d.Flags))
	}
}

func (q *queue) walkSplit(c *chain) {
	c.id = virtio.LE16(q.split.AvailRing[q.taken%q.size])
	q.taken++
	for at, more := int(c.id), true; more && q.model.running(); {
		if at >= q.size || c.descs == q.size || q.inOrder() && at != q.nextDesc {
			q.model.refuse("descriptor %d of ring %d is out of range, out of order or in a loop", at, q.index)
			return
		}
		d := q.split.Desc[at]
		q.nextDesc = (at + 1) % q.size
		at, more = int(virtio.LE16(d.Next)), q.add(c, virtio.LE64(d.Addr), virtio.LE32(d.Len), virtio.LE16(d.Flags))
	}
}

// add appends a descriptor to a chain, and reports whether another follows.
func (q *queue) add(c *chain, addr uint64, length uint32, flags uint16) (more bool) {
	c.descs++
	switch n := int(length); {
	case length == 0 || length > maxReadable || flags&virtio.DescIndirect != 0:
		q.model.refuse("a descriptor of ring %d has %d bytes and flags %#x", q.index, length, flags)
	case flags&virtio.DescWrite != 0:
		c.writable, c.capacity = append(c.writable, extent{addr, n}), c.capacity+n
	case c.capacity > 0 || len(c.readable)+n > maxReadable:
		q.model.refuse("a chain of ring %d is too long, or is to be read after it is written", q.index)
	default:
		c.readable = append(c.readable, make([]byte, n)...)
		if err := q.model.bus.Read(addr, c.readable[len(c.readable)-n:]); err != nil {
			q.model.refuse("ring %d: %w", q.index, err)
		}
	}
	return flags&virtio.DescNext != 0
}

// fill writes what fits of data to a chain, and returns the rest.
func (q *queue) fill(c *chain, data []byte) []byte {
	for _, e := range c.writable {
		n := min(e.length, len(data))
		if err := q.model.bus.Write(e.addr, data[:n]); err != nil {
			q.model.refuse("ring %d: %w", q.index, err)
		}
		c.written, data = c.written+n, data[n:]
	}
	return data
}

// finish gives chains back, all at once. With asBatch it writes one entry for
// them all, as a device that keeps order may.
func (q *queue) finish(chains []chain, asBatch bool) {
	if len(chains) == 0 {
		return
	}
	first, firstFlags := q.used%q.size, uint16(0)
	for i, c := range chains {
		if asBatch {
			c.id = chains[len(chains)-1].id
		}
		switch slot := q.used % q.size; {
		case asBatch && i > 0:
		case q.isPacked():
			d, flags := &q.packed.Desc[slot], q.lapFlags(q.used, virtio.DescAvail|virtio.DescUsed, 0)
			if d.ID, d.Len = virtio.LE16(c.id), virtio.LE32(uint32(c.written)); c.written > 0 {
				flags |= virtio.DescWrite
			}
			if i == 0 {
				firstFlags = flags
			} else {
				d.Flags = virtio.LE16(flags)
			}
		default:
			q.split.UsedRing[slot] = virtio.UsedElem{ID: virtio.LE32(uint32(c.id)), Len: virtio.LE32(uint32(c.written))}
		}
		if q.used++; q.isPacked() {
			q.used += c.descs - 1
		}
	}
	if q.isPacked() {
		barrier.StoreRelease16(&q.packed.Desc[first].Flags, virtio.LE16(firstFlags))
	} else {
		barrier.StoreRelease16(&q.split.Used.Index, virtio.LE16(uint16(q.used)))
	}
	barrier.Full() // either the driver sees the entry, or we see its request
	if driver, _ := q.flags(); barrier.LoadAcquire16(driver) == 0 {
		q.model.interrupt(q.vector)
	}
}
