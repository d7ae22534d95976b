package packet

import (
	"math"

	"github.com/gopmd/gopmd/mbuf"
)

// maxSegments admits 64 KiB at the smallest segment size that Linux lets a TCP
// peer ask for, 48 bytes, and bounds the work that one packet can cause.
const maxSegments = 2048

// cut is the plan for segmenting one packet.
type cut struct {
	layout
	headerLen int
	payload   int // of the whole packet
	size      int
	count     int
	addresses uint16 // their sum

	// In a tunnel, the fields above are of the inner packet.
	tunnelled bool
	outer     layout
}

// plan reports whether b, which starts with frame, can be cut. Like Linux it
// takes the length from the buffer, not from the headers.
func (c *cut) plan(b mbuf.Buf, frame []byte) bool {
	start, offset, unfinished := b.UnfinishedChecksum()
	c.size = b.SegmentSize()
	if c.size == 0 || !unfinished || b.WireLen() != b.Len() || !c.parse(frame) || !c.cuttable(frame) {
		return false
	}
	outermost := c.layout
	if start != c.transport && !c.enterTunnel(frame, start) {
		return false
	}
	n, ok := c.transportLen(frame)
	if !ok || !c.isTCPOrUDP() || offset != c.checksumOffset() {
		return false
	}
	c.headerLen = c.transport + n
	c.payload = b.Len() - c.headerLen
	c.count = max((c.payload+c.size-1)/c.size, 1)
	c.addresses = c.addressSum(frame)
	return c.count <= maxSegments && outermost.statedLen(c.headerLen+min(c.size, c.payload)) <= math.MaxUint16
}

// cuttable rules out, among others, a length in a hop-by-hop option (RFC 2675),
// which the frames must not repeat.
func (l *layout) cuttable(frame []byte) bool {
	ip := IPv6(frame[l.network:])
	jumbogram := !l.isIPv4() && ip.PayloadLen() == 0 && ip.NextHeader() == extensionHopByHop
	return !l.fragment && l.final != 0 && !jumbogram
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
	rest := add(sum(ip[:ip.HeaderLen()]), ^fold(uint64(ip.TotalLen())+uint64(ip.ID())+uint64(ip.Checksum())))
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

// SegmentCount returns how many frames a packet with a segment size is cut into.
// It returns 0 unless b is unfragmented TCP or UDP with an unfinished checksum
// at that header, which may be inside a VXLAN or Geneve tunnel. It also refuses
// more than 2048 frames, more than 512 bytes of headers, and IPv6 jumbograms.
func SegmentCount(b mbuf.Buf) int {
	var plan cut
	if !plan.plan(b, leading(b, new(headerRoom))) {
		return 0
	}
	return plan.count
}

// Segment copies the leading frames of b into out, as many as fit there and as
// the pool allows, and returns their number. The caller owns them, and still
// owns b, which is unchanged. Each has b's metadata, no segment size, and an
// unfinished checksum.
//
// As in Linux, the IPv4 id counts up, only the first frame keeps CWR, and only
// the last keeps FIN and PSH. A tunnel's UDP checksum, unless it is zero, becomes
// what is right once the inner one is finished.
func Segment(c *mbuf.Cache, b mbuf.Buf, out []mbuf.Buf) int {
	var plan cut
	var original, scratch headerRoom
	frame := leading(b, &original)
	if !plan.plan(b, frame) {
		return 0
	}
	out = out[:min(len(out), plan.count)]
	headers := scratch[:plan.headerLen]
	from := seek(b, plan.headerLen)
	for i := range out {
		payload := min(plan.size, plan.payload-i*plan.size)
		piece, ok := c.Alloc()
		if !ok {
			return i
		}
		if direct := piece.Append(plan.headerLen); direct != nil {
			copy(direct, frame)
			plan.adjust(direct, i, payload)
		} else {
			copy(headers, frame)
			plan.adjust(headers, i, payload)
			ok = c.Write(piece, headers)
		}
		if !ok || !from.appendTo(c, piece, payload) {
			c.Free(piece)
			return i
		}
		piece.CopyMetadata(b)
		piece.SetSegmentSize(0)
		out[i] = piece
	}
	return len(out)
}

// SkipSegments turns b into the packet that remains after its first n frames
// were sent, and returns it. It takes no buffers, and frees to c the segments
// that fall empty. It reports false, and changes nothing, if b is read-only or
// n is not below its [SegmentCount].
//
// The headers' lengths and the pseudo-header's sum become those of the whole
// remainder, as Linux expects them. With n zero that is all it does, and c may be nil.
func SkipSegments(c *mbuf.Cache, b mbuf.Buf, n int) (mbuf.Buf, bool) {
	var plan cut
	var room headerRoom
	if !plan.plan(b, room.gather(b)) || n < 0 || n >= plan.count || !b.Writable() {
		return b, false
	}
	skipped := n * plan.size
	headers, rest := room[:plan.headerLen], plan.payload-skipped
	plan.adjust(headers, n, rest)
	if n > 0 && b.Chained() {
		// The head stands for the packet and must stay, so the payload moves up.
		to, from := seek(b, plan.headerLen), seek(b, plan.headerLen+skipped)
		for data := from.take(rest); len(data) > 0; data = from.take(rest) {
			to.write(data)
		}
		c.Truncate(b, plan.headerLen+rest)
	} else {
		b.TrimFront(skipped)
		b.SetUnfinishedChecksum(plan.transport, plan.checksumOffset())
	}
	writeAt(b, 0, headers)
	return b, true
}
