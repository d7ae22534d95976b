//go:build !gopmd_debug

package iavf

import (
	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/abi/bufabi"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
)

// For the assembler.
//
//nolint:unused // the linter does not read assembly
const (
	bufHash  = bufabi.Hash
	shortest = packet.EthernetLen
)

// The assembly takes a header's first 16 bytes as one vector, and moves status bits to
// its flags by shifting. Each index is a constant zero, or the build fails.
var _ = [...]struct{}{
	[1]struct{}{}[bufabi.Offset],
	[1]struct{}{}[bufabi.SegmentLen-2],
	[1]struct{}{}[bufabi.PacketLen-4],
	[1]struct{}{}[bufabi.Flags-10],
	[1]struct{}{}[mbuf.ChecksumGood-1<<8],
	[1]struct{}{}[bufabi.HashBit-1<<11],
}

func harvest(out, posted []mbuf.Buf, ring []intel.Descriptor, longest int) (n, bytes int) {
	const group = 8
	if whole := len(out) &^ (group - 1); whole > 0 && cpu.X86.HasAVX2 {
		if n, bytes = harvestAVX(&out[0], &posted[:whole][0], &ring[:2*whole][0], whole, uint32(longest)); n == len(out) {
			return n, bytes
		}
	}
	more, moreBytes := harvestGo(out[n:], posted[n:], ring[2*n:], longest)
	return n + more, bytes + moreBytes
}

// harvestAVX does whole groups. The buffers must be new, and allocated alike.
//
//go:noescape
func harvestAVX(out, posted *mbuf.Buf, ring *intel.Descriptor, n int, longest uint32) (done, bytes int)
