package rdma

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/barrier"
)

// burstLock is a mutex for what one goroutine nearly always has to itself. It is
// released by a plain store, where sync.Mutex needs a second locked instruction;
// in return, one waiter must poll.
type burstLock struct {
	held    uint32
	waiting atomic.Int32 // newcomers queue behind these, so that none starves
	queue   sync.Mutex
}

func (l *burstLock) Lock() {
	if l.waiting.Load() != 0 || !atomic.CompareAndSwapUint32(&l.held, 0, 1) {
		l.wait()
	}
}

func (l *burstLock) wait() {
	const yields, nap = 100, 50 * time.Microsecond
	l.waiting.Add(1)
	l.queue.Lock()
	for tries := 0; !atomic.CompareAndSwapUint32(&l.held, 0, 1); tries++ {
		if tries < yields {
			runtime.Gosched()
		} else {
			time.Sleep(nap) // the holder is in the kernel
		}
	}
	l.queue.Unlock()
	l.waiting.Add(-1)
}

func (l *burstLock) Unlock() { barrier.StoreRelease32(&l.held, 0) }
