//go:build !ringmodel

package ring

// This file is all that the protocol asks of the machine. The ringmodel tag
// swaps it for a simulated, weakly ordered one; see model_test.go.

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
)

func loadRelaxed(p *uint64) uint64     { return atomic.LoadUint64(p) }
func loadAcquire(p *uint64) uint64     { return barrier.LoadAcquire64(p) }
func storeRelease(p *uint64, v uint64) { barrier.StoreRelease64(p, v) }

func swapAcquireRelease(p *uint64, old, v uint64) bool {
	return atomic.CompareAndSwapUint64(p, old, v)
}

func move[T any](dst, src []T) int { return copy(dst, src) }

const (
	yieldRounds = 256
	nap         = 50 * time.Microsecond
)

// backOff passes time while another goroutine on this side finishes its call.
// The round counts from 0 within one wait.
func backOff(round int) {
	switch {
	case round < spinRounds:
		barrier.Pause()
	case round < spinRounds+yieldRounds:
		runtime.Gosched()                                     // it may lack a processor,
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // or its thread a CPU
	default:
		// Yielding does not make way for a thread of lower priority.
		time.Sleep(nap)
	}
}
