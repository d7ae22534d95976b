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
	spinRounds  = 128 // outlasts a call that is running on another core
	yieldRounds = 256
	nap         = 50 * time.Microsecond
)

// A waiter paces a goroutine that waits for another on its side.
type waiter struct{ rounds int }

func (w *waiter) wait() {
	switch {
	case w.rounds < spinRounds:
		barrier.Pause()
	case w.rounds < spinRounds+yieldRounds:
		yield()
	default:
		// Yielding does not make way for a thread of lower priority.
		time.Sleep(nap)
		return
	}
	w.rounds++
}

// leave ends a wait. A goroutine that had to yield does so once more, now that
// it has no claim. Otherwise it would claim again behind those still parked,
// and from then on every call would cost a context switch.
func (w *waiter) leave() {
	if w.rounds > spinRounds {
		yield()
	}
}

// yield gives way to a goroutine that lacks a processor, and then to a thread
// that lacks a CPU.
func yield() {
	runtime.Gosched()
	_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
}
