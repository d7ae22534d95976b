//go:build !gopmd_debug

package packet

import (
	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/abi/bufabi"
	"github.com/gopmd/gopmd/mbuf"
)

// For the assembler.
//
//nolint:unused // swap_amd64.s reads them through go_asm.h
const (
	bufOffset     = bufabi.Offset
	bufSegmentLen = bufabi.SegmentLen
	bufRoom       = bufabi.Room
	bufOwner      = bufabi.Owner
	bufNotPlain   = bufabi.NotPlainBits
)

// swapLeading swaps packets until one is chained, shared or shorter than a vector.
func swapLeading(bufs []mbuf.Buf) int {
	if len(bufs) == 0 || !cpu.X86.HasSSE41 {
		return 0
	}
	return swapSSE4(&bufs[0], len(bufs))
}

//go:noescape
func swapSSE4(bufs *mbuf.Buf, n int) int
