package ethdevtest

import (
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/gopmd/gopmd/mbuf"
)

// This file checks opening and closing.

func checkReopen(r *rig) {
	reopens := unlessShort(50)
	cycle := func() {
		r.open(1)
		for _, p := range r.paths {
			r.stream(p, 3, 3, r.packet)
		}
		if r.close(); r.Failed() {
			r.FailNow()
		}
	}
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		r.must(err)
		return len(entries)
	}
	cycle() // the first may start what the process keeps, such as Go's poller
	// Put off collections, so that no finalizer closes a forgotten file.
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(256 << 20))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	fds, goroutines := descriptors(), runtime.NumGoroutine()
	for range reopens {
		cycle()
	}
	if !r.eventually(func() bool { return descriptors() <= fds && runtime.NumGoroutine() <= goroutines }) {
		r.Fatalf("over %d reopens, descriptors went from %d to %d and goroutines from %d to %d", reopens, fds, descriptors(), goroutines, runtime.NumGoroutine())
	}
}

// checkCloseInFlight leaves frames in the rings, which closing must free.
func checkCloseInFlight(r *rig) {
	r.open(r.Queues)
	for _, p := range r.paths {
		for _, tx := range p.from.tx {
			var burst []mbuf.Buf
			for i := range minWindow {
				burst = append(burst, r.packet(p.numbered(i)))
			}
			tx.SendOrDrop(burst)
		}
	}
}

// checkCloseUnderTraffic closes one port and then the other while a goroutine
// runs each of their queues.
func checkCloseUnderTraffic(r *rig) {
	r.open(r.Queues)
	var stop atomic.Bool
	var wg sync.WaitGroup
	var turns []*atomic.Int64
	halt := func() { stop.Store(true); wg.Wait() }
	defer halt()
	run := func(turn func(burst []mbuf.Buf)) {
		count := new(atomic.Int64)
		turns = append(turns, count)
		wg.Go(func() {
			for burst := make([]mbuf.Buf, minWindow); !stop.Load(); runtime.Gosched() {
				turn(burst)
				count.Add(1)
			}
		})
	}
	for _, p := range r.paths {
		e, frame := p.from, p.numbered(0)
		for i := range e.rx {
			run(func(burst []mbuf.Buf) { e.rxCache[i].Free(burst[:e.rx[i].Receive(burst)]...) })
			run(func(burst []mbuf.Buf) {
				burst = burst[:e.txCache[i].AllocPackets(burst, mbuf.NoPort, len(frame))]
				for _, b := range burst {
					copy(b.Bytes(), frame)
				}
				e.tx[i].SendOrDrop(burst)
			})
		}
	}
	for _, p := range r.paths {
		if !r.eventually(func() bool { return p.from.Stats().TxPackets > 1000 && (p.to == nil || p.to.Stats().RxPackets > 1000) }) {
			r.Fatalf("%v: traffic does not flow\n%s", p, r.state())
		}
	}
	for i, e := range r.ends {
		// The second port may report that it lost its peer.
		if err := e.Close(); err != nil && i == 0 {
			r.Errorf("closing under traffic: %v", err)
		}
		for _, count := range turns {
			if before := count.Load(); !r.eventually(func() bool { return count.Load() > before+10 }) {
				r.Fatalf("a queue blocks after %s closed", e.Name())
			}
		}
	}
	halt()
	for _, e := range r.ends {
		if e.rx[0].Err() == nil || e.Link().Up {
			r.Errorf("%s is closed, but its link is %+v and its queue's error is %v", e.Name(), e.Link(), e.rx[0].Err())
		}
	}
}
