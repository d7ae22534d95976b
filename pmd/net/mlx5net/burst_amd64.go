//go:build !gopmd_debug

package mlx5net

import (
	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/internal/abi/bufabi"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// For the assembler.
const (
	bufOffset   = bufabi.Offset
	bufRoom     = bufabi.Room
	bufHash     = bufabi.Hash
	bufHashed   = bufabi.HashBit
	bufOffloads = bufabi.OffloadBits
	bufBad      = mbuf.ChecksumBad
)

// The assembly takes a header's first 16 bytes as one vector, and its room and
// owner as another. Each index is a constant zero, or the build fails.
var _ = [...]struct{}{
	[1]struct{}{}[bufabi.Offset],
	[1]struct{}{}[bufabi.SegmentLen-2],
	[1]struct{}{}[bufabi.PacketLen-4],
	[1]struct{}{}[bufabi.Flags-10],
	[1]struct{}{}[bufabi.Owner-bufabi.Room-8],
	[1]struct{}{}[mbuf.ChecksumBad-mbuf.ChecksumGood-prm.CQEL4OK<<6],
}

// The assembly does whole groups, and leaves the rest to Go. Every CPU with AVX2 has MOVBE.
const (
	harvestGroup = 8
	group        = 4
)

func harvest(out, posted []mbuf.Buf, entries []prm.CQE, want expectation) (n, bytes int) {
	if whole := len(out) &^ (harvestGroup - 1); whole > 0 && cpu.X86.HasAVX2 {
		n, bytes = harvestAVX(&out[0], &posted[:whole][0], &entries[:whole][0], whole, want.tail(), want.tailMask(), want.longest)
		if n == len(out) {
			return n, bytes
		}
		want.slot += uint32(n)
	}
	more, moreBytes := harvestGo(out[n:], posted[n:], entries[n:], want)
	return n + more, bytes + moreBytes
}

func harvestMinis(out, posted []mbuf.Buf, minis []prm.MiniCQE, title *prm.CQE, longest uint32) (n, bytes int) {
	if whole := len(out) &^ (group - 1); whole > 0 && cpu.X86.HasAVX2 {
		flags := uint32(checksumState(title.Checks, title.HeaderTypes))
		if title.RSSHashType != 0 {
			flags |= bufHashed
		}
		if n, bytes = harvestMinisAVX(&out[0], &posted[:whole][0], &minis[:whole][0], whole, flags, longest); n == len(out) {
			return n, bytes
		}
	}
	more, moreBytes := harvestMinisGo(out[n:], posted[n:], minis[n:], title, longest)
	return n + more, bytes + moreBytes
}

func offer(scatter []prm.DataSeg, bufs []mbuf.Buf) {
	n := 0
	if len(bufs) >= group && cpu.X86.HasAVX2 {
		n = len(bufs) &^ (group - 1)
		if offerFours(&scatter[:n][0], &bufs[0], n); n == len(bufs) {
			return
		}
	}
	offerGo(scatter[n:], bufs[n:])
}

func gather(segments []prm.DataSeg, held, bufs []mbuf.Buf, pool *mbuf.Pool, key, longest uint32) (n, bytes int) {
	if whole := len(bufs) &^ (group - 1); whole > 0 && cpu.X86.HasAVX2 {
		if n, bytes = gatherAVX(&segments[:whole][0], &held[:whole][0], &bufs[0], whole, pool, key, longest); n == len(bufs) {
			return n, bytes
		}
	}
	more, moreBytes := gatherGo(segments[n:], held[n:], bufs[n:], pool, key, longest)
	return n + more, bytes + moreBytes
}

// harvestAVX also stops at a stripped tag. The buffers must be new, and allocated alike.
//
//go:noescape
func harvestAVX(out, posted *mbuf.Buf, entries *prm.CQE, n int, tail, tailMask, longest uint32) (done, bytes int)

// harvestMinisAVX needs such buffers too, and gives them all the same flags.
//
//go:noescape
func harvestMinisAVX(out, posted *mbuf.Buf, minis *prm.MiniCQE, n int, flags, longest uint32) (done, bytes int)

// offerFours needs buffers with equal headroom.
//
//go:noescape
func offerFours(scatter *prm.DataSeg, bufs *mbuf.Buf, n int)

// gatherAVX also stops at a buffer that a clone may share. After a wrong length it
// claims to have done nothing.
//
//go:noescape
func gatherAVX(segments *prm.DataSeg, held, bufs *mbuf.Buf, n int, pool *mbuf.Pool, key, longest uint32) (done, bytes int)
