package intel

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

type received struct {
	length, segment, headroom int
	sum                       mbuf.Checksum
	hash                      uint32
	hashed                    bool
	port                      uint16
}

func describeAll(bufs []mbuf.Buf) (all []received) {
	for _, b := range bufs {
		r := received{length: b.Len(), segment: len(b.Bytes()), headroom: b.Headroom(), sum: b.Checksum(), port: b.Port()}
		if hash, ok := b.RSSHash(); ok {
			r.hash, r.hashed = hash, true
		}
		all = append(all, r)
	}
	return all
}

func TestAssemblyAgreesWithGo(t *testing.T) {
	const longest, mask = 1522, 0xfb<<24 | RxDone | RxEnd
	rt, random := porttest.Runtime(t), rand.New(rand.NewPCG(1, 2))
	var caches [2]*mbuf.Cache
	for i := range caches {
		pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256})
		testenv.Must(t, err)
		caches[i] = pool.NewCache()
		defer caches[i].Close()
	}
	cache := caches[0]
	length := func() int {
		if random.IntN(40) == 0 {
			return []int{0, 13, 14, 16, 17, longest, longest + 1}[random.IntN(7)]
		}
		return 60 + random.IntN(1000)
	}
	formats := []TxFormat{AdvancedTx(true), {Data: 0x40, End: 0x10, LengthShift: 34, TotalShift: 34}}
	var gathered, harvested int
	for round := range 5000 {
		n, width := 1+random.IntN(24), 1+round%2
		bufs, twins, out := make([]mbuf.Buf, n), make([]mbuf.Buf, n), make([]mbuf.Buf, n)
		cache.AllocPackets(bufs, 7, 0)
		cache.AllocPackets(twins, 7, 0)
		ring := slices.Repeat([]Descriptor{{1, 1}}, 2*n)
		want := slices.Clone(ring)
		offer(ring, bufs, width)
		if offerGo(want, bufs, width); !slices.Equal(ring, want) {
			t.Fatalf("offered %x, want %x", ring, want)
		}

		for i := range n {
			status := uint64(random.Uint32())&^mask | RxDone | RxEnd | uint64(length())<<32 | random.Uint64()<<48
			if random.IntN(40) == 0 {
				status ^= 1 << random.IntN(64)
			}
			ring[i].set(random.Uint64()&^uint64(random.IntN(2)*rxHashType), status)
		}
		wantN, wantBytes := harvestGo(out, twins, ring, mask, longest)
		gotN, gotBytes := harvest(out, bufs, ring, mask, longest)
		if gotN != wantN || gotBytes != wantBytes || !slices.Equal(out[:gotN], bufs[:gotN]) || !slices.Equal(describeAll(bufs), describeAll(twins)) {
			t.Fatalf("from %x, harvested %d: %v\nwant %d: %v", ring[:n], gotN, describeAll(bufs), wantN, describeAll(twins))
		}

		for i, b := range bufs {
			b.SetSpan(random.IntN(128), length())
			switch random.IntN(120) {
			case 0:
				b.SetVLAN(mbuf.VLAN{TPID: customerTPID})
			case 1:
				b.Chain(twins[i])
				twins[i] = mbuf.Buf{}
			case 2:
				cache.Free(b)
				caches[1].AllocPackets(bufs[i:i+1], 0, 60)
			}
		}
		f := &formats[round%2]
		wantBytes = gatherGo(want, out, bufs, cache.Pool(), f, longest)
		clear(out)
		if gotBytes = gather(ring, out, bufs, cache.Pool(), f, longest); gotBytes != wantBytes || gotBytes != 0 && (!slices.Equal(ring[:n], want[:n]) || !slices.Equal(out, bufs)) {
			t.Fatalf("gathered %d bytes in %x\nwant %d in %x", gotBytes, ring[:n], wantBytes, want[:n])
		}
		gathered, harvested = gathered+min(gotBytes, 1), harvested+gotN/n
		cache.Free(slices.Concat(bufs, twins)...)
	}
	if min(gathered, harvested) < 1000 || max(gathered, harvested) > 4500 {
		t.Errorf("%d bursts were gathered and %d harvested whole, so one outcome is hardly tested", gathered, harvested)
	}
}

func TestSwappedTagIsPutRight(t *testing.T) {
	const swapped = 1 << 18
	pool, err := mbuf.NewPool(porttest.Runtime(t).Memory(), mbuf.PoolConfig{Size: 64})
	testenv.Must(t, err)
	cache := pool.NewCache()
	defer cache.Close()
	var bufs [1]mbuf.Buf
	for _, status := range []uint64{0x2007 << rxTagShift, 0x0720<<rxTagShift | swapped} {
		cache.AllocPackets(bufs[:], 0, 60)
		AdvancedRx{Stripped: true, Swapped: swapped}.annotate(bufs[0], 0, status|rxTagged)
		if tag, _ := bufs[0].VLAN(); tag.TCI != 0x2007 {
			t.Errorf("status %#x gave the tag %#x", status, tag.TCI)
		}
		cache.Free(bufs[0])
	}
}
