package barrier_test

import (
	"encoding/binary"
	"reflect"
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/barrier"
)

var index uint32

func BenchmarkPublish(b *testing.B) {
	b.Run("StoreRelease32", func(b *testing.B) {
		for i := range b.N {
			barrier.StoreRelease32(&index, uint32(i))
		}
	})
	b.Run("atomic.StoreUint32", func(b *testing.B) {
		for i := range b.N {
			atomic.StoreUint32(&index, uint32(i))
		}
	})
}

func BenchmarkFence(b *testing.B) {
	for _, c := range []struct {
		name  string
		fence func()
	}{{"Full", barrier.Full}, {"FromDevice", barrier.FromDevice}, {"WCFlush", barrier.WCFlush}, {"Pause", barrier.Pause}} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				c.fence()
			}
		})
	}
}

func BenchmarkPrefetch(b *testing.B) {
	addr := reflect.ValueOf(&index).Pointer()
	for b.Loop() {
		barrier.Prefetch(addr)
	}
}

// The registers are ordinary memory, so this shows the cost of the calls and fences alone.
func BenchmarkRegion(b *testing.B) {
	r := newRegion(b, guardedBytes(b, 8), binary.BigEndian)
	b.Run("Write32", func(b *testing.B) {
		for b.Loop() {
			r.Write32(0, 1)
		}
	})
	b.Run("Doorbell32", func(b *testing.B) {
		for b.Loop() {
			r.Doorbell32(0, 1)
		}
	})
}
