package kit

import (
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Cut is for a peer that has not agreed to cut *b, a writable large packet. It
// gives send one frame at a time to own, until there is no more or send reports
// false; *b then starts with that frame, and is still the caller's. Cut reports
// false if it could not make a frame, which means that the pool is empty.
func Cut(c *mbuf.Cache, b *mbuf.Buf, send func(frame mbuf.Buf) bool) (ok bool) {
	for left := packet.SegmentCount(*b); ; left-- {
		var frame [1]mbuf.Buf
		if packet.Segment(c, *b, frame[:]) == 0 {
			return false
		}
		if !send(frame[0]) || left == 1 {
			return true
		}
		if *b, ok = packet.SkipSegments(c, *b, 1); !ok {
			return false
		}
	}
}
