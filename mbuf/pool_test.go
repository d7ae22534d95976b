package mbuf_test

import (
	"bytes"
	"errors"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

func newMemory(t *testing.T, config hugepage.Config) *hugepage.Memory {
	mem, err := hugepage.New(config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, mem.Close()) })
	return mem
}

// panicOf returns the text with which f panics.
func panicOf(f func()) (text string) {
	defer func() { text, _ = recover().(string) }()
	f()
	return ""
}

func TestBadPoolConfig(t *testing.T) {
	mem := newMemory(t, hugepage.Config{Policy: hugepage.Never, Limit: 8 << 20})
	for _, c := range []struct {
		config mbuf.PoolConfig
		want   string
	}{
		{mbuf.PoolConfig{Size: -1}, "choose 1 to"},
		{mbuf.PoolConfig{Size: 1<<26 + 1}, "choose 1 to"},
		{mbuf.PoolConfig{DataRoom: -1}, "data room -1"},
		{mbuf.PoolConfig{DataRoom: 65535}, "keep their sum"},
		{mbuf.PoolConfig{Headroom: math.MaxInt}, "keep their sum"},
		{mbuf.PoolConfig{PrivateSize: 4097}, "private size"},
		{mbuf.PoolConfig{Size: 10, CacheSize: 6}, "at most 5"},
		{mbuf.PoolConfig{Size: 8192}, "pool of 8192 buffers"}, // over the memory's limit
	} {
		if _, err := mbuf.NewPool(mem, c.config); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, want %q", c.config, err, c.want)
		}
	}
}

func TestEveryBufferCanBeHadOnce(t *testing.T) {
	for _, config := range []mbuf.PoolConfig{{Size: 1}, {Size: 15}, {Size: 2000, DataRoom: 64}, {Size: 2000, DataRoom: 64, CacheSize: 1000}} {
		for _, burst := range []int{1, 33, 512, 513, 3000} {
			pool := pooltest.New(t, config)
			c := pooltest.Cache(t, pool)
			for range 2 {
				var all []mbuf.Buf
				seen, bufs := map[uintptr]bool{}, make([]mbuf.Buf, burst)
				for n := c.AllocBurst(bufs); n > 0; n = c.AllocBurst(bufs) {
					for _, b := range bufs[:n] {
						all, seen[b.Addr()] = append(all, b), true
					}
				}
				if len(all) != pool.Size() || len(seen) != pool.Size() || pool.Available() != 0 {
					t.Fatalf("%+v in bursts of %d: %d buffers, %d distinct, %d left", config, burst, len(all), len(seen), pool.Available())
				}
				for ; len(all) > 0; all = all[min(burst, len(all)):] {
					c.Free(all[:min(burst, len(all))]...)
				}
				if c.AllocBulk(make([]mbuf.Buf, pool.Size()+1)) || pool.Available() != pool.Size() {
					t.Fatalf("%+v: a bulk larger than the pool left %d free", config, pool.Available())
				}
			}
		}
	}
}

func TestCacheKeepsAtMostTwiceItsSize(t *testing.T) {
	pool := pooltest.New(t, mbuf.PoolConfig{Size: 1000, CacheSize: 10})
	a, b, bufs := pooltest.Cache(t, pool), pooltest.Cache(t, pool), make([]mbuf.Buf, 1000)
	for _, one := range bufs[:a.AllocBurst(bufs)] {
		a.Free(one)
	}
	n := b.AllocBurst(bufs)
	if b.Free(bufs[:n]...); n < 980 {
		t.Errorf("another cache could have only %d buffers", n)
	}
}

func TestCloseWaitsForCachesAndBuffers(t *testing.T) {
	mem := newMemory(t, hugepage.Config{Policy: hugepage.Never})
	pool, err := mbuf.NewPool(mem, mbuf.PoolConfig{Size: 64})
	testenv.Must(t, err)
	refused := func(want string) {
		t.Helper()
		for _, err := range []error{pool.Close(), mem.Close()} {
			if !errors.Is(err, hugepage.ErrInUse) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
	c := pool.NewCache()
	b := pooltest.Packet(t, c, []byte("kept"))
	refused("1 open caches")
	c.Close()
	c.Close()
	if _, ok := c.Alloc(); ok {
		t.Error("a closed cache allocates")
	}
	refused("1 of 64 buffers")
	if string(b.Bytes()) != "kept" {
		t.Errorf("the buffer holds %q", b.Bytes())
	}
	c.Free(b)
	testenv.Must(t, errors.Join(pool.Close(), pool.Close()))
	late := pool.NewCache()
	if _, ok := late.Alloc(); ok {
		t.Error("a closed pool allocates")
	}
	late.Close()
}

func TestPrivateBytesAreEachBuffersOwn(t *testing.T) {
	c, bufs := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 50, PrivateSize: 65})), make([]mbuf.Buf, 50)
	c.AllocBulk(bufs)
	for i, b := range bufs {
		if !bytes.Equal(b.Private(), make([]byte, 65)) {
			t.Fatalf("a new buffer's private bytes are %x", b.Private())
		}
		copy(b.Private(), bytes.Repeat([]byte{byte(i + 1)}, 65))
	}
	for i, b := range bufs {
		if b.Len() != 0 || bytes.Count(b.Private(), []byte{byte(i + 1)}) != 65 {
			t.Errorf("buffer %d has length %d and private bytes %x", i, b.Len(), b.Private())
		}
	}
	c.Free(bufs...)
}

func TestDriverLengthsStayInTheRoom(t *testing.T) {
	c := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 4, DataRoom: 100, Headroom: 20}))
	b := pooltest.Packet(t, c, nil)
	defer c.Free(b)
	for _, n := range []int{-1, 101} {
		if panicOf(func() { b.SetLen(n) }) == "" || panicOf(func() { c.AllocPackets(make([]mbuf.Buf, 1), 0, n) }) == "" {
			t.Errorf("a length of %d is accepted", n)
		}
	}
	if len(b.SetLen(100)) != 100 || b.SetSpan(21, 100) || b.SetSpan(121, 0) || b.SetSpan(-1, 1) || b.SetSpan(1, -1) || b.Len() != 100 {
		t.Error("a span outside the room is accepted")
	}
	if !b.SetSpan(5, 115) || b.Headroom() != 5 || b.Len() != 115 || b.Tailroom() != 0 {
		t.Error("a span that ends with the room is refused")
	}
}

func TestClonesFreedConcurrently(t *testing.T) {
	const readers, rounds = 4, 2000
	pool := pooltest.New(t, mbuf.PoolConfig{Size: 512, DataRoom: 64, CacheSize: 2})
	var queues [readers]chan mbuf.Buf
	var wg sync.WaitGroup
	for i := range queues {
		queues[i] = make(chan mbuf.Buf, 4)
		wg.Go(func() {
			c, round := pool.NewCache(), 0
			defer c.Close()
			for b := range queues[i] {
				if i%2 == 0 {
					b, _ = c.MakeWritable(b)
				}
				if got := pooltest.Bytes(b); bytes.Count(got, []byte{byte(round)}) != 100 {
					t.Errorf("round %d reads %x", round, got)
				}
				if b.Writable() {
					clear(b.Bytes())
				}
				c.Free(b)
				round++
			}
		})
	}
	c := pooltest.Cache(t, pool)
	for round := range rounds {
		b := pooltest.Packet(t, c, bytes.Repeat([]byte{byte(round)}, 100))
		for _, queue := range queues {
			clone, ok := c.Clone(b)
			if !ok {
				t.Fatal("the pool ran out")
			}
			queue <- clone
		}
		c.Free(b)
	}
	for _, queue := range queues {
		close(queue)
	}
	wg.Wait()
}

// TestBufferKeepsItsPoolAlive drops every Go reference to a pool but the memory's.
func TestBufferKeepsItsPoolAlive(t *testing.T) {
	pool, err := mbuf.NewPool(newMemory(t, hugepage.Config{Policy: hugepage.Never}), mbuf.PoolConfig{Size: 4, PrivateSize: 8})
	testenv.Must(t, err)
	c := pool.NewCache()
	b := pooltest.Packet(t, c, nil)
	c.Close()
	runtime.GC()
	if len(b.Private()) != 8 {
		t.Error("the buffer has lost its pool")
	}
	mbuf.Free(b)
}

func TestNoAllocation(t *testing.T) {
	c := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 2048, DataRoom: 128}))
	other := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 64}))
	bufs, data := make([]mbuf.Buf, 700), make([]byte, 300)
	if n := testing.AllocsPerRun(10, func() {
		c.Free(bufs[:c.AllocBurst(bufs)]...)
		b, _ := c.Alloc()
		c.Write(b, data)
		clone, _ := other.Clone(b)
		clone, _ = c.MakeWritable(clone)
		for segment := range clone.Segments() {
			clear(segment)
		}
		c.Truncate(b, 1)
		other.Free(b)
		mbuf.Free(clone)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkAllocAndFreeBurst(b *testing.B) {
	c, bufs := pooltest.Cache(b, pooltest.New(b, mbuf.PoolConfig{})), make([]mbuf.Buf, 32)
	for b.Loop() {
		c.Free(bufs[:c.AllocBurst(bufs)]...)
	}
}
