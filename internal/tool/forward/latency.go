package forward

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/monitor/traffic"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// A stamp is two words after the UDP header: one with the fields below, and the
// same XORed with the run's key. Generated frames have no UDP checksum to update.
const (
	longestTime = traffic.LongestTime // of the engine's clock
	warmingUp   = longestTime + 1
	serialUnit  = warmingUp << 1 // the top bits count a stream's frames

	stampLen   = 16
	stampedLen = headersLen + stampLen // the shortest frame that has room
	ipIDAt     = ipAt + 4
)

// runKey is random, and tells this run's frames from all others.
type runKey uint64

// ipID is what stamped frames have in that field. Other generators leave old
// payloads in their frames, stamps included, but they do write the IP header.
func (k runKey) ipID() uint16 { return uint16(k) | 1 }

func (k runKey) put(stamp []byte, word uint64) {
	binary.LittleEndian.PutUint64(stamp[8:], word^uint64(k))
	binary.LittleEndian.PutUint64(stamp, word)
}

// stamp writes word into a generated frame.
func (k runKey) stamp(b mbuf.Buf, word uint64) {
	if data := b.Bytes(); len(data) >= stampedLen {
		k.put(data[headersLen:], word)
		return
	}
	var f front
	b.CopyTo(f[:], 0)
	k.put(f[headersLen:], word)
	f.scatter(b)
}

// find returns the word in a frame of this run, which may have gained VLAN tags.
func (k runKey) find(b mbuf.Buf) (word uint64, ok bool) {
	frame := packet.Ethernet(b.Bytes())
	if len(frame) >= stampedLen && frame.Type() == packet.EtherTypeIPv4 {
		return k.findInIP(frame[ipAt:])
	}
	var gathered [headerSpan]byte
	kind, ip := packet.Ethernet(gathered[:b.CopyTo(gathered[:], 0)]).Network()
	if kind != packet.EtherTypeIPv4 || len(ip) < stampedLen-ipAt {
		return 0, false
	}
	return k.findInIP(ip)
}

func (k runKey) findInIP(ip []byte) (word uint64, ok bool) {
	stamp := ip[headersLen-ipAt:][:stampLen]
	word = binary.LittleEndian.Uint64(stamp)
	return word, binary.LittleEndian.Uint64(stamp[8:]) == word^uint64(k) && binary.BigEndian.Uint16(ip[ipIDAt-ipAt:]) == k.ipID()
}

// roundTrips is what has come back.
type roundTrips struct {
	returned, ignored uint64
	times             traffic.Histogram
}

// stopwatch times the frames that come back to one stream.
type stopwatch struct {
	_   cpu.CacheLinePad
	key runKey
	roundTrips
	recent [1024]uint64 // words by serial number, to know a repeat by
	_      cpu.CacheLinePad
}

// read takes the packets that were received at now.
func (w *stopwatch) read(bufs []mbuf.Buf, now time.Duration) {
	for _, b := range bufs {
		word, ours := w.key.find(b)
		last := &w.recent[word/serialUnit%uint64(len(w.recent))]
		if !ours || *last == word {
			w.ignored++
			continue
		}
		*last = word
		if w.returned++; word&warmingUp == 0 {
			w.times.Add((now - time.Duration(word)) & longestTime)
		}
	}
}

// measure is FlowGen's work on received packets with Config.Latency.
func (s *stream) measure(bufs []mbuf.Buf) []mbuf.Buf {
	s.stopwatch.read(bufs, s.engine.now())
	return s.discard(bufs)
}

// ignore stands in for measure on a null port. Its packets may be recycled buffers
// as they lie, so they can look like the frames that it was just sent.
func (s *stream) ignore(bufs []mbuf.Buf) []mbuf.Buf {
	s.stopwatch.ignored += uint64(len(bufs))
	return s.discard(bufs)
}

// addRoundTrips takes the results of a stream that has ended.
func (e *Engine) addRoundTrips(r *roundTrips) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.roundTrips.returned += r.returned
	e.roundTrips.ignored += r.ignored
	e.roundTrips.times.Merge(&r.times)
}

// LatencyReport describes the round trips of all ports.
type LatencyReport struct {
	Lost    uint64 `json:"lost"`    // sent, and not back by the end
	Ignored uint64 `json:"ignored"` // received, but not of this run or a repeat
	traffic.Latency
}

func (r *roundTrips) report(sent uint64) *LatencyReport {
	return &LatencyReport{Lost: sent - min(sent, r.returned), Ignored: r.ignored, Latency: r.times.Latency()}
}
