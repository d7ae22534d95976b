// Package workers is what other goroutines may know of a runtime's workers:
// whether each has passed a quiescent point, and how long it has been busy.
// Packages eal, ethdev and telemetry share it through eal.Shared.
package workers

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// Requests to a worker, as bits.
const (
	stop uint32 = 1 << iota
	checkIn
	meter
	waitTurn
)

// Worker is the state of one worker. Its exported methods are for the worker's
// own goroutine.
type Worker struct {
	_ cpu.CacheLinePad
	// Requests is zero unless the worker must call Attend at the end of its turn.
	Requests atomic.Uint32
	// Moved is set by whatever does useful work in a turn.
	Moved bool

	thread atomic.Int32  // the id of the thread that the worker is locked to, or 0
	epoch  atomic.Uint64 // odd while online; it changes at each check-in
	// usage is twice the busy time so far. While the worker is busy it is
	// instead odd, and its half is the time that was not busy, so that a
	// saturated worker need not read the clock.
	usage     atomic.Int64
	turnStart time.Duration // of an idle worker's turn; 0 if not metered
	seat      *seat         // nil unless a test turns it by hand
	_         cpu.CacheLinePad
}

var origin = time.Now().Add(-1) // keeps now above zero

func now() time.Duration { return time.Since(origin) }

// Attend ends a turn of the polling loop, and reports whether to go on.
func (w *Worker) Attend() bool {
	requests := w.Requests.Load()
	if requests&waitTurn != 0 {
		w.seat.next.Moved = w.seat.next.Moved || w.Moved
		w.Offline(w.seat.wait)
		requests = w.Requests.Load()
	}
	if requests&checkIn != 0 {
		w.Requests.And(^checkIn)
		w.epoch.Add(2)
	}
	w.endTurn(requests&meter != 0)
	return requests&stop == 0
}

// endTurn counts a turn as busy if it moved something. So is the first empty
// turn after that, whose start is not known.
func (w *Worker) endTurn(metered bool) {
	moved := w.Moved
	w.Moved = false
	switch {
	case !metered:
		if w.turnStart != 0 {
			w.rest()
			w.turnStart = 0
		}
	case !moved || w.turnStart == 0:
		w.rest()
	default:
		if usage := w.usage.Load(); usage&1 == 0 {
			w.usage.Store((int64(w.turnStart)-usage>>1)<<1 | 1)
		}
	}
}

// rest marks the worker idle from now on.
func (w *Worker) rest() {
	w.turnStart = now()
	if w.usage.Load()&1 != 0 {
		w.usage.Store(int64(w.busy(w.turnStart)) << 1)
	}
}

func (w *Worker) busy(at time.Duration) time.Duration {
	usage := w.usage.Load()
	if usage&1 != 0 {
		return at - time.Duration(usage>>1)
	}
	return time.Duration(usage >> 1)
}

// TakeThread lets Synchronize recognise the worker, whose goroutine must stay
// locked to its thread until it calls release.
func (w *Worker) TakeThread() (release func()) {
	w.thread.Store(int32(unix.Gettid()))
	return func() {
		w.thread.Store(0)
		w.seat.leave()
	}
}

// Enter puts an offline worker online.
func (w *Worker) Enter() {
	w.epoch.Add(1)
	if w.turnStart != 0 {
		w.rest()
	}
}

// Leave takes an online worker offline: it is idle, and nobody waits for it.
func (w *Worker) Leave() {
	if w.turnStart != 0 {
		w.endTurn(true)
		w.rest()
	}
	w.epoch.Add(1)
}

// Offline calls f with the worker offline. A nil Worker just calls f.
func (w *Worker) Offline(f func()) {
	if w != nil && w.epoch.Load()&1 != 0 {
		w.Leave()
		defer w.Enter()
	}
	f()
}
