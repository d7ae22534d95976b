package ethdevtest

import (
	"context"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// This file checks what polling costs. A busy machine can slow any one attempt,
// so the checks that read the clock judge the best of many.

func checkEmptyPoll(r *rig) {
	r.open(1)
	for _, e := range r.ends {
		room := make([]mbuf.Buf, 1)
		if !r.eventually(func() bool {
			start := time.Now()
			n := e.rx[0].Receive(room)
			e.tx[0].Send(nil)
			took := time.Since(start)
			if r.cache.Free(room[:n]...); n > 0 && r.paths[0].to != nil {
				r.Fatalf("%s received a frame that nobody sent", e.Name())
			}
			return took < time.Millisecond
		}) {
			r.Fatalf("%s: an empty poll blocks for a millisecond or more", e.Name())
		}
	}
}

func checkSleeper(r *rig) {
	r.open(1)
	for _, p := range r.paths {
		sleepOn(r, p)
	}
}

func sleepOn(r *rig, p path) {
	const (
		quiet = 15 * time.Millisecond
		// A Sleeper that misses its wake-up still looks again after a second.
		prompt   = 500 * time.Millisecond
		maxTurns = 100 // in a quiet spell
	)
	ctx, cancel := context.WithCancel(context.Background())
	sleeper, err := ethdev.NewSleeper(ctx, p.to.rx[0])
	defer cancel()
	r.must(err)
	defer sleeper.Close()
	var turns, received atomic.Int64
	var wg sync.WaitGroup
	defer func() { cancel(); wg.Wait() }()
	wg.Go(func() {
		room := make([]mbuf.Buf, 32)
		for ctx.Err() == nil {
			n := p.to.rx[0].Receive(room)
			p.to.rxCache[0].Free(room[:n]...)
			received.Add(int64(n))
			turns.Add(1)
			sleeper.Polled(n)
		}
	})
	// Good rounds must come in a row: the first wake-up may work and spoil the next.
	deadline := time.Now().Add(r.patience)
	for sent, good := int64(1), 0; good < 3; sent++ {
		time.Sleep(quiet)
		before := turns.Load()
		time.Sleep(quiet)
		spun := turns.Load() - before
		start := time.Now()
		r.send(p, r.packet(p.numbered(0)))
		if !r.eventually(func() bool { return received.Load() == sent }) {
			r.Fatalf("%v: a lone packet did not reach a sleeping receiver", p)
		}
		took := time.Since(start)
		if good++; took > prompt || spun > maxTurns {
			if good = 0; time.Now().After(deadline) {
				r.Fatalf("%v: a Sleeper must sleep and then be woken; it made %d turns in %v of quiet, and took %v to see a lone packet", p, spun, quiet, took)
			}
		}
	}
}

func checkNoAllocation(r *rig) {
	const bursts = 200
	r.open(1)
	traffic := func() {
		for _, p := range r.paths {
			r.stream(p, bursts*minWindow, minWindow, r.packet)
			for range bursts {
				r.receive(p.from, 0, minWindow)
				p.from.tx[0].Send(nil)
			}
			doze(r, p.from.rx[0], bursts)
		}
	}
	traffic() // a driver may grow its scratch space at first
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	before := burstAllocations()
	traffic()
	for site, n := range burstAllocations() {
		if n -= before[site]; n >= bursts/10 { // the Go runtime makes a few of its own
			r.Errorf("%s allocated %d times in %d bursts (with -race, an array passed to a system call moves to the heap: keep it in the queue)", site, n, bursts)
		}
	}
}

// doze has a Sleeper arm and disarm a quiet queue on most of its turns.
func doze(r *rig, rx *ethdev.RxQueue, turns int) {
	sleeper, err := ethdev.NewSleeper(context.Background(), rx)
	r.must(err)
	defer sleeper.Close()
	for turn := range turns {
		if turn == turns/4 {
			time.Sleep(time.Millisecond) // longer than the quiet that it waits for
		}
		sleeper.WakeWithin(time.Microsecond)
		sleeper.Polled(0)
	}
}

// burstAllocations counts, by function, the heap allocations made inside Send, Receive
// and a sleep. Unlike [testing.AllocsPerRun] it ignores peers and device models
// that run in other goroutines.
func burstAllocations() map[string]int64 {
	runtime.GC() // publishes the profile
	var records []runtime.MemProfileRecord
	n, ok := runtime.MemProfile(nil, true)
	for !ok {
		records = make([]runtime.MemProfileRecord, n+100)
		n, ok = runtime.MemProfile(records, true)
	}
	counts := map[string]int64{}
	for _, record := range records[:n] {
		site := ""
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			if site == "" && !strings.HasPrefix(frame.Function, "runtime.") {
				site = frame.Function
			}
			if _, method, _ := strings.Cut(frame.Function, "/ethdev."); method == "(*RxQueue).Receive" || method == "(*TxQueue).Send" || method == "(*Sleeper).Polled" {
				counts[site] += record.AllocObjects
				break
			}
		}
	}
	return counts
}
