package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"
)

// The garbage is that of a busy control plane: a table of small records with
// pointers, which are replaced at random, a batch on every tick.
const (
	liveRecords  = 250_000
	garbageTick  = time.Millisecond
	garbageBatch = 400
)

type record struct {
	name  *[32]byte
	value []byte
}

func newRecord() *record { return &record{new([32]byte), make([]byte, 192)} }

// garbage is made during runs, and adds up how much.
type garbage struct {
	took            time.Duration
	live, allocated uint64 // bytes
	collections     uint32
}

// during makes garbage in this process while run measures.
func (g *garbage) during(run measure) measure {
	return func(l *lab) ([]float64, error) {
		table := make([]*record, liveRecords)
		for i := range table {
			table[i] = newRecord()
		}
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		began := time.Now()

		ctx, cancel := context.WithCancel(context.Background())
		var maker sync.WaitGroup
		maker.Go(func() {
			for ticks := time.Tick(garbageTick); ctx.Err() == nil; <-ticks {
				for range garbageBatch {
					table[rand.IntN(len(table))] = newRecord()
				}
			}
		})
		values, err := run(l)
		cancel()
		maker.Wait()

		runtime.ReadMemStats(&after)
		g.took, g.live = g.took+time.Since(began), before.HeapAlloc
		g.allocated += after.TotalAlloc - before.TotalAlloc
		g.collections += after.NumGC - before.NumGC
		return values, err
	}
}

func (g *garbage) String() string {
	return fmt.Sprintf("%.0f MB/s on %.0f MB live, %.1f collections a second",
		float64(g.allocated)/1e6/g.took.Seconds(), float64(g.live)/1e6, float64(g.collections)/g.took.Seconds())
}
