// Package mirror carries copies of a port's packets from its queues to an
// ethdev.Mirror.
package mirror

import (
	"iter"
	"time"
)

// MinRingSize holds a few of the longest packets.
const MinRingSize = 256 << 10

// Tap is the rings of one capture. One goroutine may call its methods.
type Tap struct {
	Rx, Tx []*Ring // by queue; empty for a direction that is not wanted
	rings  []*Ring
	origin time.Time
}

// NewTap shares size bytes among rings for so many queues, which keep snapLen
// bytes of each packet. No ring is smaller than MinRingSize.
func NewTap(rx, tx, size, snapLen int) *Tap {
	t := &Tap{origin: time.Now()}
	for i := range rx + tx {
		r := newRing(max(size/(rx+tx), MinRingSize), snapLen, t.origin)
		if r.queue = i; i >= rx {
			r.sent, r.queue = true, i-rx
		}
		t.rings = append(t.rings, r)
	}
	t.Rx, t.Tx = t.rings[:rx], t.rings[rx:]
	return t
}

// Packet is a copy in a ring.
type Packet struct {
	UnixNano int64
	Sent     bool
	Queue    int
	WireLen  int
	Lost     uint64 // on its queue, since the packet before it
	Data     []byte // valid until the next Packet is asked for
}

// Drain yields and removes the packets that were waiting when it began, oldest first.
func (t *Tap) Drain() iter.Seq[Packet] {
	return func(yield func(Packet) bool) {
		// Without the cut-off, a packet could be seen leaving by a ring that is
		// looked at late, before it is seen arriving in one looked at early.
		cutoff, origin := time.Since(t.origin), t.origin.UnixNano()
		for _, r := range t.rings {
			r.limit = r.head.Load()
		}
		for more := true; more; {
			r := t.oldest(cutoff)
			if r == nil {
				return
			}
			for at := r.slot(r.next).at; more && r.next != r.limit && r.slot(r.next).at == at; r.next++ {
				if s := r.slot(r.next); !s.withdrawn {
					lost := s.lostBefore - r.reported
					r.reported = s.lostBefore
					more = yield(Packet{UnixNano: origin + int64(at), Sent: r.sent, Queue: r.queue, WireLen: int(s.wireLen), Lost: lost, Data: r.bytes(s)})
				}
			}
			r.tail.Store(r.next)
		}
	}
}

// oldest returns the ring with the earliest burst up to cutoff, or nil.
func (t *Tap) oldest(cutoff time.Duration) (oldest *Ring) {
	for _, r := range t.rings {
		if r.next != r.limit && r.slot(r.next).at <= cutoff {
			oldest, cutoff = r, r.slot(r.next).at-1
		}
	}
	return oldest
}

// Lost returns how many packets have found no room.
func (t *Tap) Lost() (n uint64) {
	for _, r := range t.rings {
		n += r.lost.Load()
	}
	return n
}
