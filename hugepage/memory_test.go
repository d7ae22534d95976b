package hugepage

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestFreeListMatchesBitmap(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		const units = 128
		list, used := freeList{{0, units}}, make([]bool, units)
		var taken []span
		mark := func(s span, to bool) { copy(used[s.start:s.end], slices.Repeat([]bool{to}, units)) }
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				size := rapid.Uint64Range(1, 16).Draw(t, "size")
				align := uint64(1) << rapid.IntRange(0, 5).Draw(t, "shift")
				boundary := rapid.SampledFrom([]uint64{0, 16}).Draw(t, "boundary")
				var want uint64
				for want+size <= units && (slices.Contains(used[want:want+size], true) || (boundary != 0 && want%boundary+size > boundary)) {
					want += align
				}
				got, ok := list.take(size, align, boundary)
				if ok != (want+size <= units) || (ok && got != want) {
					t.Fatalf("take = %d, %v; the lowest fit is at %d", got, ok, want)
				}
				if ok {
					taken = append(taken, span{got, got + size})
					mark(span{got, got + size}, true)
				}
			},
			"give": func(t *rapid.T) {
				if len(taken) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(taken)-1).Draw(t, "which")
				list.give(taken[i].start, taken[i].end-taken[i].start)
				mark(taken[i], false)
				taken = slices.Delete(taken, i, i+1)
			},
		})
	})
}

// reference knows only the live blocks and what was written to each.
type reference struct {
	memory *Memory
	iommu  *fakeIOMMU
	live   []liveBlock
	serial int
}

type liveBlock struct {
	*Block
	fill      byte
	exclusive bool
}

func filledWith(memory []byte, b byte) bool { return bytes.Count(memory, []byte{b}) == len(memory) }

func (r *reference) alloc(t *rapid.T) {
	if len(r.live) == 8 {
		t.Skip()
	}
	size := rapid.OneOf(rapid.IntRange(1, 300), rapid.IntRange(1, 100_000), rapid.IntRange(1, 3*mib)).Draw(t, "size")
	o := Options{
		Align:     rapid.SampledFrom([]int{0, 1, 256, 4096, 1 << 16, 2 * mib, 8 * mib}).Draw(t, "align"),
		Exclusive: rapid.IntRange(0, 5).Draw(t, "exclusive") == 5,
	}
	b, err := r.memory.Alloc(size, o)
	if err != nil {
		t.Fatal(err)
	}
	others := r.live
	r.serial++
	fill := byte(r.serial%255 + 1)
	r.live = append(r.live, liveBlock{b, fill, o.Exclusive})

	fd, offset := b.File()
	if align := uint64(max(o.Align, 128)); uint64(b.Addr())%align != 0 || b.IOVA(0)%align != 0 {
		t.Fatalf("address %#x or IOVA %#x is misaligned", b.Addr(), b.IOVA(0))
	}
	if b.Size() != size || cap(b.Bytes()) != size || !filledWith(b.Bytes(), 0) || (o.Exclusive && offset != 0) {
		t.Fatalf("size %d, capacity %d, offset %d, or not zeroed", b.Size(), cap(b.Bytes()), offset)
	}
	for _, other := range others {
		if otherFD, _ := other.File(); otherFD == fd && (o.Exclusive || other.exclusive) {
			t.Fatal("an exclusive block shares its descriptor")
		}
	}
	copy(b.Bytes(), bytes.Repeat([]byte{fill}, size))
}

func (r *reference) free(t *rapid.T) {
	if len(r.live) == 0 {
		t.Skip()
	}
	i := rapid.IntRange(0, len(r.live)-1).Draw(t, "which")
	b := r.live[i]
	if !filledWith(b.Bytes(), b.fill) {
		t.Fatal("the block was overwritten")
	}
	r.live = slices.Delete(r.live, i, i+1)
	if err := b.Free(); err != nil {
		t.Fatal(err)
	}
}

func (r *reference) check(t *rapid.T) {
	files := map[int]bool{}
	for _, b := range r.live {
		fd, _ := b.File()
		files[fd] = true
		for _, at := range []int{0, b.Size() - 1} {
			if r.iommu.translate(b.IOVA(at)) != &b.Bytes()[at] || b.Bytes()[at] != b.fill {
				t.Fatalf("IOVA %#x does not lead to byte %d of its block", b.IOVA(at), at)
			}
		}
	}
	if len(r.iommu.regions) != len(files) {
		t.Fatalf("%d regions are mapped for %d files in use", len(r.iommu.regions), len(files))
	}
}

func TestAllocatorMatchesReference(t *testing.T) {
	testenv.Seeded(t)
	eachBacking(t, func(t *testing.T, cfg Config) {
		m := open(t, cfg)
		iommu := attach(t, m)
		rapid.Check(t, func(t *rapid.T) {
			r := &reference{memory: m, iommu: iommu}
			defer func() {
				for _, b := range r.live {
					_ = b.Free()
				}
			}()
			t.Repeat(map[string]func(*rapid.T){"alloc": r.alloc, "free": r.free, "": r.check})
		})
		if want := (freeList{{firstIOVA, endIOVA}}); !slices.Equal(m.iovas, want) {
			t.Errorf("free IOVAs are %x, want %x", m.iovas, want)
		}
	})
}

func TestConcurrentUse(t *testing.T) {
	m := open(t, Config{})
	var workers sync.WaitGroup
	for worker := range 4 {
		workers.Go(func() {
			for i := range 50 {
				detach, attachErr := m.Attach(new(fakeIOMMU))
				b, err := m.Alloc(1+i*997, Options{Exclusive: i%5 == 0})
				if attachErr != nil || err != nil {
					t.Error(attachErr, err)
					return
				}
				zeroed := filledWith(b.Bytes(), 0)
				copy(b.Bytes(), bytes.Repeat([]byte{byte(worker + 1)}, b.Size()))
				detachErr := detach()
				intact := filledWith(b.Bytes(), byte(worker+1))
				if err := errors.Join(detachErr, b.Free()); err != nil || !zeroed || !intact {
					t.Errorf("zeroed %v, intact %v, error %v", zeroed, intact, err)
				}
			}
		})
	}
	workers.Wait()
}

func TestCloseWaitsForBlocks(t *testing.T) {
	m := open(t, Config{})
	b := alloc(t, m, 100, Options{})
	wantError(t, m.Close(), ErrInUse)
	b.Bytes()[99] = 1
	wantError(t, allocError(m, 1, Options{}), ErrClosed)
	_, err := m.Attach(new(fakeIOMMU))
	wantError(t, err, ErrClosed)
	testenv.Must(t, b.Free())
	if got := footprint(t); got != (usage{}) {
		t.Errorf("the last Free left %+v", got)
	}
}

func TestDoubleFreeSparesTheNextOwner(t *testing.T) {
	m := open(t, Config{})
	alloc(t, m, 1, Options{})
	stale := alloc(t, m, 100, Options{})
	testenv.Must(t, stale.Free())
	next := alloc(t, m, 100, Options{})
	wantError(t, stale.Free(), nil, "already free")
	if fd, _ := stale.File(); fd != -1 || stale.Bytes() != nil {
		t.Error("a freed block still gives out its memory")
	}
	if next.Addr() != stale.Addr() || alloc(t, m, 100, Options{}).Addr() == next.Addr() {
		t.Error("freed space must be handed out exactly once")
	}
}

func TestSmallBlocksStaySmall(t *testing.T) {
	for _, policy := range []Policy{Prefer, Never} {
		t.Run(fmt.Sprint(policy), func(t *testing.T) {
			m := open(t, Config{Policy: policy})
			if got := footprint(t); got != (usage{}) {
				t.Fatalf("New took %+v", got)
			}
			if got := resident(t, alloc(t, m, 100, Options{Exclusive: true})); got != int64(os.Getpagesize()) {
				t.Errorf("a small exclusive block holds %d bytes", got)
			}
			for range 100 {
				alloc(t, m, 1000, Options{})
			}
			if got, want := footprint(t), (usage{2*mib + os.Getpagesize(), 2}); got != want {
				t.Errorf("holding %+v, want %+v", got, want)
			}
		})
	}
}

func TestLimits(t *testing.T) {
	eachBacking(t, func(t *testing.T, cfg Config) {
		for option, limits := range map[string]Config{"(-m)": {Limit: 6 * mib}, "(--socket-mem)": {Limit: 8 * mib, NodeLimits: []int64{6 * mib}}} {
			t.Run(option[1:len(option)-1], func(t *testing.T) {
				limits.Policy = cfg.Policy
				m := open(t, limits)
				first := alloc(t, m, 4*mib, Options{})
				wantError(t, allocError(m, 4*mib, Options{}), ErrNoMemory, "4 MiB needed, 2 MiB free", option, "at least 8 MiB")
				testenv.Must(t, first.Free())
				alloc(t, m, 6*mib, Options{})
			})
		}
	})
	t.Run("below a hugepage", func(t *testing.T) {
		alloc(t, open(t, Config{Limit: mib + 1}), 100, Options{})
		if got := footprint(t).mappedBytes; got != mib {
			t.Errorf("mapped %d bytes", got)
		}
	})
}

func TestBadConfig(t *testing.T) {
	for want, cfg := range map[string]Config{
		"unknown policy":        {Policy: 3},
		"unknown IOVA mode":     {IOVA: 2},
		"not a hugepage size":   {PageSize: 2048},
		"3145728 bytes is not":  {PageSize: 3 * mib},
		"contradicts":           {Policy: Never, Dir: "/dev/hugepages"},
		"need hugepages":        {Policy: Never, IOVA: IOVAPhysical},
		"(-m) is negative":      {Limit: -1},
		"mem) is negative":      {NodeLimits: []int64{1, -1}},
		"all zero":              {NodeLimits: []int64{0}},
		"NUMA node 5000":        {NodeLimits: append(make([]int64, 5000), mib)},
		"not on a hugetlbfs":    {Dir: t.TempDir()},
		"none '/no/such place'": {Dir: "/no/such place"},
	} {
		_, err := New(cfg)
		wantError(t, err, nil, "hugepage: ", want)
	}
}

func TestBadRequest(t *testing.T) {
	m := open(t, Config{})
	for _, size := range []int{0, -1, math.MaxInt} {
		wantError(t, allocError(m, size, Options{}), nil, "the size must be")
	}
	for _, align := range []int{-8, 96, math.MinInt} {
		wantError(t, allocError(m, 1, Options{Align: align}), nil, "not a power of two")
	}
	for _, node := range []int{-1, 5000} {
		wantError(t, allocError(m, 1, Options{Nodes: []int{node}}), nil, "there is no NUMA node")
	}
	b := alloc(t, m, 10, Options{})
	defer func() { testenv.WantText(t, fmt.Sprint(recover()), "offset 10 is outside") }()
	b.IOVA(10)
}

func BenchmarkAlloc20MiB(b *testing.B) {
	for name, policy := range map[string]Policy{"prefer": Prefer, "never": Never} {
		b.Run(name, func(b *testing.B) {
			cfg, _ := logTo(Config{Policy: policy})
			m := open(b, cfg)
			for b.Loop() {
				testenv.Must(b, allocError(m, 20*mib, Options{}))
			}
		})
	}
}
