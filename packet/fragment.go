package packet

import "github.com/gopmd/gopmd/mbuf"

const (
	optionCopied = 0x80 // the option belongs in every fragment
	fragmentUnit = 8
)

// LongestFrame returns the length of the longest frame that sending makes of b,
// which is b.Len() unless b has a segment size. A held VLAN tag is not counted.
func LongestFrame(b mbuf.Buf) int {
	if b.SegmentSize() == 0 {
		return b.Len()
	}
	return longestSegment(b)
}

func longestSegment(b mbuf.Buf) int {
	var plan cut
	if _, ok := plan.plan(b, new(headerRoom)); !ok {
		return b.Len()
	}
	return plan.headerLen + min(plan.size, plan.payload)
}

// Fragment cuts an IPv4 packet into fragments of at most mtu bytes, not counting
// the Ethernet header, and gives each to send, which then owns it. A packet with
// a segment size is first cut into its frames. Fragment always consumes b.
//
// It reports false if b is not whole and writable IPv4, if it has DontFragment,
// if mtu leaves no room for data, or if the pool runs out part of the way.
func Fragment(c *mbuf.Cache, b mbuf.Buf, mtu int, send func(mbuf.Buf)) bool {
	defer c.Free(b)
	if b.SegmentSize() == 0 {
		return fragment(c, b, mtu, send)
	}
	var frames [32]mbuf.Buf
	for {
		n := Segment(c, b, frames[:])
		ok := n > 0
		for _, frame := range frames[:n] {
			ok = ok && fragment(c, frame, mtu, send)
		}
		c.Free(frames[:n]...)
		if !ok || n == SegmentCount(b) {
			return ok
		}
		if _, ok = SkipSegments(c, b, n); !ok {
			return false
		}
	}
}

// fragment follows RFC 791, section 3.2, and leaves b to the caller.
func fragment(c *mbuf.Cache, b mbuf.Buf, mtu int, send func(mbuf.Buf)) bool {
	var room headerRoom
	var l layout
	if !l.parse(room.gather(b)) || !l.isIPv4() || l.end < l.transport || l.end > b.Len() {
		return false
	}
	headers, ip := room[:l.transport], IPv4(room[l.network:l.transport])
	most := (mtu - len(ip)) &^ (fragmentUnit - 1)
	offset, more, rest := ip.FragmentOffset(), ip.MoreFragments(), l.end-l.transport
	if ip.DontFragment() || most <= 0 || (offset+rest)/fragmentUnit > ipv4OffsetMask || !b.Writable() || !FinishChecksum(b) {
		return false
	}
	for from := seek(b, l.transport); ; {
		n := most
		if len(ip)+rest <= mtu {
			n = rest
		}
		rest -= n
		ip.SetTotalLen(uint16(len(ip) + n))
		put16(ip, 6, uint16(offset/fragmentUnit)|bitIf(more || rest > 0, ipv4MoreFragments))
		ip.FillChecksum()
		offset += n

		piece, ok := c.Alloc()
		ok = ok && c.Write(piece, headers)
		if !ok || !from.appendTo(c, piece, n) {
			c.Free(piece)
			return false
		}
		if tag, held := b.VLAN(); held {
			piece.SetVLAN(tag)
		}
		send(piece)
		if rest == 0 {
			return true
		}
		blankUncopied(ip.Options())
	}
}

// blankUncopied overwrites the options that only a first fragment carries.
func blankUncopied(options []byte) {
	for len(options) > 0 && options[0] != optionEnd {
		n := 1
		if options[0] != optionNop {
			n = min(max(int(get8(options, 1)), 2), len(options))
		}
		if options[0]&optionCopied == 0 {
			for i := range n {
				options[i] = optionNop
			}
		}
		options = options[n:]
	}
}
