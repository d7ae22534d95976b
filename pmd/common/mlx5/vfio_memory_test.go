package mlx5

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// Without an IOMMU, memory comes in scattered pages.
func TestPageListsTranslateEveryPiece(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		unit := uint64(1) << rapid.IntRange(12, 22).Draw(t, "log unit")
		skip := rapid.Uint64Range(0, unit-1).Draw(t, "skip")
		start := rapid.Uint64Range(0, 64).Draw(t, "start")*unit + skip
		var pieces []extent
		var length uint64
		for range rapid.IntRange(1, 5).Draw(t, "pieces") {
			p := extent{iova: rapid.Uint64Range(1<<20, 1<<20+8).Draw(t, "iova")*unit + skip, length: rapid.Uint64Range(1, 4).Draw(t, "units")*unit - skip}
			pieces, length, skip = append(pieces, p), length+p.length, 0
		}
		shift := largestPage(pieces, start)
		if 1<<shift < unit {
			t.Fatalf("pages of %d bytes, where %d would do", 1<<shift, unit)
		}
		list := make([]byte, 8*pagesSpanned(start, length, shift))
		listPages(list, pieces, start, shift, 0)
		addr, mask := start, uint64(1)<<shift-1
		for _, p := range pieces {
			for _, offset := range []uint64{0, p.length / 2, p.length - 1} {
				at := addr + offset
				entry := prm.Array[prm.BE64](list)[at>>shift-start>>shift].Get()
				if entry&mask != prm.MTTRead || entry&^mask+at&mask != p.iova+offset {
					t.Fatalf("%#x has entry %#x with shift %d, and should reach %#x", at, entry, shift, p.iova+offset)
				}
			}
			addr += p.length
		}
	})
}
