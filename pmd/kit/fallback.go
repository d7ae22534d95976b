package kit

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/device/fallback"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// ethdev does in software the offloads that a device lacks altogether. This file is
// for the odd packet that a device cannot handle although it has the offload.

// Finish computes a packet's unfinished checksum. It may replace *b with a copy.
func Finish(q *ethdev.Queue, b *mbuf.Buf) Verdict {
	var ok bool
	if *b, ok = q.Cache().MakeWritable(*b); !ok {
		return Drop(ethdev.TxNoBuffer)
	}
	if !packet.FinishChecksum(*b) {
		return Drop(ethdev.TxMalformed)
	}
	return Ready
}

// A Cutter cuts large packets in software. It lives in a transmit queue, so that
// cutting allocates nothing.
type Cutter struct{ frames [16]mbuf.Buf }

// Send cuts *b, and calls post for each frame, whose checksum is unfinished. post
// keeps a frame by returning Ready. Any other verdict becomes that of the packet,
// and *b is then what remains of it. Once all frames are posted, Send frees *b.
func (c *Cutter) Send(q *ethdev.Queue, b *mbuf.Buf, post func(frame *mbuf.Buf, last bool) Verdict) Verdict {
	left, ok := packet.SegmentCount(*b), false
	if left == 0 {
		return Drop(ethdev.TxMalformed)
	}
	if *b, ok = q.Cache().MakeWritable(*b); !ok {
		return Drop(ethdev.TxNoBuffer)
	}
	v := Ready
	done, ok := fallback.Cut(q.Cache(), b, left, 1, c.frames[:], func(frames []mbuf.Buf) int {
		for i := range frames {
			if v = Drop(ethdev.TxTooLong); frames[i].Len() <= q.MaxFrame() {
				v = post(&frames[i], left == 1)
			}
			if left--; v != Ready {
				return i
			}
		}
		return len(frames)
	})
	if !ok {
		return Drop(ethdev.TxNoBuffer)
	} else if done {
		q.Cache().Free(*b)
	}
	return v
}
