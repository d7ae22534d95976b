package iavf

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/intel"
)

type harvester func(out, posted []mbuf.Buf, ring []intel.Descriptor, longest int) (n, bytes int)

// randomRing has ordinary descriptors, and now and then one with a bit changed or an odd length.
func randomRing(random *rand.Rand, n, oddOneIn int) (ring []intel.Descriptor) {
	for range n {
		length, kind := uint64(14+random.IntN(1500)), []uint64{24, 26, 90, 92, random.Uint64N(256)}[random.IntN(5)]
		if random.IntN(oddOneIn) == 0 {
			length = []uint64{0, 13, 14, 1522, 1523, rxLengthMask}[random.IntN(6)]
		}
		status := random.Uint64()&^(rxTested|0xff<<rxTypeShift|rxLengthMask<<rxLengthShift) | rxPlain | kind<<rxTypeShift | length<<rxLengthShift
		if random.IntN(oddOneIn) == 0 {
			status ^= 1 << random.IntN(32)
		}
		ring = append(ring, intel.Descriptor{random.Uint64(), intel.LittleEndian(status)}, intel.Descriptor{})
	}
	return ring
}

func TestHarvestMatchesItsTwin(t *testing.T) {
	cache, random := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{})), rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		ring := randomRing(random, random.IntN(40), 30)
		describe := func(f harvester) (lines []string) {
			out, posted := make([]mbuf.Buf, len(ring)/2), make([]mbuf.Buf, len(ring)/2)
			defer cache.Free(posted[:cache.AllocPackets(posted, 7, 0)]...)
			n, bytes := f(out, posted, ring, 1522)
			for _, b := range posted {
				hash, hashed := b.RSSHash()
				lines = append(lines, fmt.Sprint(b.Len(), len(b.Bytes()), b.Headroom(), b.Tailroom(), b.Port(), b.Offloads(), b.Checksum(), hashed, map[bool]uint32{true: hash}[hashed]))
			}
			return append(lines, fmt.Sprint(n, bytes, slices.Equal(out[:n], posted[:n])))
		}
		if got, want := describe(harvest), describe(harvestGo); !slices.Equal(got, want) {
			t.Fatalf("%x\n got %q\nwant %q", ring, got, want)
		}
	}
}

func BenchmarkHarvest(b *testing.B) {
	for name, f := range map[string]harvester{"best": harvest, "go": harvestGo} {
		b.Run(name, func(b *testing.B) {
			cache, ring := pooltest.Cache(b, pooltest.New(b, mbuf.PoolConfig{})), randomRing(rand.New(rand.NewPCG(1, 2)), 32, 1<<30)
			out, posted := make([]mbuf.Buf, 32), make([]mbuf.Buf, 32)
			for b.Loop() {
				cache.AllocPackets(posted, 0, 0)
				f(out, posted, ring, 1522)
				cache.Free(posted...)
			}
		})
	}
}
