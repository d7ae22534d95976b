package vmxnet3

import (
	"encoding/binary"
	"math/bits"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/pmd/kit"
)

// An entry of any ring is valid if its generation bit is that of the present lap: 1 in
// the first, and then 0 and 1 by turns. The device may read a ring at any time, without
// a doorbell. So the driver writes a run of descriptors with the first one's bit wrong,
// and corrects that last.

var le = binary.LittleEndian

func le32(v uint32) uint32 {
	if cpu.IsBigEndian {
		return bits.ReverseBytes32(v)
	}
	return v
}

func le64(v uint64) uint64 {
	if cpu.IsBigEndian {
		return bits.ReverseBytes64(v)
	}
	return v
}

// generation returns bit if the entry at a position is to have it set, and otherwise 0.
func generation(position uint16, size int, bit uint32) uint32 {
	if int(position)&size == 0 {
		return bit
	}
	return 0
}

// ring is descriptors, and the buffers that they point to.
type ring struct {
	kit.Slots
	descriptors []descriptor
	doorbells   barrier.Region
	doorbell    int
}

func newRing(memory []byte, doorbells barrier.Region, doorbell int) ring {
	return ring{kit.NewSlots(len(memory) / descriptorLen), entries[descriptor](memory), doorbells, doorbell}
}

// free returns how many slots may be filled. One stays empty, as a doorbell could not
// tell a full ring from an empty one.
func (r *ring) free() int { return r.Room() - 1 }

// publish corrects the generation bit of a run's first descriptor.
func (r *ring) publish(slot int, bit uint32) {
	flags := &r.descriptors[slot].flags
	kit.Publish32(flags, *flags^le32(bit))
}

func (r *ring) notify() { r.doorbells.Doorbell32(r.doorbell, uint32(r.Slot(r.Next))) }

// before returns how many held slots come before a given one. It reports false if the
// device does not hold that slot.
func (r *ring) before(slot uint32) (n int, held bool) {
	n = r.Slot(uint16(slot) - r.Tail)
	return n, int(slot) < r.Size() && n < r.Held()
}

// completions is a ring that the device writes, in order.
type completions struct {
	entries []completion
	next    uint16
}

// ready returns up to most of the next completions, as far as the ring's end. The caller advances next.
func (c *completions) ready(most int) []completion {
	slot := int(c.next) & (len(c.entries) - 1)
	run := c.entries[slot:min(slot+most, len(c.entries))]
	want := generation(c.next, len(c.entries), completionGeneration)
	valid := func(i int) bool { return le32(barrier.LoadAcquire32(&run[i].status))&completionGeneration == want }
	if len(run) == 0 || !valid(0) {
		return nil
	}
	if !valid(len(run) - 1) { // under load, two looks settle the whole run
		n := 1
		for n < len(run) && valid(n) {
			n++
		}
		run = run[:n]
	}
	barrier.FromDevice()
	return run
}
