package hns

import "math/bits"

// Shape is how a queue pair's buffer is divided: the send ring, the extended
// ring of scatter-gather entries, then the receive ring. The kernel is told none
// of the offsets and works them out from the same figures.
type Shape struct {
	SendDepth, ReceiveDepth int
	ExtSGEs                 int // in the whole extended ring; 0 or a power of two
	ReceiveSGEs             int // in a receive entry, HIP08's terminator included
	Inline                  int // the most bytes of inline data

	ExtOffset, RecvOffset, Size int
}

// Wish is what a queue pair is asked to hold.
type Wish struct {
	UD                                             bool
	SendDepth, ReceiveDepth, SendSGEs, ReceiveSGEs int
	Inline                                         int
}

// ShapeOf sizes a queue pair for a context on the given hardware version.
func ShapeOf(w Wish, version uint32, context Context) Shape {
	s := Shape{SendDepth: RoundUp(max(w.SendDepth, MinDepth)), ReceiveDepth: RoundUp(max(w.ReceiveDepth, MinDepth))}
	if version == HIP08 {
		w.ReceiveSGEs++
	}
	s.ReceiveSGEs = RoundUp(w.ReceiveSGEs)

	perRequest, own := max(w.SendSGEs-RCSGEs, 0), RCInline
	if w.UD {
		perRequest, own = max(w.SendSGEs, 1), UDInline
	}
	s.Inline = max(own, perRequest*SGESize)
	if context.Config&ConfigExtSGE != 0 {
		s.Inline = min(RoundUp(w.Inline), int(context.MaxInline))
		if s.Inline > own {
			perRequest = max(perRequest, s.Inline/SGESize)
		}
	}
	if perRequest > 0 {
		s.ExtSGEs = max(s.SendDepth*RoundUp(perRequest), PageSize/SGESize)
	}

	s.ExtOffset = pages(s.SendDepth * WQESize)
	s.RecvOffset = s.ExtOffset + pages(s.ExtSGEs*SGESize)
	s.Size = s.RecvOffset + pages(s.ReceiveDepth*s.ReceiveSGEs*SGESize)
	return s
}

// RoundUp returns the least power of two that is n or more, or 0 for 0.
func RoundUp(n int) int {
	if n <= 0 {
		return 0
	}
	return 1 << bits.Len(uint(n-1))
}

func pages(size int) int { return (size + PageSize - 1) &^ (PageSize - 1) }
