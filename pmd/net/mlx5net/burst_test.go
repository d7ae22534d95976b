package mlx5net

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// These tests compare each loop with its twin in Go.

const rounds, longestBurst = 2000, 41

func newCache(t *testing.T) *mbuf.Cache {
	t.Helper()
	return pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 256}))
}

// state is all that receiving may set in a buffer.
type state struct {
	length, segment, headroom, tailroom int
	port                                uint16
	checksum                            mbuf.Checksum
	hash                                uint32
	tag                                 mbuf.VLAN
	hashed, tagged                      bool
}

func stateOf(b mbuf.Buf) state {
	s := state{length: b.Len(), segment: len(b.Bytes()), headroom: b.Headroom(), tailroom: b.Tailroom(), port: b.Port(), checksum: b.Checksum()}
	s.hash, s.hashed = b.RSSHash()
	s.tag, s.tagged = b.VLAN()
	return s
}

// completions returns n good ones of random content, of which one may then be spoilt.
func completions(r *rand.Rand, n int, want expectation) (entries []prm.CQE, good int) {
	raw := make([]byte, n*prm.CQESize)
	for i := range raw {
		raw[i] = byte(r.Uint32())
	}
	entries = prm.Array[prm.CQE](raw)
	for i := range entries {
		c := &entries[i]
		c.OpOwn = c.OpOwn&ignoredOpOwn | receivedOpOwn | uint8(want.owner)
		c.WQECounter.Set(c.WQECounter.Get()&^uint16(want.mask) | uint16(want.slot+uint32(i)))
		c.ByteCount.Set([]uint32{1, want.longest, 1 + r.Uint32N(want.longest)}[r.IntN(3)])
		c.RSSHashType *= uint8(r.IntN(2))
		if r.IntN(50) > 0 {
			c.HeaderTypes &^= prm.CQEVLANStripped
		}
	}
	good = r.IntN(n)
	switch c := &entries[good]; r.IntN(6) {
	case 0:
		c.OpOwn ^= []uint8{1, 4, 8, 0x10, 0x20, 0x40, 0x80}[r.IntN(7)]
	case 1:
		c.WQECounter.Set(c.WQECounter.Get() ^ 1<<r.IntN(9))
	case 2:
		c.ByteCount.Set([]uint32{0, want.longest + 1, 1<<16 + 64, 1 << 31, 1<<32 - 1}[r.IntN(5)])
	default:
		good = n
	}
	return entries, good
}

func TestHarvest(t *testing.T) {
	r, cache := rand.New(rand.NewPCG(1, 2)), newCache(t)
	for range rounds {
		count := 1 + r.IntN(longestBurst)
		want := expectation{owner: r.Uint32N(2), slot: r.Uint32N(512 - longestBurst), mask: 511, longest: 1522}
		entries, good := completions(r, count, want)
		var results [2]string
		for i, loop := range []func(out, posted []mbuf.Buf, entries []prm.CQE, want expectation) (int, int){harvest, harvestGo} {
			out, posted := make([]mbuf.Buf, count), make([]mbuf.Buf, count)
			cache.AllocPackets(posted, 7, 0)
			n, bytes := loop(out, posted, entries, want)
			if n != good || !slices.Equal(out[:n], posted[:n]) || bytes != mbuf.Summarize(posted).Bytes {
				t.Fatalf("loop %d took %d of %d good completions, and %d bytes", i, n, good, bytes)
			}
			for _, b := range posted {
				results[i] += fmt.Sprintln(stateOf(b))
			}
			cache.Free(posted...)
		}
		if results[0] != results[1] {
			t.Fatalf("got\n%swant\n%s", results[0], results[1])
		}
	}
}

func TestOffer(t *testing.T) {
	cache := newCache(t)
	for n := range longestBurst {
		bufs := make([]mbuf.Buf, n)
		cache.AllocBurst(bufs)
		got, want := make([]prm.DataSeg, n+1), make([]prm.DataSeg, n+1)
		offer(got, bufs)
		offerGo(want, bufs)
		if cache.Free(bufs...); !slices.Equal(got, want) {
			t.Fatalf("got %x, want %x", got, want)
		}
	}
}

func TestGather(t *testing.T) {
	r, cache, other := rand.New(rand.NewPCG(3, 4)), newCache(t), newCache(t)
	for range rounds {
		bufs := make([]mbuf.Buf, 1+r.IntN(longestBurst))
		cache.AllocPackets(bufs, 0, 2000)
		for _, b := range bufs {
			b.TrimFront([]int{0, 2000 - shortest, r.IntN(1000)}[r.IntN(3)])
			b.SetRSSHash(r.Uint32())
		}
		plain := r.IntN(len(bufs))
		switch b := &bufs[plain]; r.IntN(9) {
		case 5:
			b.SetLen(r.IntN(shortest))
		case 6:
			b.Prepend(2001 - b.Len())
		case 0:
			b.SetVLAN(mbuf.VLAN{})
		case 1:
			b.SetUnfinishedChecksum(34, 6)
		case 2:
			b.SetSegmentSize(100)
		case 3:
			b.Chain(pooltest.Packet(t, cache, []byte{1}))
		case 4:
			cache.Free(*b)
			*b = pooltest.Packet(t, other, make([]byte, 60))
		default:
			clone, _ := cache.Clone(*b)
			cache.Free(*b)
			*b, plain = clone, len(bufs)
		}
		got, want, held := make([]prm.DataSeg, len(bufs)), make([]prm.DataSeg, len(bufs)), make([]mbuf.Buf, len(bufs))
		key := r.Uint32()
		n, bytes := gather(got, held, bufs, cache.Pool(), key, 2000)
		if n != plain || !slices.Equal(held[:n], bufs[:n]) {
			t.Fatalf("took %d of %d plain packets, or lost their handles", n, plain)
		}
		if twin, twinBytes := gatherGo(want, held, bufs, cache.Pool(), key, 2000); twin != n || twinBytes != bytes || bytes != mbuf.Summarize(bufs[:n]).Bytes || !slices.Equal(got[:n], want[:n]) {
			t.Fatalf("got %x, want %x", got[:n], want[:n])
		}
		mbuf.Free(bufs...)
	}
}

func TestHarvestMinis(t *testing.T) {
	const longest = 1522
	r, cache := rand.New(rand.NewPCG(5, 6)), newCache(t)
	for range rounds {
		title := prm.CQE{Checks: uint8(r.Uint32()), HeaderTypes: uint8(r.Uint32()), RSSHashType: uint8(r.IntN(2))}
		minis := make([]prm.MiniCQE, 1+r.IntN(longestBurst))
		for i := range minis {
			minis[i].Result.Set([]uint32{0, 1<<32 - 1, r.Uint32()}[r.IntN(3)])
			minis[i].ByteCount.Set([]uint32{1, longest, 1 + r.Uint32N(longest)}[r.IntN(3)])
		}
		good := min(r.IntN(2*len(minis)), len(minis))
		if good < len(minis) {
			minis[good].ByteCount.Set([]uint32{0, longest + 1, 1<<16 + 64, 1 << 31}[r.IntN(4)])
		}
		var results [2][]state
		for i, loop := range []func(out, posted []mbuf.Buf, minis []prm.MiniCQE, title *prm.CQE, longest uint32) (int, int){harvestMinis, harvestMinisGo} {
			out, posted := make([]mbuf.Buf, len(minis)), make([]mbuf.Buf, len(minis))
			cache.AllocPackets(posted, 7, 0)
			n, bytes := loop(out, posted, minis, &title, longest)
			if n != good || !slices.Equal(out[:n], posted[:n]) || bytes != mbuf.Summarize(posted).Bytes {
				t.Fatalf("loop %d took %d of %d good minis, and %d bytes", i, n, good, bytes)
			}
			for _, b := range posted {
				results[i] = append(results[i], stateOf(b))
			}
			cache.Free(posted...)
		}
		if !slices.Equal(results[0], results[1]) {
			t.Fatalf("the loops differ:\n%v\n%v", results[0], results[1])
		}
	}
}
