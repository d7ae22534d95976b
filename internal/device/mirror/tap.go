// Package mirror carries copies of packets from queues and workers to an
// ethdev.Mirror.
package mirror

import (
	"iter"
	"time"

	"github.com/gopmd/gopmd/mbuf"
)

// MinRingSize holds a few of the longest packets.
const MinRingSize = 256 << 10

// origin is common to all rings, so that their packets can be put in order.
var origin = time.Now()

// Source is where a ring's packets come from.
type Source struct {
	Sent  bool
	Queue int
}

// Tap is the rings of one mirror. One goroutine may read them.
type Tap struct {
	Rings  []*Ring // by source
	origin int64   // as a Unix time, by the clock as it stood when the tap was made
}

// NewTap shares size bytes among a ring for each source. They keep snapLen bytes of
// each packet that filter accepts, if there is one. No ring is smaller than MinRingSize.
func NewTap(sources []Source, size, snapLen int, filter func(mbuf.Buf) bool) *Tap {
	now := time.Now()
	t := &Tap{origin: now.UnixNano() - int64(now.Sub(origin))}
	for _, source := range sources {
		r := newRing(max(size/len(sources), MinRingSize), snapLen)
		r.source, r.filter = source, filter
		t.Rings = append(t.Rings, r)
	}
	return t
}

// Packet is a copy in a ring.
type Packet struct {
	Source
	UnixNano int64
	WireLen  int
	Reason   int    // as given to Ring.Record
	Lost     uint64 // in its ring, since the packet before it
	Data     []byte // valid until the next Packet is asked for
}

// Drain yields and removes the packets that were waiting when it began, oldest first,
// each with the index of its tap.
func Drain(taps ...*Tap) iter.Seq2[int, Packet] {
	return func(yield func(int, Packet) bool) {
		// Without the cut-off, a packet could be seen leaving by a ring that is
		// looked at late, before it is seen arriving in one looked at early.
		cutoff := time.Since(origin)
		for _, t := range taps {
			for _, r := range t.Rings {
				r.limit = r.head.Load()
			}
		}
		for more := true; more; {
			tap, r := oldest(taps, cutoff)
			if r == nil {
				return
			}
			for at := r.slot(r.next).at; more && r.next != r.limit && r.slot(r.next).at == at; r.next++ {
				if s := r.slot(r.next); s.reason != withdrawn {
					lost := s.lostBefore - r.reported
					r.reported = s.lostBefore
					more = yield(tap, Packet{Source: r.source, UnixNano: taps[0].origin + int64(at), WireLen: int(s.wireLen), Reason: int(s.reason), Lost: lost, Data: r.bytes(s)})
				}
			}
			r.tail.Store(r.next)
		}
	}
}

// oldest returns the ring with the earliest burst up to cutoff, or nil.
func oldest(taps []*Tap, cutoff time.Duration) (tap int, oldest *Ring) {
	for i, t := range taps {
		for _, r := range t.Rings {
			if r.next != r.limit && r.slot(r.next).at <= cutoff {
				tap, oldest, cutoff = i, r, r.slot(r.next).at-1
			}
		}
	}
	return tap, oldest
}

// Lost returns how many packets have found no room.
func (t *Tap) Lost() (n uint64) {
	for _, r := range t.Rings {
		n += r.lost.Load()
	}
	return n
}
