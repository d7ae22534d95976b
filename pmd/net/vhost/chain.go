package vhost

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/shm"
)

// This file follows any chain of descriptors, and says what is wrong with a bad one.

const (
	// maxIndirect is the longest table of indirect descriptors, as in QEMU.
	maxIndirect = 1024
	// maxSpans bounds the work and memory that one frame can cost.
	maxSpans = virtio.MaxRingSize
)

var (
	errLoop      = errors.New("a chain of descriptors loops, or is longer than its ring")
	errScattered = fmt.Errorf("a frame is in more than %d pieces", maxSpans)
	errDirection = errors.New("a descriptor is writable in a ring that sends, or read-only in one that receives")
	errIndirect  = errors.New("an indirect descriptor is nested, has a successor, or was not negotiated")
)

// span is a mapped piece of a chain.
type span struct {
	addr uintptr
	len  int
}

// chain is one buffer of the guest's.
type chain struct {
	position uint16
	places   int // that it takes in the ring
	id       uint32
	size     uint64
}

// forget starts a new frame.
func (r *ring) forget() { r.chains, r.spans = r.chains[:0], r.spans[:0] }

// walk adds the chain at a position to r.chains and its memory to r.spans, and
// returns it. It returns nil if the guest has offered none there.
func (r *ring) walk(position uint16) (*chain, error) {
	available, err := r.available(position)
	if !available {
		return nil, err
	}
	r.chains = append(r.chains, chain{position: position, places: 1})
	c := &r.chains[len(r.chains)-1]
	if r.isPacked {
		err = r.walkPacked(c)
	} else {
		err = r.walkSplit(c)
	}
	if err == nil && c.size < uint64(r.headerLen) {
		err = fmt.Errorf("a buffer of %d bytes is shorter than the virtio-net header", c.size)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (r *ring) walkSplit(c *chain) error {
	index := load16(&r.split.AvailRing[int(c.position)&(len(r.descs)-1)])
	c.id = uint32(index)
	for range r.descs {
		if int(index) >= len(r.descs) {
			return badIndex(index, len(r.descs))
		}
		d := r.descs[index]
		addr, rest := virtio.LE64(d.addr), virtio.LE64(d.rest)
		flags := uint16(rest >> splitFlagsShift)
		if err := r.take(c, addr, uint32(rest), flags); err != nil || flags&virtio.DescNext == 0 {
			return err
		}
		index = uint16(rest >> splitNextShift)
	}
	return errLoop
}

func badIndex(index uint16, size int) error {
	return fmt.Errorf("descriptor %d is outside its table of %d", index, size)
}

func (r *ring) walkPacked(c *chain) error {
	for position := c.position; c.places <= len(r.descs); c.places++ {
		d := r.at(position)
		rest := d.acquire()
		flags := uint16(rest >> packedFlagsShift)
		c.id = uint32(uint16(rest >> packedIDShift))
		if err := r.take(c, virtio.LE64(d.addr), uint32(rest), flags); err != nil || flags&virtio.DescNext == 0 {
			return err
		}
		position = r.after(position, 1)
	}
	return errLoop
}

// take adds a descriptor of the ring to c.
func (r *ring) take(c *chain, addr uint64, length uint32, flags uint16) error {
	if flags&virtio.DescIndirect == 0 {
		return r.takeBuffer(c, addr, length, flags)
	}
	count := int(length / virtio.DescLen)
	switch {
	case flags&virtio.DescNext != 0 || !r.features.Has(virtio.IndirectDesc):
		return errIndirect
	case count == 0 || count > maxIndirect || length%virtio.DescLen != 0 || addr+uint64(length) < addr:
		return fmt.Errorf("an indirect table of %d bytes at %#x: use 1 to %d whole descriptors", length, addr, maxIndirect)
	}
	return r.takeTable(c, addr, count)
}

// takeTable adds indirect descriptors: all of a packed ring's, or a chain of a split ring's.
func (r *ring) takeTable(c *chain, table uint64, count int) error {
	index := uint16(0)
	for range count {
		var d [virtio.DescLen]byte
		if err := r.read(d[:], table+uint64(index)*virtio.DescLen); err != nil {
			return err
		}
		addr, rest := binary.LittleEndian.Uint64(d[:]), binary.LittleEndian.Uint64(d[8:])
		flags, next := uint16(rest>>splitFlagsShift), uint16(rest>>splitNextShift)
		more := flags&virtio.DescNext != 0
		if r.isPacked {
			// DPDK's driver leaves DescWrite set in the tables of what it sends.
			flags, next = uint16(rest>>packedFlagsShift)&r.direction(), index+1
			more = int(next) < count
		}
		if flags&virtio.DescIndirect != 0 {
			return errIndirect
		}
		if err := r.takeBuffer(c, addr, uint32(rest), flags); err != nil || !more {
			return err
		}
		if index = next; int(index) >= count {
			return badIndex(index, count)
		}
	}
	return errLoop
}

// takeBuffer adds a span for each region that a buffer lies in. An empty
// buffer has one too, so that it counts against maxSpans.
func (r *ring) takeBuffer(c *chain, addr uint64, length uint32, flags uint16) error {
	if flags&virtio.DescWrite != r.direction() {
		return errDirection
	}
	c.size += uint64(length)
	for {
		s, err := r.piece(addr, length)
		if err != nil {
			return err
		}
		if len(r.spans) == maxSpans {
			return errScattered
		}
		r.spans = append(r.spans, s)
		if addr, length = addr+uint64(s.len), length-uint32(s.len); length == 0 {
			return nil
		}
	}
}

// piece returns as much of n bytes of the guest as lies in the region of the first.
func (r *ring) piece(addr uint64, n uint32) (span, error) {
	if n == 0 {
		return span{}, nil
	}
	if addr-r.recent.guest >= r.recent.size {
		region := r.memory.At(addr)
		if region == nil {
			return span{}, fmt.Errorf("a descriptor reaches address %#x, outside the guest's memory", addr)
		}
		r.recent = window{region.GuestAddr, region.Size, shm.Addr(region.Bytes)}
	}
	offset := addr - r.recent.guest
	return span{r.recent.host + uintptr(offset), int(min(uint64(n), r.recent.size-offset))}, nil
}

// read copies from the guest.
func (r *ring) read(dst []byte, addr uint64) error {
	for len(dst) > 0 {
		s, err := r.piece(addr, uint32(len(dst)))
		if err != nil {
			return err
		}
		dst, addr = dst[copy(dst, shm.Bytes(s.addr, s.len)):], addr+uint64(s.len)
	}
	return nil
}

// cursor steps through the memory of the frame in hand.
type cursor []span

// next returns the following bytes: up to n, and none only at the end.
func (c *cursor) next(n int) []byte {
	for ; len(*c) > 0; *c = (*c)[1:] {
		if s := &(*c)[0]; s.len > 0 {
			data := shm.Bytes(s.addr, min(n, s.len))
			s.addr, s.len = s.addr+uintptr(len(data)), s.len-len(data)
			return data
		}
	}
	return nil
}

// completeChains returns r.chains to the guest, filled in order with so many
// bytes. The first goes last, so that a frame appears whole.
func (r *ring) completeChains(written uint64) {
	r.ahead, r.wasOdd = nil, true
	for i := range r.chains {
		c := &r.chains[i]
		c.size = min(c.size, written)
		written -= c.size
	}
	for i := len(r.chains) - 1; i >= 0; i-- {
		c := &r.chains[i]
		if r.isPacked {
			r.releaseRun(c.position, r.after(c.position, c.places-1), c.id, uint32(c.size))
		} else {
			setUsed(&r.split.UsedRing[int(c.position)&(len(r.descs)-1)], c.id, uint32(c.size))
		}
		r.advance(c.places)
	}
}
