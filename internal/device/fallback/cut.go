// Package fallback cuts a large packet in software, for ethdev and for pmd/kit.
package fallback

import (
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Cut splits *b, a writable packet of left frames, into pieces of each frames, and
// gives them to send in batches, for which it uses scratch. send takes a prefix of
// a batch and returns its length. If that is short, Cut stops and *b becomes what
// is left: no frame waits here, since nothing might come to push it out.
//
// Cut reports whether all frames were taken, and whether the pool had enough
// buffers. *b stays the caller's.
func Cut(c *mbuf.Cache, b *mbuf.Buf, left, each int, scratch []mbuf.Buf, send func([]mbuf.Buf) int) (done, ok bool) {
	for {
		pieces := scratch[:packet.Split(c, *b, each, scratch)]
		if len(pieces) == 0 {
			return false, false
		}
		sent := send(pieces)
		gone := sent * each
		if sent < len(pieces) && each > 1 { // the start of this piece may have been sent
			gone += min(each, left-gone) - max(packet.SegmentCount(pieces[sent]), 1)
		}
		c.Free(pieces[sent:]...)
		if left -= gone; left <= 0 {
			return true, true
		}
		if gone > 0 {
			if *b, ok = packet.SkipSegments(c, *b, gone); !ok {
				return false, false
			}
		}
		if sent < len(pieces) {
			return false, true
		}
	}
}
