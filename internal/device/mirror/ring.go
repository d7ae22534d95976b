package mirror

import (
	"encoding/binary"
	"math/bits"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/mbuf"
)

const (
	// MaxBurst is the most packets that can be staged at once.
	MaxBurst = 512
	// Moved is the reason of a packet that was not dropped. Other reasons are above it.
	Moved     = 0
	withdrawn = -1 // the driver dropped the packet after it was staged

	// bytesPerSlot sets how many packets a ring of some size can hold.
	bytesPerSlot = 128
	addressesLen = 12
	tagLen       = 4
)

// slot describes one copy.
type slot struct {
	at         time.Duration // since origin
	lostBefore uint64        // the ring's total when the copy was made
	start      uint32        // in data, counting on through every lap
	size       uint32
	wireLen    uint32
	reason     int32
}

// Ring carries copies of one queue's packets from the goroutine that has the
// queue, which calls the exported methods, to a Tap. Neither waits for the other.
//
// It is in the Go heap, so that a burst may still write to it after the capture
// has ended, but holds nothing for the collector to scan.
type Ring struct {
	slots   []slot // these two have a power of two for their length
	data    []byte
	snapLen int
	filter  func(mbuf.Buf) bool // or nil
	source  Source

	_    cpu.CacheLinePad
	head atomic.Uint32 // slots before it are the reader's
	lost atomic.Uint64

	_         cpu.CacheLinePad
	end       uint32     // of the last copy in data
	burst     []mbuf.Buf // what the filter left of it, between Stage and Commit
	staged    int        // how many of the burst found room
	forgotten int        // how many of the others were withdrawn
	chosen    [MaxBurst]mbuf.Buf
	places    [MaxBurst]uint16 // of the chosen, in the whole burst

	_        cpu.CacheLinePad
	tail     atomic.Uint32 // slots before it are free again
	next     uint32        // the reader's own tail,
	limit    uint32        // its copy of head,
	reported uint64        // and the losses that it has passed on
	_        cpu.CacheLinePad
}

// newRing returns a ring for the largest power of two of bytes within size.
func newRing(size, snapLen int) *Ring {
	size = 1 << (bits.Len(uint(size)) - 1)
	r := &Ring{slots: make([]slot, size/bytesPerSlot), data: make([]byte, size), snapLen: snapLen}
	// Take the page faults here, and not on the worker.
	for i := 0; i < size; i += os.Getpagesize() {
		r.data[i] = 1
	}
	for i := range r.slots {
		r.slots[i].size = 1
	}
	return r
}

func (r *Ring) slot(index uint32) *slot { return &r.slots[index&uint32(len(r.slots)-1)] }

func (r *Ring) bytes(s *slot) []byte { return r.data[s.start&uint32(len(r.data)-1):][:s.size] }

// Record publishes copies of packets whose fate is known. It does not keep bufs.
func (r *Ring) Record(reason int, bufs ...mbuf.Buf) {
	for ; len(bufs) > 0; bufs = bufs[min(len(bufs), MaxBurst):] {
		chosen := r.choose(bufs[:min(len(bufs), MaxBurst)])
		r.stage(chosen, reason)
		r.publish(len(chosen))
	}
}

// Stage copies as much of a burst as there is room for. Commit must follow.
func (r *Ring) Stage(burst []mbuf.Buf) {
	r.burst = r.choose(burst)
	r.stage(r.burst, Moved)
}

// choose returns the packets that pass the filter.
func (r *Ring) choose(burst []mbuf.Buf) []mbuf.Buf {
	if r.filter == nil {
		return burst
	}
	n := 0
	for i, b := range burst {
		if r.filter(b) {
			r.chosen[n], r.places[n] = b, uint16(i)
			n++
		}
	}
	return r.chosen[:n]
}

func (r *Ring) stage(burst []mbuf.Buf, reason int) {
	r.staged, r.forgotten = 0, 0
	head, tail := r.head.Load(), r.tail.Load()
	free := len(r.slots) - int(head-tail)
	if free == 0 || len(burst) == 0 {
		return
	}
	capacity, oldest := uint32(len(r.data)), r.slot(tail).start
	if head == tail {
		r.end, oldest = 0, 0
	}
	at, lost := time.Since(origin), r.lost.Load()
	for _, b := range burst[:min(len(burst), free)] {
		length := b.Len()
		tag, tagged := b.VLAN()
		extra := 0
		if tagged && length >= addressesLen {
			extra = tagLen
		}
		start, size := r.end, uint32(min(length+extra, r.snapLen))
		if left := capacity - start&(capacity-1); size > left {
			start += left // a copy does not wrap
		}
		if start+size-oldest > capacity {
			return
		}
		s := r.slot(head + uint32(r.staged))
		*s = slot{at: at, lostBefore: lost, start: start, size: size, wireLen: uint32(b.WireLen() + extra), reason: int32(reason)}
		if extra == 0 {
			b.CopyTo(r.bytes(s), 0)
		} else {
			copyTagged(r.bytes(s), b, tag)
		}
		r.end = start + size
		r.staged++
	}
}

// copyTagged fills dst with the frame as it is on the wire, with the tag in place.
func copyTagged(dst []byte, b mbuf.Buf, tag mbuf.VLAN) {
	var encoded [tagLen]byte
	binary.BigEndian.PutUint32(encoded[:], uint32(tag.TPID)<<16|uint32(tag.TCI))
	dst = dst[b.CopyTo(dst[:min(len(dst), addressesLen)], 0):]
	dst = dst[copy(dst, encoded[:]):]
	b.CopyTo(dst, addressesLen)
}

// Withdraw takes back a packet of the staged burst that the driver has dropped.
func (r *Ring) Withdraw(b mbuf.Buf) {
	if r.filter != nil && !r.filter(b) {
		return
	}
	if i := r.find(b); i < r.staged {
		r.slot(r.head.Load() + uint32(i)).reason = withdrawn
	} else {
		r.forgotten++
	}
}

// find returns the place of b in the burst, or at least r.staged if it was not copied.
func (r *Ring) find(b mbuf.Buf) int {
	head := r.head.Load()
	holds := func(i int) bool {
		s := r.slot(head + uint32(i))
		first := b.Bytes()
		n := min(len(first), int(s.size))
		return s.reason != withdrawn && int(s.wireLen) == b.WireLen() && slices.Equal(r.bytes(s)[:n], first[:n])
	}
	// Handles are reused within a burst, and a driver may drop its own copy of a
	// packet, so the handle is only the first guess.
	guess := -1
	for i, other := range r.burst {
		if other == b {
			guess = i
		}
	}
	if guess >= r.staged || guess >= 0 && holds(guess) {
		return guess
	}
	for i := range r.staged {
		if holds(i) {
			return i
		}
	}
	if guess >= 0 { // its bytes differ by a VLAN tag, or by the driver's work
		return guess
	}
	return r.staged
}

// Commit publishes the first n packets of the staged burst, or counts them as
// lost if they found no room. It forgets the rest.
func (r *Ring) Commit(n int) {
	if r.filter != nil {
		n, _ = slices.BinarySearch(r.places[:len(r.burst)], uint16(n))
	}
	r.burst = nil
	r.publish(n)
}

func (r *Ring) publish(n int) {
	head := r.head.Load()
	if n < r.staged {
		r.end = r.slot(head + uint32(n)).start
	}
	if kept := min(n, r.staged); kept > 0 {
		r.head.Store(head + uint32(kept))
	}
	if lost := n - r.staged - r.forgotten; lost > 0 {
		r.lost.Store(r.lost.Load() + uint64(lost))
	}
}
