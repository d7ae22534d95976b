// Package classrig has the pieces that the conformance suites for crypto, regex
// and RDMA share with the tests of single drivers.
package classrig

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// Must returns a function that gives a test the value, or fails it on an error.
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Check fails a test on any error.
func Check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// Refused wants an error that holds some text.
func Refused(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("the error is %v; want one with %q", err, text)
	}
}

// Runtime starts one that needs no hugepages, and closes it when the test ends,
// which fails the test if a buffer is still held. configure may be nil.
func Runtime(t testing.TB, configure func(testing.TB, *eal.Config)) *eal.Runtime {
	t.Helper()
	config := eal.Config{Memory: hugepage.Config{Policy: hugepage.Never}}
	if configure != nil {
		configure(t, &config)
	}
	rt := Must(eal.Init(config))(t)
	t.Cleanup(func() { Check(t, rt.Close()) })
	return rt
}

// QueuePair is that of a crypto or regex device.
type QueuePair[Op any] interface {
	Enqueue([]*Op) int
	Dequeue([]*Op) int
	InFlight() int
}

// Pass moves ops, of which the first sent are in flight already, through a queue
// pair in uneven bursts, and checks their order.
func Pass[Op any](t testing.TB, qp QueuePair[Op], ops []*Op, sent int) {
	t.Helper()
	back, deadline := make([]*Op, len(ops)), time.Now().Add(testenv.Patience)
	for in, out := sent, 0; out < len(ops); runtime.Gosched() {
		in += qp.Enqueue(ops[in:min(len(ops), in+23-in%23)])
		if out += qp.Dequeue(back[out:min(len(ops), out+1+out%7)]); time.Now().After(deadline) {
			t.Fatalf("%d of %d operations came back", out, len(ops))
		}
	}
	if !slices.Equal(back, ops) {
		t.Fatalf("the operations came back in another order")
	}
}

// Drain waits for all that is in flight. Any goroutine may call it.
func Drain[Op any](t testing.TB, qp QueuePair[Op]) (ok bool) {
	t.Helper()
	back := make([]*Op, qp.InFlight())
	for deadline := time.Now().Add(testenv.Patience); qp.InFlight() > 0; runtime.Gosched() {
		if qp.Dequeue(back); time.Now().After(deadline) {
			t.Errorf("%d operations did not come back", qp.InFlight())
			return false
		}
	}
	return true
}

// WantNoAllocation fails the test unless a burst goes through without allocating.
// A model may allocate on its own goroutine, so each call is counted alone, and
// one clean round among many will do.
func WantNoAllocation[Op any](t testing.TB, qp QueuePair[Op], ops []*Op) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	back, deadline := make([]*Op, len(ops)), time.Now().Add(testenv.Patience)
	var before, after runtime.MemStats
	count := func(call func([]*Op) int, burst []*Op) uint64 {
		runtime.ReadMemStats(&before)
		call(burst)
		runtime.ReadMemStats(&after)
		return after.Mallocs - before.Mallocs
	}
	for range 200 {
		n := count(qp.Enqueue, ops)
		if qp.InFlight() != len(ops) {
			t.Fatalf("the queue pair took %d operations of %d", qp.InFlight(), len(ops))
		}
		for qp.InFlight() > 0 {
			time.Sleep(100 * time.Microsecond)
			if n += count(qp.Dequeue, back); time.Now().After(deadline) {
				t.Fatalf("%d operations did not come back", qp.InFlight())
			}
		}
		if n == 0 {
			return
		}
	}
	t.Errorf("every burst allocated")
}
