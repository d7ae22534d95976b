package packet

import "github.com/gopmd/gopmd/mbuf"

// SegmentCount returns how many frames a packet with a segment size is cut into.
// It returns 0 unless b is unfragmented TCP or UDP with an unfinished checksum
// at that header, which may be inside a tunnel: VXLAN, VXLAN-GPE, Geneve, GRE,
// FOU, GUE or IP in IP, and behind MPLS labels. It also refuses more than 512 bytes
// of headers, and more than 2048 frames if each has under 48 bytes of payload.
func SegmentCount(b mbuf.Buf) int {
	var plan cut
	if _, ok := plan.plan(b, new(headerRoom)); !ok {
		return 0
	}
	return plan.count
}

// Segment copies the leading frames of b into out, as many as fit there and as
// the pool allows, and returns their number. The caller owns them, and still
// owns b, which is unchanged. Each has b's metadata, no segment size, and an
// unfinished checksum.
//
// As in Linux, the IPv4 id counts up, only the first frame keeps CWR, only the
// last keeps FIN and PSH, and none keeps a jumbo payload option. A tunnel's
// checksum, if it has one, becomes what is right once the inner one is finished.
func Segment(c *mbuf.Cache, b mbuf.Buf, out []mbuf.Buf) int { return Split(c, b, 1, out) }

// Split is [Segment] for a device that cuts packets, but none as long as b. Each
// piece stands for up to so many frames, and keeps the segment size unless it is
// only one.
func Split(c *mbuf.Cache, b mbuf.Buf, frames int, out []mbuf.Buf) int {
	var plan cut
	var room, scratch headerRoom
	original, ok := plan.plan(b, &room)
	if !ok || frames < 1 {
		return 0
	}
	frames = min(frames, plan.count)
	out = out[:min(len(out), (plan.count+frames-1)/frames)]
	headers := scratch[:plan.headerLen]
	from := seek(b, plan.headerLen+plan.jumbo)
	for i := range out {
		first := i * frames
		payload := min(frames*plan.size, plan.payload-first*plan.size)
		piece, ok := c.Alloc()
		if !ok {
			return i
		}
		if direct := piece.Append(plan.headerLen); direct != nil {
			copy(direct, original)
			plan.adjust(direct, first, payload)
		} else {
			copy(headers, original)
			plan.adjust(headers, first, payload)
			ok = c.Write(piece, headers)
		}
		if !ok || !from.appendTo(c, piece, payload) {
			c.Free(piece)
			return i
		}
		piece.CopyMetadata(b)
		if payload > plan.size {
			plan.describe(piece, plan.size)
		} else {
			plan.describe(piece, 0)
		}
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
// remainder, as Linux expects them, and a jumbo payload option goes. With n zero
// that is all it does, and c may be nil.
func SkipSegments(c *mbuf.Cache, b mbuf.Buf, n int) (mbuf.Buf, bool) {
	var plan cut
	var room headerRoom
	original, ok := plan.plan(b, &room)
	if !ok || n < 0 || n >= plan.count || !b.Writable() {
		return b, false
	}
	headers := room[:copy(room[:], original)]
	skipped, rest := plan.jumbo+n*plan.size, plan.payload-n*plan.size
	plan.adjust(headers, n, rest)
	// Trimming a chain would scatter its headers.
	if n > 0 && b.Chained() || !b.TrimFront(skipped) {
		if c == nil {
			return b, false
		}
		// The head stands for the packet and must stay, so the payload moves up.
		to, from := seek(b, plan.headerLen), seek(b, plan.headerLen+skipped)
		for data := from.take(rest); len(data) > 0; data = from.take(rest) {
			to.write(data)
		}
		c.Truncate(b, plan.headerLen+rest)
	}
	writeAt(b, 0, headers)
	plan.describe(b, plan.size)
	return b, true
}
