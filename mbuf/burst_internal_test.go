package mbuf

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/hugepage"
)

func TestBurstLoopsMatchTheirTwins(t *testing.T) {
	if debugging {
		t.Skip("a debug build has only the Go loops")
	}
	mem, err := hugepage.New(hugepage.Config{Policy: hugepage.Never})
	if err != nil {
		t.Fatal(err)
	}
	defer mem.Close()
	pool, err := NewPool(mem, PoolConfig{Size: 128})
	if err != nil {
		t.Fatal(err)
	}
	all, random := slices.Clone(pool.free), rand.New(rand.NewPCG(1, 2))
	for round := range 2000 {
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		n := 1 + round%70
		bufs, got := slices.Clone(all[:n]), make([]Buf, n+1)

		length, port := random.IntN(2049), uint16(random.Uint32())
		headerAt(all[n].addr).fresh = fresh{}
		initialise(got, bufs, pool.template.words().with(port, length))
		want := pool.template
		want.port, want.segmentLen, want.packetLen = port, uint16(length), uint32(length)
		if !slices.Equal(got, append(slices.Clone(bufs), Buf{})) || all[n].header().fresh != (fresh{}) ||
			slices.ContainsFunc(bufs, func(b Buf) bool { return b.header().fresh != want }) {
			t.Fatalf("initialise of %d buffers is wrong", n)
		}

		for _, b := range bufs {
			h := b.header()
			h.packetLen, h.flags = random.Uint32N(1<<(8+round%23)), 1<<random.IntN(200)
		}
		if got, want := summarize(bufs), summarizeGo(bufs); got != want {
			t.Fatalf("summary of %d buffers is %+v, want %+v", n, got, want)
		}

		for _, b := range bufs {
			b.header().flags &^= flagFreed
		}
		odd := random.IntN(2 * n)
		if odd < n && round%3 == 0 {
			bufs[odd] = Buf{}
		} else if odd < n && odd > 0 && round%3 == 1 {
			bufs[odd] = bufs[random.IntN(odd)]
		} else if odd < n {
			bufs[odd].header().owner |= stateShared
		}
		clear(got)
		if k := stackPlain(got, bufs, pool.address()); k != min(odd, n) || !slices.Equal(got[:k], bufs[:k]) || !got[n].IsZero() {
			t.Fatalf("stacked %d of %d buffers; the first odd one is %d", k, n, odd)
		}
		for i, b := range all[:n] {
			if freed := b.header().flags&flagFreed != 0; freed != (i < odd) {
				t.Fatalf("buffer %d of %d is marked as freed: %t; the first odd one is %d", i, n, freed, odd)
			}
		}
		all[min(odd, n)].header().owner = pool.address()
	}
}
