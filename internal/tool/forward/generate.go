package forward

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Positions in a generated frame.
const (
	ipAt          = packet.EthernetLen
	checksumAt    = ipAt + 10
	destinationAt = ipAt + 16
	udpAt         = ipAt + packet.IPv4Len
	headersLen    = udpAt + packet.UDPLen
)

// front is the part of a frame that is copied from a template: the headers, and
// zeros to the end of a cache line.
type front [64]byte

// generator makes a stream's UDP frames. Those that the output has no room for
// wait for the next turn, so none is dropped and no flow is skipped.
type generator struct {
	_        cpu.CacheLinePad
	template front
	tx       *ethdev.TxQueue
	cache    *mbuf.Cache
	blank    bool // the cache is of a blank pool
	refusals *atomic.Uint64
	burst    []mbuf.Buf
	unsent   []mbuf.Buf // part of burst
	segments []int      // lengths, each within a buffer
	timing   *timing    // nil unless frames are paced or stamped

	flow, flows uint32 // the next destination, counted from first, and how many there are
	first       uint32
	sum         uint32 // of the IP header's words, without destination and checksum
	multiFlow   bool
	sourcePort  uint16 // the next, with multiFlow
	_           cpu.CacheLinePad
}

// ephemeralPorts starts the range of RFC 6335. With MultiFlow, a source port's
// high byte cycles through it and its low byte is the queue.
const ephemeralPorts = 0xc000

func newGenerator(s *stream, mode Mode, cache *mbuf.Cache) *generator {
	traffic := s.engine.config.Traffic
	g := &generator{tx: s.tx, cache: cache, burst: newBurst(len(s.burst)), flows: 1,
		blank: cache.Pool() == s.engine.blankPools[s.route.output], refusals: &s.engine.refusals}

	// The defaults are testpmd's. TxOnly's are the benchmarking range of RFC 2544
	// and the discard service.
	ethernet := packet.EthernetFields{Destination: s.peer, Source: s.own, Type: packet.EtherTypeIPv4}
	source, destination := [4]byte{198, 18, 0, 1}, [4]byte{198, 18, 0, 2}
	ports := &packet.UDPFields{SourcePort: 9, DestinationPort: 9}
	if mode == FlowGen {
		ethernet.Source, ethernet.Destination = packet.MAC{0, 1, 2, 3, 4, 0}, packet.MAC{0, 1, 2, 3, 4, 1}
		if peer, given := s.engine.config.Peers[s.route.output]; given {
			ethernet.Destination = peer
		}
		source, destination = [4]byte{10, 254, 0, 0}, [4]byte{10, 253, 0, 0}
		ports = &packet.UDPFields{SourcePort: 1000, DestinationPort: 1001}
		g.flows = uint32(traffic.Flows)
	} else {
		g.multiFlow, g.sourcePort = traffic.MultiFlow, ephemeralPorts|uint16(s.route.txQueue&0xff)
	}

	var id uint16
	if c := &s.engine.config; mode == s.route.mode && (c.Rate > 0 || c.Latency) {
		if g.timing = (&timing{stream: s}); c.Latency {
			id = s.engine.key.ipID()
		}
	}

	frame := make([]byte, traffic.frameLen())
	ip := packet.IPv4(packet.Ethernet(frame).Encode(ethernet))
	packet.UDP(ip.Encode(packet.IPv4Fields{
		Source:      cmp.Or(traffic.Source, netip.AddrFrom4(source)),
		Destination: cmp.Or(traffic.Destination, netip.AddrFrom4(destination)),
		Protocol:    packet.ProtocolUDP, TTL: 64, ID: id,
	})).Encode(*cmp.Or(traffic.Ports, ports))
	copy(g.template[:], frame)

	g.first = binary.BigEndian.Uint32(frame[destinationAt:])
	ip.SetChecksum(0)
	g.sum = uint32(^packet.Checksum(frame[ipAt:destinationAt]))

	room := cache.Pool().DataRoom()
	for _, length := range traffic.Segments {
		for ; length > 0; length -= room {
			g.segments = append(g.segments, min(length, room))
		}
	}
	return g
}

// send offers the output a burst, and returns how many frames it took.
func (g *generator) send() int {
	if len(g.unsent) == 0 {
		bufs := g.burst
		if g.timing != nil {
			bufs = bufs[:g.timing.wanted(len(bufs))]
		}
		if len(g.segments) == 1 && g.segments[0] >= len(front{}) && !g.multiFlow {
			g.unsent = bufs[:g.cache.AllocPackets(bufs, mbuf.NoPort, g.segments[0])]
			g.writePlain(g.unsent)
			if g.segments[0] > len(front{}) && !g.blank {
				for _, b := range g.unsent {
					clear(b.Bytes()[len(front{}):])
				}
			}
		} else {
			g.unsent = bufs[:g.build(bufs)]
		}
		if len(g.unsent) == 0 && len(bufs) > 0 && !g.blank {
			g.refusals.Add(1)
		}
		if g.timing != nil {
			g.timing.made(g.unsent)
		}
	}
	n := g.tx.Send(g.unsent)
	g.unsent = g.unsent[n:]
	return n
}

// writePlain writes frames of one segment that holds a whole front.
//
//go:noinline
func (g *generator) writePlain(bufs []mbuf.Buf) {
	if g.flows == 1 {
		for _, b := range bufs {
			g.template.copyTo((*front)(b.Bytes()))
		}
		return
	}
	for len(bufs) > 0 {
		run := bufs[:min(len(bufs), int(g.flows-g.flow))]
		destination, sum := g.first+g.flow, g.sum
		for _, b := range run {
			f := (*front)(b.Bytes())
			g.template.copyTo(f)
			f.setDestination(destination, sum)
			destination++
		}
		g.advance(len(run))
		bufs = bufs[len(run):]
	}
}

// advance steps over n flows, at most to the end of the cycle.
func (g *generator) advance(n int) {
	if g.flow += uint32(n); g.flow == g.flows {
		g.flow = 0
	}
}

// copyTo moves 16 bytes at a time: for more, the compiler must allow for
// overlap and calls memmove.
func (f *front) copyTo(dst *front) {
	*(*[16]byte)(dst[0:]) = [16]byte(f[0:])
	*(*[16]byte)(dst[16:]) = [16]byte(f[16:])
	*(*[16]byte)(dst[32:]) = [16]byte(f[32:])
	*(*[16]byte)(dst[48:]) = [16]byte(f[48:])
}

// setDestination stores an address, and the checksum of a header whose other
// words add up to sum.
func (f *front) setDestination(address, sum uint32) {
	binary.BigEndian.PutUint32(f[destinationAt:], address)
	sum += address>>16 + address&0xffff
	sum = sum>>16 + sum&0xffff
	binary.BigEndian.PutUint16(f[checksumAt:], ^uint16(sum+sum>>16))
}

// build fills a prefix of bufs with frames of any shape, and returns its length.
func (g *generator) build(bufs []mbuf.Buf) int {
	n := g.cache.AllocPackets(bufs, mbuf.NoPort, g.segments[0])
	for i, b := range bufs[:n] {
		if !g.addSegments(b) {
			g.cache.Free(bufs[i:n]...)
			return i
		}
		f := g.template
		f.setDestination(g.first+g.flow, g.sum)
		g.advance(1)
		if g.multiFlow {
			binary.BigEndian.PutUint16(f[udpAt:], g.sourcePort)
			g.sourcePort = (g.sourcePort + 1<<8) | ephemeralPorts
		}
		if b.Len() > len(f) {
			g.erase(b)
		}
		f.scatter(b)
	}
	return n
}

// scatter copies as much of f as fits to the start of b.
func (f *front) scatter(b mbuf.Buf) {
	rest := f[:]
	for data := range b.Segments() {
		rest = rest[copy(data, rest):]
	}
}

func (g *generator) addSegments(b mbuf.Buf) bool {
	for _, length := range g.segments[1:] {
		segment, ok := g.cache.Alloc()
		if !ok {
			return false
		}
		segment.SetLen(length)
		b.Chain(segment)
	}
	return true
}
