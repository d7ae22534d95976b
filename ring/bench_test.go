package ring

import (
	"runtime"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/barrier"
)

const benchSize, benchBulk = 4096, 32

func benchModes(b *testing.B, run func(*testing.B, *Ring[uint64])) {
	for _, name := range []string{"SPSC", "MPMC"} {
		cfg := modes[name]
		cfg.Size = benchSize
		b.Run(name, func(b *testing.B) { run(b, newAt[uint64](cfg, 0)) })
	}
}

func BenchmarkOne(b *testing.B) {
	benchModes(b, func(b *testing.B, r *Ring[uint64]) {
		for range b.N {
			r.Enqueue(1)
			r.Dequeue()
		}
	})
}

func BenchmarkBulk(b *testing.B) {
	benchModes(b, func(b *testing.B, r *Ring[uint64]) {
		buf := make([]uint64, benchBulk)
		for range b.N {
			r.EnqueueBulk(buf)
			r.DequeueBulk(buf)
		}
	})
}

func BenchmarkReserve(b *testing.B) {
	benchModes(b, func(b *testing.B, r *Ring[uint64]) {
		for range b.N {
			free := r.ReserveEnqueue(benchBulk)
			free.Commit(free.Len())
			used := r.ReserveDequeue(benchBulk)
			used.Commit(used.Len())
		}
	})
}

func BenchmarkBulkTwoCores(b *testing.B) {
	if runtime.GOMAXPROCS(0) < 2 {
		b.Skip("needs two CPUs")
	}
	benchModes(b, func(b *testing.B, r *Ring[uint64]) {
		var wg sync.WaitGroup
		for _, call := range []func([]uint64) bool{r.EnqueueBulk, r.DequeueBulk} {
			wg.Go(func() {
				buf := make([]uint64, benchBulk)
				for range b.N {
					for !call(buf) {
						barrier.Pause()
					}
				}
			})
		}
		wg.Wait()
	})
}

// BenchmarkCrowded has sixteen goroutines for each processor, so that calls are
// often preempted.
func BenchmarkCrowded(b *testing.B) {
	r := newAt[uint64](Config{Size: benchSize}, 0)
	b.SetParallelism(16)
	b.RunParallel(func(pb *testing.PB) {
		buf := make([]uint64, benchBulk)
		for pb.Next() {
			r.EnqueueBulk(buf)
			r.DequeueBulk(buf)
		}
	})
}
