package eventfd

import (
	"slices"
	"sync"
	"time"
)

// A process that shares an eventfd shares its flags too. If it makes one blocking
// and fills its counter, a write waits until somebody reads.

// jamCheck bounds how long a peer that does so at just the wrong moment holds a writer.
const jamCheck = 250 * time.Millisecond

// SignalShared is Signal for an eventfd that a peer has too. It leaves a full one
// alone, as that is readable already. A Guard must be watching fd.
func (fd FD) SignalShared() {
	if !fd.Full() {
		fd.Signal()
	}
}

// Guard frees a write to a shared eventfd whose counter was filled after the
// writer had looked. The zero value is empty, and it is safe for concurrent use.
type Guard struct {
	mu  sync.Mutex
	fds []FD
}

// Add has fds watched. Each must stay open until Remove, or the end of Watch.
func (g *Guard) Add(fds ...FD) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.fds = append(g.fds, fds...)
}

// Remove undoes Add.
func (g *Guard) Remove(fd FD) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.fds = slices.DeleteFunc(g.fds, func(other FD) bool { return other == fd })
}

// Watch empties every counter that it finds full until stop is called, which
// must be after the last write. First it calls jammed, which should drop the
// peer, and must not wait for a writer or use the Guard.
func (g *Guard) Watch(jammed func()) (stop func()) {
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for tick := time.Tick(jamCheck); ; {
			select {
			case <-done:
				return
			case <-tick:
				g.check(jammed)
			}
		}
	})
	return func() { close(done); watcher.Wait() }
}

func (g *Guard) check(jammed func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, fd := range g.fds {
		if fd.Full() {
			jammed()
			fd.Clear()
		}
	}
}
