package gen

import (
	"math"
	"math/bits"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/monitor/traffic"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// window is how far back, in a path's frames, a duplicate is known as one.
const window = 1 << 20

// receiver counts the frames of a course that one queue receives. A flow stays on one queue,
// so receivers need not know of each other.
type receiver struct {
	_         cpu.CacheLinePad
	published atomic.Uint64 // received, after each burst
	_         cpu.CacheLinePad

	course                          *course
	streams                         []stream // by the sending queue
	received, duplicates, reordered uint64
	latency                         traffic.Histogram
	// finalLatency is the least of the frames that were sent after finalFrom. A queue that grows raises it.
	finalFrom, finalLatency time.Duration
	_                       cpu.CacheLinePad
}

// stream is what has arrived from one sender.
type stream struct {
	sender *sender
	made   uint64   // as last read
	next   uint64   // follows the highest number so far
	seen   []uint64 // a ring of bits, by number, whose length is a power of two
}

func newReceiver(c *course) *receiver {
	r := &receiver{course: c, finalFrom: math.MaxInt64, finalLatency: math.MaxInt64}
	for _, s := range c.senders {
		r.streams = append(r.streams, stream{sender: s, seen: make([]uint64, window/64>>bits.Len(uint(len(c.senders)-1)))})
	}
	return r
}

// sift counts and frees the test frames of a burst that came at now. It returns the others, in the same slice.
func (r *receiver) sift(cache *mbuf.Cache, frames []mbuf.Buf, now time.Duration) (others []mbuf.Buf) {
	var taken [burstSize]mbuf.Buf
	others, n := frames[:0], 0
	for _, b := range frames {
		if r.course.to.onVLAN(b) && r.take(b, now) {
			taken[n] = b
			n++
		} else {
			others = append(others, b)
		}
	}
	if n > 0 {
		cache.Free(taken[:n]...)
		r.published.Store(r.received)
	}
	return others
}

func (r *receiver) take(b mbuf.Buf, now time.Duration) bool {
	if r.course.replay != nil {
		return r.takeReplayed(b)
	}
	stamp := stampOf(b.Bytes())
	if stamp == nil && b.Chained() {
		var gathered [2 * longestFront]byte
		stamp = stampOf(gathered[:b.CopyTo(gathered[:], 0)])
	}
	if stamp == nil {
		return false
	}
	queue := be.Uint32(stamp[:]) - r.course.id
	if queue >= uint32(len(r.streams)) {
		return false
	}
	s := &r.streams[queue]
	number, ok := s.widen(be.Uint32(stamp[stampNumberAt:]))
	if !ok {
		return false
	}
	overtaken := number < s.next
	if s.mark(number) {
		r.duplicates++
		return true
	}
	if r.received++; overtaken {
		r.reordered++
	}
	took := (now - time.Duration(be.Uint64(stamp[stampLen-8:]))) & traffic.LongestTime
	if r.latency.Add(took); now-took >= r.finalFrom {
		r.finalLatency = min(r.finalLatency, took)
	}
	return true
}

// stampOf returns the start of a frame's UDP or TCP payload, or nil. An ICMP error has none, whatever it quotes.
func stampOf(frame []byte) *[stampLen]byte {
	const udpAt, versionAndType = packet.EthernetLen + packet.IPv4Len, uint32(packet.EtherTypeIPv4)<<8 | 0x45
	if len(frame) >= shortest && be.Uint32(frame[12:])>>8 == versionAndType &&
		be.Uint32(frame[20:])&0x1fff00ff == uint32(packet.ProtocolUDP) && be.Uint16(frame[udpAt+4:]) >= packet.UDPLen+stampLen {
		return (*[stampLen]byte)(frame[udpAt+packet.UDPLen:])
	}
	if _, payload := payloadOf(frame); len(payload) >= stampLen {
		return (*[stampLen]byte)(payload)
	}
	return nil
}

// payloadOf returns nothing unless the frame is UDP or TCP.
func payloadOf(frame []byte) (tcp packet.TCP, payload []byte) {
	switch protocol, transport := transportOf(frame); {
	case protocol == packet.ProtocolUDP && packet.UDP(transport).Valid():
		return nil, packet.UDP(transport).Payload()
	case protocol == packet.ProtocolTCP && packet.TCP(transport).Valid():
		return transport, packet.TCP(transport).Payload()
	}
	return nil, nil
}

// widen returns the number of the latest frame whose number ends in these bits, if one has been made.
func (s *stream) widen(low uint32) (number uint64, ok bool) {
	age := uint64(uint32(s.made) - 1 - low)
	if age >= s.made-s.next { // it seems old, but may be newer than made
		s.made = s.sender.made.Load()
		age = uint64(uint32(s.made) - 1 - low)
	}
	return s.made - 1 - age, age < s.made
}

// mark records a frame, and reports whether it has come before. One that is too old to tell has not.
func (s *stream) mark(number uint64) (repeat bool) {
	words := uint64(len(s.seen))
	begun := (s.next + 63) / 64 // words that are in use
	if number >= s.next {
		for word := begun; word <= number/64 && word < begun+words; word++ {
			s.seen[word&(words-1)] = 0
		}
		s.next = number + 1
	} else if number/64+words < begun {
		return false
	}
	word, bit := &s.seen[number/64&(words-1)], uint64(1)<<(number%64)
	repeat = *word&bit != 0
	*word |= bit
	return repeat
}

// strangers is what one worker has received beside test frames.
type strangers struct {
	frames, icmpErrors uint64
	problem            string // of the last error
	from               netip.Addr
	_                  cpu.CacheLinePad
}

func (s *strangers) see(m icmpMessage) {
	if problem := m.problem(); problem != "" {
		s.icmpErrors, s.problem, s.from = s.icmpErrors+1, problem, m.from
	}
}
