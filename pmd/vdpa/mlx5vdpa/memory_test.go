package mlx5vdpa

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
)

func TestEntriesCoverAnyLayout(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		unit := uint64(1) << rapid.IntRange(0, 31).Draw(t, "unit")
		var spans []span
		var end uint64
		for i := range rapid.IntRange(1, 8).Draw(t, "regions") {
			addr, length := end+unit*rapid.Uint64Range(0, 99).Draw(t, "gap"), unit*rapid.Uint64Range(1, 99).Draw(t, "length")
			spans, end = appendRegion(spans, addr, length), addr+length
			spans[len(spans)-1].key = uint32(i + 1)
		}
		size, err := chooseEntrySize(spans, true, mlx5.MaxEntries)
		entries, at := cut(spans, size), spans[0].addr
		if err != nil || len(entries) > mlx5.MaxEntries {
			t.Fatal(len(entries), err)
		}
		for _, e := range entries {
			if at == spans[0].addr+spans[0].length {
				spans = spans[1:]
			}
			if e.Key != spans[0].key || e.Key != 0 && e.Addr != at || e.Len > mlx5.MaxEntryLen || size != 0 && e.Len != size {
				t.Fatalf("at %#x in %+v is %+v", at, spans[0], e)
			}
			at += e.Len
		}
		if at != end {
			t.Fatalf("the entries end at %#x, not %#x", at, end)
		}
	})
}
