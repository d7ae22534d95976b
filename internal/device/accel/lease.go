package accel

import (
	"fmt"

	"github.com/gopmd/gopmd/eal"
)

// Engine is the part of a driver's queue that a lease drives.
type Engine interface {
	// Poll finishes the operations that the device has done.
	Poll()
	// Abort makes the device let go of the unfinished ones.
	Abort()
}

// Lease is one goroutine's hold on a queue.
type Lease[Op any] struct {
	*Queue[Op] // nil once released
	device     *Device[Op]
	engine     Engine
	abandon    func(*Op)
	worker     *eal.Worker // nil unless bound
}

// Lease gives a queue to one goroutine, until Release. Once the queue's engine
// has been aborted, abandon gets each operation in flight, finished or not.
func (d *Device[Op]) Lease(index int, engine func() Engine, abandon func(*Op)) (l Lease[Op], err error) {
	err = d.Control(func() error {
		switch {
		case index < 0 || index >= len(d.queues):
			return fmt.Errorf("queue %d: the device has only %d; set Config.Queues to the number of workers, or use fewer (-l)", index, len(d.queues))
		case d.queues[index].leased:
			return fmt.Errorf("queue %d is already leased; a queue belongs to one goroutine at a time", index)
		}
		l = Lease[Op]{Queue: d.queues[index], device: d, engine: engine(), abandon: abandon}
		l.leased = true
		d.life.Take()
		return nil
	})
	return l, err
}

// Bind gives the lease to a worker, which calls release when it returns.
func (l *Lease[Op]) Bind(w *eal.Worker, release func()) {
	l.worker = w
	w.Defer(release)
}

// Moved counts n operations, which are not 0, and marks a bound worker busy.
func (l *Lease[Op]) Moved(counter, n int) {
	l.Count(counter, uint64(n))
	if l.worker != nil {
		l.worker.MarkBusy()
	}
}

// Err returns nil while the queue takes operations, and then ErrClosed.
func (l *Lease[Op]) Err() error {
	if l.Queue == nil || l.state.Load() != running {
		return ErrClosed
	}
	return nil
}

// InFlight returns how many operations have been pushed and not popped.
func (l *Lease[Op]) InFlight() int {
	if l.Queue == nil {
		return 0
	}
	return int(l.pushed.Load() - l.popped)
}

// Poll finishes the operations that it can, and returns InFlight.
func (l *Lease[Op]) Poll() int {
	n := l.InFlight()
	if n > 0 {
		switch l.state.Load() {
		case running:
			l.engine.Poll()
		case stopping: // the device may still be using the buffers
		case stopped:
			l.abort()
		}
	}
	return n
}

func (l *Lease[Op]) abort() {
	l.engine.Abort()
	for i := range l.InFlight() {
		l.abandon(l.At(i))
	}
}

// Release ends the lease, unless it has ended. First it aborts what is in
// flight, and has dequeue pop that.
func (l *Lease[Op]) Release(dequeue func([]*Op) int) {
	if l.Queue == nil {
		return
	}
	if n := l.InFlight(); n > 0 {
		l.abort()
		dequeue(make([]*Op, n))
	}
	d := l.device
	d.mu.Lock()
	defer d.mu.Unlock()
	l.leased = false
	l.Queue = nil
	d.life.Release(&d.log)
}
