package gen

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

var be = binary.BigEndian

// A test frame's payload is a stamp and then zeros. The stamp has a stream's id, the frame's
// number in that stream, and 48 bits of the time. It just fits 64 bytes with a VLAN tag.
const (
	stampNumberAt = 4
	stampTimeAt   = 8
	stampLen      = 14

	ipChecksumAt = 10
	shortest     = minSize - fcsLen
	// longestFront holds a tag, IPv6, TCP and the stamp.
	longestFront = packet.EthernetLen + packet.VLANLen + packet.IPv6Len + packet.TCPLen + stampLen
)

// dial is a field that cycles through a range.
type dial struct {
	first       uint32
	count, turn uint64
}

func (d *dial) value() uint32 { return d.first + uint32(d.turn) }

// flows turn like the digits of a counter: the source port fastest, and the destination address slowest.
type flows [4]dial

const sourcePort, destinationPort, sourceAddress, destinationAddress = 0, 1, 2, 3

func (f *flows) advance(by uint64) {
	for i := range f {
		d := &f[i]
		if d.turn += by; d.turn < d.count {
			return
		}
		if by, d.turn = 1, d.turn-d.count; d.turn >= d.count { // rare, and division is slow
			by, d.turn = 1+d.turn/d.count, d.turn%d.count
		}
	}
}

// builder makes one queue's test frames. Checksums come from sums of what does not change.
type builder struct {
	// front is all of a frame that is not zeros. Its fields that change are zero.
	front    [longestFront]byte
	frontLen int
	// Where the parts are. An address is changed in its last four bytes.
	ip, transport, checksum, stamp, source, destination int

	is4                 bool
	udp                 uint16 // 1 for UDP, else 0
	ipSum, transportSum uint64

	lengths    []uint16
	nextLength int
	flows      flows
	stride     uint64 // how many queues share the flows
	lead       int    // the fastest dial that turns, if any does
	blank      bool   // the buffers hold zeros after the front
}

// newBuilder returns that of a path's first queue.
func (g *generator) newBuilder(p *path, size Size) (*builder, error) {
	c := &g.config
	b := &builder{udp: 1, is4: p.sources.First.Is4(), stride: uint64(g.queues),
		flows: flows{c.FromPorts.dial(), c.ToPorts.dial(), p.sources.dial(), p.destinations.dial()}}
	protocol, header, checksumAt := packet.ProtocolUDP, packet.UDPLen, 6
	if c.TCP {
		protocol, header, checksumAt, b.udp = packet.ProtocolTCP, packet.TCPLen, 16, 0
	}
	frame, ip := p.from.newFrame(p.peer, p.sources.First, p.destinations.First, protocol, header+stampLen)
	b.ip, b.stamp, b.frontLen = ip, len(frame)-stampLen, max(len(frame), shortest)
	b.transport = b.stamp - header
	b.checksum, b.destination = b.transport+checksumAt, b.transport-4
	addresses := frame[b.transport-2*p.sources.First.BitLen()/8 : b.transport]
	b.source = b.destination - len(addresses)/2
	clear(frame[b.source:][:4])
	clear(frame[b.destination:][:4])
	if c.TCP { // a SYN opens a session in a NAT or firewall, and its repeats are let through
		packet.TCP(frame[b.transport:]).Encode(packet.TCPFields{Flags: packet.TCPSyn, Sequence: 1, Window: math.MaxUint16})
	}
	if v4 := packet.IPv4(frame[ip:]); b.is4 {
		v4.SetTotalLen(0)
		v4.SetChecksum(0)
		b.ipSum = sumOf(v4[:packet.IPv4Len])
	}
	b.transportSum = sumOf(addresses) + uint64(protocol) + sumOf(frame[b.transport:])
	copy(b.front[:], frame)

	var err error
	if b.lengths, err = size.lengths(b.frontLen + fcsLen); err != nil {
		return nil, err
	}
	b.lead = slices.IndexFunc(b.flows[:], func(d dial) bool { return d.count > 1 })
	longest := int(slices.Max(b.lengths))
	if err := p.from.fits(longest, p.from.tagLen()); err != nil {
		return b, err
	}
	if err := p.to.fits(longest, p.from.tagLen()); err != nil {
		return b, fmt.Errorf("to %v: %w", p.to, err)
	}
	return b, nil
}

// fits checks a frame's length, without the FCS, against the port's MTU.
func (e *end) fits(length, tags int) error {
	mtu := e.port.Info().MTU
	if most := mtu + packet.EthernetLen + tags; length > most {
		return fmt.Errorf("a frame of %d bytes, with its FCS, is too long for the MTU of %d: send at most %d, or raise the MTU with --mtu", length+fcsLen, mtu, most+fcsLen)
	}
	return nil
}

// forQueue returns a builder for a stream.
func (b builder) forQueue(queue int, id uint32) *builder {
	b.flows.advance(uint64(queue))
	be.PutUint32(b.front[b.stamp:], id)
	b.transportSum += uint64(id)
	return &b
}

func (b *builder) meanSize() float64 {
	total := 0
	for _, length := range b.lengths {
		total += int(length) + fcsLen
	}
	return float64(total) / float64(len(b.lengths))
}

func sumOf(data []byte) uint64 { return uint64(^packet.Checksum(data)) }

// checksumOf takes a sum of 16- and 32-bit words, below 2^44. If udp is 1, the result is never zero.
func checksumOf(sum uint64, udp uint16) uint16 {
	part := uint32(sum>>16) + uint32(uint16(sum)) + uint32(udp)
	part = part>>16 + part&0xffff
	return ^uint16(part+part>>16) + udp
}

// build fills a prefix of bufs with frames, numbered from number, and returns its length and their bytes.
func (b *builder) build(cache *mbuf.Cache, bufs []mbuf.Buf, number uint32, now time.Duration) (n, bytes int) {
	be.PutUint16(b.front[b.stamp+stampTimeAt:], uint16(now>>32))
	be.PutUint32(b.front[b.stamp+stampTimeAt+2:], uint32(now))
	timeSum := uint64(uint16(now>>32)) + uint64(uint32(now))
	room := cache.Pool().DataRoom()
	if length := int(b.lengths[0]); len(b.lengths) == 1 && length <= room {
		n = cache.AllocPackets(bufs, mbuf.NoPort, length)
		for done := 0; done < n; {
			done += b.writeRun(bufs[done:n], number+uint32(done), b.setFields(b.front[:], length)+timeSum)
		}
		return n, n * length
	}
	n = cache.AllocBurst(bufs)
	for i, buf := range bufs[:n] {
		length := int(b.lengths[b.nextLength])
		data := buf.SetLen(min(length, room))
		if length > room && !cache.Write(buf, zeros[:length-room]) {
			cache.Free(bufs[i:n]...)
			return i, bytes
		}
		copyShortest((*[shortest]byte)(data), (*[shortest]byte)(b.front[:]))
		if len(data) > shortest {
			b.writeRest(data)
		}
		sum := b.setFields(data, length) + timeSum + uint64(number)
		be.PutUint32(data[b.stamp+stampNumberAt:], number)
		be.PutUint16(data[b.checksum:], checksumOf(sum, b.udp))
		if b.nextLength++; b.nextLength == len(b.lengths) {
			b.nextLength = 0
		}
		b.flows.advance(b.stride)
		number, bytes = number+1, bytes+length
	}
	return n, bytes
}

var zeros [maxSize]byte

// setFields writes the present flow and a length into a frame. It returns the transport's sum without the number and time.
func (b *builder) setFields(frame []byte, length int) uint64 {
	f := &b.flows
	source, destination, ports := f[sourceAddress].value(), f[destinationAddress].value(), f[sourcePort].value()<<16|f[destinationPort].value()
	be.PutUint32(frame[b.source:], source)
	be.PutUint32(frame[b.destination:], destination)
	be.PutUint32(frame[b.transport:], ports)
	addresses, carried := uint64(source)+uint64(destination), uint64(length-b.transport)
	if ip := frame[b.ip:][:packet.IPv4Len]; b.is4 {
		be.PutUint16(ip[2:], uint16(length-b.ip))
		be.PutUint16(ip[ipChecksumAt:], checksumOf(b.ipSum+addresses+uint64(length-b.ip), 0))
	} else {
		be.PutUint16(ip[4:], uint16(carried))
	}
	if b.udp != 0 {
		be.PutUint16(frame[b.transport+4:], uint16(carried))
		carried *= 2 // it is in the pseudo-header too
	}
	return b.transportSum + addresses + uint64(ports) + carried
}

// writeRun copies the front, whose fields are set, until the leading dial comes round. It returns how many frames that made.
func (b *builder) writeRun(bufs []mbuf.Buf, number uint32, sum uint64) int {
	front, numberAt, checksumAt, udp := (*[shortest]byte)(b.front[:]), b.stamp+stampNumberAt, b.checksum, b.udp
	more := b.frontLen > shortest || !b.blank && b.lengths[0] > shortest
	// The leading dial is in a word at wordAt, which grows by step.
	var wordAt int
	var word, step uint32
	if b.lead >= 0 {
		d := b.flows[b.lead]
		bufs = bufs[:min(uint64(len(bufs)), (d.count-d.turn-1)/b.stride+1)]
		wordAt, step = [...]int{b.transport, b.transport, b.source, b.destination}[b.lead], uint32(b.stride)
		if word = be.Uint32(b.front[wordAt:]); b.lead == sourcePort {
			step <<= 16
		}
		b.flows.advance(uint64(len(bufs)) * b.stride)
	}
	inIPv4, ipSum := b.is4 && b.lead >= sourceAddress, uint64(^be.Uint16(b.front[b.ip+ipChecksumAt:]))
	for _, buf := range bufs {
		data := buf.Bytes()
		copyShortest((*[shortest]byte)(data), front)
		if more {
			b.writeRest(data)
		}
		be.PutUint32(data[numberAt:numberAt+4], number)
		be.PutUint16(data[checksumAt:checksumAt+2], checksumOf(sum+uint64(number), udp))
		if number++; step == 0 {
			continue
		}
		be.PutUint32(data[wordAt:wordAt+4], word)
		if word, sum = word+step, sum+uint64(step); inIPv4 {
			be.PutUint16(data[b.ip+ipChecksumAt:], checksumOf(ipSum, 0))
			ipSum += uint64(step)
		}
	}
	return len(bufs)
}

func (b *builder) writeRest(data []byte) {
	if copy(data[shortest:], b.front[shortest:b.frontLen]); !b.blank {
		clear(data[b.frontLen:])
	}
}

// copyShortest moves 16 bytes at a time: for more, the compiler must allow for overlap and calls memmove.
func copyShortest(to, from *[shortest]byte) {
	*(*[16]byte)(to[0:]) = [16]byte(from[0:])
	*(*[16]byte)(to[16:]) = [16]byte(from[16:])
	*(*[16]byte)(to[32:]) = [16]byte(from[32:])
	*(*[16]byte)(to[44:]) = [16]byte(from[44:])
}
