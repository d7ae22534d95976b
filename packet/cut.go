package packet

import (
	"math"

	"github.com/gopmd/gopmd/mbuf"
)

// A packet may stand for more than maxSegments frames only if they are no smaller
// than Linux lets a TCP peer ask for. That bounds the work that it can cause.
const maxSegments, minSegmentSize = 2048, 48

// The hop-by-hop header in which Linux states the length of an IPv6 packet of over
// 64 KiB (RFC 2675): its length, and its only option's type and length.
const jumboLen, jumboForm = 8, 0x00_c2_04

// cut is the plan for segmenting one packet.
type cut struct {
	layout
	headerLen int
	jumbo     int // the length of a jumbo header, which the layout and the frames lack
	payload   int // of the whole packet
	size      int
	count     int
	addresses uint16 // their sum

	// In a tunnel, the fields above are of the inner packet.
	tunnelled bool
	outer     layout
}

// plan reports whether b can be cut, and returns the headers that its frames start
// from: b's own, or a copy in room. Like Linux it takes the length from the
// buffer, not from the headers.
func (c *cut) plan(b mbuf.Buf, room *headerRoom) (headers []byte, ok bool) {
	start, offset, unfinished := b.UnfinishedChecksum()
	frame := leading(b, room)
	c.size = b.SegmentSize()
	if c.size == 0 || !unfinished || b.WireLen() != b.Len() || !c.parseOutermost(frame) {
		return nil, false
	}
	if at := c.network + IPv6Len; c.isJumbogram(frame) && get32(frame, at)&0xffffff == jumboForm {
		next := frame[at]
		copy(room[:at], frame)
		frame = room[:at+copy(room[at:], frame[at+jumboLen:min(len(frame), maxHeaders)])]
		frame[c.network+ipv6NextHeaderAt] = next
		if c.jumbo, start = jumboLen, start-jumboLen; !c.parseOutermost(frame) {
			return nil, false
		}
	}
	outermost := c.layout
	if !c.cuttable(frame) || start != c.transport && !c.enterTunnel(frame, start) {
		return nil, false
	}
	n, ok := c.transportLen(frame)
	if !ok || !c.isTCPOrUDP() || offset != c.checksumOffset() {
		return nil, false
	}
	c.headerLen = c.transport + n
	c.payload = b.Len() - c.jumbo - c.headerLen
	c.count = max((c.payload+c.size-1)/c.size, 1)
	c.addresses = c.addressSum(frame)
	return frame[:c.headerLen], (c.count <= maxSegments || c.size >= minSegmentSize) &&
		outermost.statedLen(c.headerLen+min(c.size, c.payload)) <= math.MaxUint16
}

// cuttable rules out, among others, a jumbo payload option among other options,
// which plan does not remove and the frames must not repeat.
func (l *layout) cuttable(frame []byte) bool {
	return !l.fragment && !l.authenticated && l.final != 0 && !l.isJumbogram(frame)
}

func (l *layout) isJumbogram(frame []byte) bool {
	return l.end == endUnknown && !l.isIPv4() && IPv6(frame[l.network:]).NextHeader() == extensionHopByHop
}

// statedLen returns the IP header's length field in a packet of that length.
func (l *layout) statedLen(packetLen int) int {
	if l.isIPv4() {
		return packetLen - l.network
	}
	return packetLen - l.network - IPv6Len
}

// adjust turns a copy of the original headers into those of a packet that starts
// with frame number first and has so much payload.
func (c *cut) adjust(headers []byte, first, payload int) {
	c.adjustNetwork(headers, first, c.headerLen+payload)
	c.adjustTransport(headers, first, payload)
	if c.tunnelled {
		c.adjustTunnel(headers, first, c.headerLen+payload)
	}
}

func (l *layout) adjustNetwork(headers []byte, first, packetLen int) {
	total := lengthField(l.statedLen(packetLen))
	if !l.isIPv4() {
		IPv6(headers[l.network:]).SetPayloadLen(total)
		return
	}
	ip := IPv4(headers[l.network:])
	id := ip.ID() + uint16(first)
	// Summing before the stores keeps the loads from waiting for them.
	rest := add(sum(ip[:ip.HeaderLen()]), ^fold(uint64(get16(ip, 2))+uint64(ip.ID())+uint64(ip.Checksum())))
	ip.SetTotalLen(total)
	ip.SetID(id)
	ip.SetChecksum(^add(rest, add(total, id)))
}

func (c *cut) adjustTransport(headers []byte, first, payload int) {
	length := c.headerLen - c.transport + payload
	put16(headers, c.transport+c.checksumOffset(), pseudoSum(c.addresses, c.protocol, length))
	if c.protocol == ProtocolUDP {
		UDP(headers[c.transport:]).SetTotalLen(lengthField(length))
		return
	}
	tcp := TCP(headers[c.transport:])
	tcp.SetSequence(tcp.Sequence() + uint32(first*c.size))
	if first > 0 {
		tcp.SetFlags(tcp.Flags() &^ TCPCwr)
	}
	if first*c.size+payload < c.payload {
		tcp.SetFlags(tcp.Flags() &^ (TCPFin | TCPPsh))
	}
}

// lengthField follows Linux in writing zero for a length that does not fit.
func lengthField(n int) uint16 {
	if n > math.MaxUint16 {
		return 0
	}
	return uint16(n)
}

// describe gives a packet made from the plan its pending work, and corrects the
// header lengths if it has any.
func (c *cut) describe(b mbuf.Buf, segmentSize int) {
	b.SetUnfinishedChecksum(c.transport, c.checksumOffset())
	b.SetSegmentSize(uint16(segmentSize))
	if _, recorded := b.Headers(); recorded && c.jumbo != 0 {
		ParseHeaders(b)
	}
}
