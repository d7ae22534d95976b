//go:build amd64 && !gopmd_debug

package mbuf

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/abi/bufabi"
)

// Each index is a constant zero, or the build fails.
var _ = [...]struct{}{
	[1]struct{}{}[bufabi.Offset-unsafe.Offsetof(header{}.offset)],
	[1]struct{}{}[bufabi.SegmentLen-unsafe.Offsetof(header{}.segmentLen)],
	[1]struct{}{}[bufabi.PacketLen-unsafe.Offsetof(header{}.packetLen)],
	[1]struct{}{}[bufabi.Flags-unsafe.Offsetof(header{}.flags)],
	[1]struct{}{}[bufabi.Room-unsafe.Offsetof(header{}.room)],
	[1]struct{}{}[bufabi.Owner-unsafe.Offsetof(header{}.owner)],
	[1]struct{}{}[bufabi.Hash-unsafe.Offsetof(header{}.hash)],
	[1]struct{}{}[bufabi.OffloadBits-offloadFlags],
	[1]struct{}{}[bufabi.HashBit-flagHash],
	[1]struct{}{}[bufabi.NotPlainBits-stateMask],
}

func summarize(bufs []Buf) Summary {
	if len(bufs) < shortestVector || !cpu.X86.HasAVX2 {
		return summarizeGo(bufs)
	}
	bytes, shortest, longest, flags := summarizeAVX(bufs)
	if uint64(longest)*uint64(len(bufs)) > 1<<32-1 { // the sum has wrapped
		return summarizeGo(bufs)
	}
	return Summary{int(bytes), int(shortest), int(longest), Offload(flags & offloadFlags)}
}

func initialise(dst, from []Buf, template freshWords) {
	if len(from) < shortestVector || !cpu.X86.HasAVX2 {
		initialiseGo(dst, from, template)
		return
	}
	initialiseAVX(&dst[:len(from)][0], &from[0], len(from), template.lengths, template.metadata)
}

func stackPlain(dst, bufs []Buf, plain uintptr) int {
	n := 0
	if len(bufs) >= shortestVector && cpu.X86.HasAVX2 {
		if n = stackPlainAVX(&dst[:len(bufs)][0], &bufs[0], len(bufs), plain); n == len(bufs) {
			return n
		}
	}
	return n + stackPlainGo(dst[n:], bufs[n:], plain)
}

//go:noescape
func summarizeAVX(bufs []Buf) (bytes, shortest, longest uint32, flags uint16)

//go:noescape
func initialiseAVX(dst, from *Buf, n int, lengths, metadata uint64)

// stackPlainAVX is stackPlainGo, but may stop early: at the last few handles,
// or at the eight that hold a zero one.
//
//go:noescape
func stackPlainAVX(dst, bufs *Buf, n int, plain uintptr) int
