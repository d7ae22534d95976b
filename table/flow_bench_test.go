package table

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/gopmd/gopmd/packet"
)

// BenchmarkFlows reports the time for one key. The map keeps the time of last
// use beside the value, as a table that ages must.
func BenchmarkFlows(b *testing.B) {
	type aged struct {
		used  time.Duration
		value uint64
	}
	for _, n := range []int{1 << 10, 1 << 20} {
		flows := newTestFlows[FlowKey, uint64](b, FlowConfig{Capacity: n})
		goMap := make(map[FlowKey]*aged, n)
		keys := make([]FlowKey, n)
		for i := range keys {
			keys[i] = numberedFlowKey(i)
			goMap[keys[i]] = new(aged)
			mustInsertFlow(b, flows, keys[i], 0, 0)
		}
		rand.New(rand.NewPCG(1, 2)).Shuffle(n, func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		var values [flowBurst]*uint64
		run := func(name string, burst func([]FlowKey)) {
			b.Run(fmt.Sprint(n, "/", name), func(b *testing.B) {
				for i := 0; i < b.N; i += flowBurst {
					burst(keys[i&(n-1):][:flowBurst])
				}
			})
		}
		run("Lookup", func(keys []FlowKey) {
			for _, key := range keys {
				*flows.Lookup(key, 1)++
			}
		})
		run("LookupBurst", func(keys []FlowKey) {
			flows.LookupBurst(keys, values[:], 1)
			for _, value := range values {
				*value++
			}
		})
		run("MapLookup", func(keys []FlowKey) {
			for _, key := range keys {
				flow := goMap[key]
				flow.used = 1
				flow.value++
			}
		})
		run("DeleteInsert", func(keys []FlowKey) {
			for _, key := range keys {
				flows.Delete(key)
				if _, err := flows.Insert(key, 0, 1); err != nil {
					b.Fatal(err)
				}
			}
		})
		reused := new(aged)
		run("MapDeleteInsert", func(keys []FlowKey) {
			for _, key := range keys {
				delete(goMap, key)
				goMap[key] = reused
			}
		})
	}
}

func BenchmarkFlowKeyOf(b *testing.B) {
	frame := flowFrame(b, packet.ProtocolUDP, "192.0.2.1:1", "192.0.2.2:2", false)
	for b.Loop() {
		FlowKeyOf(frame)
	}
}

func BenchmarkClock(b *testing.B) {
	b.Run("Now", func(b *testing.B) {
		var clock Clock
		for b.Loop() {
			clock.Now()
		}
	})
	b.Run("time.Since", func(b *testing.B) {
		start := time.Now()
		for b.Loop() {
			_ = time.Since(start)
		}
	})
}
