package gen

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/monitor/traffic"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	// stallPatience is how long a port may take no frame.
	stallPatience = 5 * time.Second
	// A frame that leaves later than smoothLag after its time is part of a burst.
	smoothLag = time.Millisecond
)

// sender is a stream: the frames that one queue sends on a path. Frames that the queue has no
// room for wait for the next turn, so the stream has no gaps.
type sender struct {
	_ cpu.CacheLinePad
	// made is stored before frames leave, so that a receiver can tell their numbers from 32 bits.
	made, sent atomic.Uint64
	_          cpu.CacheLinePad

	course  *course
	builder *builder // nil if the course has a replay
	queue   int
	left    uint64 // frames still to make
	pacer   traffic.Pacer

	started, done        bool
	start, end, lastSent time.Duration
	blockedSince         time.Duration // or -1
	lastTry, full        time.Duration // full is for how long frames have waited for room, in all
	bytes, late          uint64

	unsent []mbuf.Buf // part of burst
	burst  [burstSize]mbuf.Buf
	_      cpu.CacheLinePad
}

func (s *sender) begin(t *trial, now time.Duration) {
	s.started, s.start, s.lastSent, s.end, s.blockedSince = true, now, now, math.MaxInt64, -1
	if t.duration > 0 {
		s.end = now + t.duration
	}
	if s.course.paced() {
		s.pacer = traffic.NewPacer(s.start, s.end, s.course.pps, s.queue, t.queues)
		s.pacer.MaxLag = t.maxLag
	}
}

// owed returns how many frames to make now.
func (s *sender) owed(now time.Duration) int {
	n := int(min(s.left, burstSize))
	switch {
	case s.course.paced():
		if n = s.pacer.Owed(now, n); n > 0 && now-s.pacer.TimeOf(s.pacer.Next) > smoothLag {
			s.late += uint64(n)
		}
	case s.course.pps == 0:
		n = s.course.replay.owed(s.made.Load(), min(now, s.end-1)-s.start, n)
	case now >= s.end:
		n = 0
	}
	return n
}

// send offers the port a burst, and sets done after the last.
func (s *sender) send(from *station, now time.Duration) error {
	if len(s.unsent) == 0 {
		n := s.owed(now)
		if n == 0 {
			s.done = s.left == 0 || now >= s.end
			return nil
		}
		s.fill(from.source, n, now)
	} else {
		s.full += now - s.lastTry
	}
	s.lastTry = now
	if n := from.tx.Send(s.unsent); n > 0 {
		s.unsent, s.lastSent, s.blockedSince = s.unsent[n:], now, -1
		s.sent.Add(uint64(n))
	} else if s.blockedSince < 0 {
		s.blockedSince = now
	} else if now-s.blockedSince > stallPatience {
		return fmt.Errorf("%v has taken no frame for %v: check that its link is up and that its peer is receiving", from.end, stallPatience)
	}
	s.done = now-s.end > traffic.UsualLag || s.left == 0 && len(s.unsent) == 0
	return nil
}

func (s *sender) fill(cache *mbuf.Cache, n int, now time.Duration) {
	made, bytes := s.made.Load(), 0
	if s.builder != nil {
		n, bytes = s.builder.build(cache, s.burst[:n], uint32(made), now)
	} else {
		n, bytes = s.course.replay.build(cache, s.burst[:n], made)
	}
	s.made.Store(made + uint64(n))
	s.unsent, s.left, s.bytes = s.burst[:n], s.left-uint64(n), s.bytes+uint64(bytes)
	s.pacer.Next += int64(n)
}

// abandon frees the frames that never left.
func (s *sender) abandon(cache *mbuf.Cache) {
	for _, b := range s.unsent {
		s.bytes -= uint64(b.Len())
	}
	cache.Free(s.unsent...)
	s.unsent = nil
}

// follow keeps the next hop's address current. While it is silent, frames go where they went.
func (s *sender) follow(from *station) {
	if !s.course.nextHop.IsValid() {
		return
	}
	mac, ok := from.resolve(s.course.nextHop)
	switch {
	case !ok:
	case s.builder != nil:
		packet.Ethernet(s.builder.front[:]).SetDestination(mac)
	default:
		s.course.replay.peer = mac
	}
}

// elapsed returns how long the stream took. A paced frame lasts until the next would be due.
func (s *sender) elapsed() time.Duration {
	elapsed := s.lastSent - s.start
	switch {
	case s.done && s.left > 0:
		return max(elapsed, s.end-s.start)
	case s.started && s.course.paced():
		return elapsed + time.Duration(float64(time.Second)/s.course.pps)
	}
	return elapsed
}
