//go:build !gopmd_debug

package intel

import (
	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/abi/bufabi"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// For the assembler.
//
//nolint:unused // the linter does not read assembly
const (
	bufOwner         = bufabi.Owner
	bufIOVA          = bufabi.Owner + 8 // TestAssemblyAgreesWithGo would notice a move
	bufHash          = bufabi.Hash
	bufOffloads      = bufabi.OffloadBits
	shortestReceived = packet.EthernetLen
)

// The assembly takes a header's first 16 bytes as one vector, and makes both flags
// with one multiplication. Each index is a constant zero, or the build fails.
var _ = [...]struct{}{
	[1]struct{}{}[bufabi.Offset],
	[1]struct{}{}[bufabi.SegmentLen-2],
	[1]struct{}{}[bufabi.PacketLen-4],
	[1]struct{}{}[bufabi.Flags-10],
	[1]struct{}{}[mbuf.ChecksumGood-8*rxSummed],
	[1]struct{}{}[bufabi.HashBit-8<<8],
}

// The assembly does whole groups, and leaves the rest to Go.
const group = 4

func harvest(out, posted []mbuf.Buf, ring []Descriptor, mask uint32, longest int) (n, bytes int) {
	if whole := len(out) &^ (group - 1); whole > 0 && cpu.X86.HasAVX2 {
		if n, bytes = harvestAVX(&out[0], &posted[:whole][0], &ring[:whole][0], whole, mask, uint32(longest)); n == len(out) {
			return n, bytes
		}
	}
	more, moreBytes := harvestGo(out[n:], posted[n:], ring[n:], mask, longest)
	return n + more, bytes + moreBytes
}

func offer(ring []Descriptor, fresh []mbuf.Buf, width int) {
	n := 0
	if len(fresh) >= group && cpu.X86.HasAVX2 {
		n = len(fresh) &^ (group - 1)
		if offerAVX(&ring[:n*width][0], &fresh[0], n, width*descriptorLen); n == len(fresh) {
			return
		}
	}
	offerGo(ring[n*width:], fresh[n:], width)
}

func gather(ring []Descriptor, held, bufs []mbuf.Buf, pool *mbuf.Pool, f *TxFormat, longest int) (bytes int) {
	n := 0
	if len(bufs) >= group && cpu.X86.HasAVX2 {
		n = len(bufs) &^ (group - 1)
		if bytes = gatherAVX(&ring[:n][0], &held[:n][0], &bufs[0], n, pool, f, longest); bytes == 0 || n == len(bufs) {
			return bytes
		}
	}
	if more := gatherGo(ring[n:], held[n:], bufs[n:], pool, f, longest); more != 0 {
		return bytes + more
	}
	return 0
}

// harvestAVX needs buffers that are new, and were allocated alike.
//
//go:noescape
func harvestAVX(out, posted *mbuf.Buf, ring *Descriptor, n int, mask, longest uint32) (done, bytes int)

// offerAVX needs buffers with equal headroom.
//
//go:noescape
func offerAVX(ring *Descriptor, fresh *mbuf.Buf, n, stride int)

// gatherAVX also refuses a buffer that a clone may share.
//
//go:noescape
func gatherAVX(ring *Descriptor, held, bufs *mbuf.Buf, n int, pool *mbuf.Pool, f *TxFormat, longest int) (bytes int)
