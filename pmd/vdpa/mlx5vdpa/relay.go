package mlx5vdpa

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// eventPath is how firmware tells of used buffers: it sends an empty message from
// its own queue pair to ours.
type eventPath struct {
	cq             *mlx5.CQ
	firmware, ours *mlx5.QP
}

func (d *device) newEventPath(parts *mlx5.Closers, size int) (_ *eventPath, err error) {
	const access = mlx5.RemoteRead | mlx5.RemoteWrite // as in DPDK
	e := new(eventPath)
	size = max(size, prm.BlockSize/prm.SegmentSize) // the least that a receive ring has
	if e.cq, err = d.adapter.NewCQ(mlx5.CQConfig{Entries: size, UAR: d.uar, Events: true}); err != nil {
		return nil, err
	}
	parts.Push(e.cq)
	if e.firmware, err = d.adapter.NewQP(mlx5.QPConfig{Access: access}); err != nil {
		return nil, err
	}
	parts.Push(e.firmware)
	if e.ours, err = d.adapter.NewQP(mlx5.QPConfig{ReceiveEntries: size, ReceiveCQ: e.cq, UAR: d.uar, Access: access}); err != nil {
		return nil, err
	}
	parts.Push(e.ours)
	if err := e.firmware.ConnectLoopback(e.ours.Number()); err != nil {
		return nil, err
	}
	if err := e.ours.ConnectLoopback(e.firmware.Number()); err != nil {
		return nil, err
	}
	return e, e.rearm()
}

// rearm discards the messages so far, and asks for an event at the next.
func (e *eventPath) rearm() error {
	ring := &e.ours.Receive
	for c := e.cq.Next(); c != nil; c = e.cq.Next() {
		if c.Failed() {
			return mlx5.CompletionError(c)
		}
		ring.Complete()
	}
	e.cq.Release()
	for ring.Free() > 0 {
		ring.Post()
	}
	ring.Ring()
	e.cq.Arm()
	return nil
}

// startRelay starts a goroutine that ends when q.parts is closed.
func (d *device) startRelay(q *queue) error {
	stop, err := eventfd.New()
	if err != nil {
		return err
	}
	d.doorbell.Kick(uint32(q.Index)) // for the buffers that are there already
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := d.relay(q, stop); err != nil {
			q.Fail(err)
		}
	}()
	q.parts.Push(mlx5.CloserFunc(func() error {
		stop.Signal()
		<-done
		stop.Close()
		return nil
	}))
	q.interrupt() // the last run may have signalled a descriptor since replaced
	return nil
}

// relay passes the guest's kicks to the doorbell, and the adapter's events to the
// guest. Between them it sleeps.
func (d *device) relay(q *queue, stop eventfd.FD) error {
	fds := []unix.PollFd{{Fd: int32(stop)}, {Fd: int32(q.Kick)}, {Fd: -1}, {Fd: int32(q.changes.Fd())}}
	stopped, kicked, completed, changed := &fds[0], &fds[1], &fds[2], &fds[3]
	for i := range fds {
		fds[i].Events = unix.POLLIN
	}
	if q.events != nil {
		completed.Fd = int32(q.events.cq.Fd())
	}
	timeout := -1
	if q.Kick < 0 {
		timeout = 1 // millisecond: this guest never kicks
	}
	for {
		switch _, err := unix.Poll(fds, timeout); {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return fmt.Errorf("waiting for kicks: %w", err)
		case stopped.Revents != 0:
			return nil
		case d.adapter.Err() != nil:
			return d.adapter.Err()
		case kicked.Revents&^unix.POLLIN != 0:
			return errors.New("the front end hung up its kick descriptor")
		}
		if q.Kick < 0 || kicked.Revents != 0 && eventfd.FD(q.Kick).Clear() {
			d.doorbell.Kick(uint32(q.Index))
		}
		if completed.Revents != 0 && q.events.cq.TakeEvent() {
			if err := q.events.rearm(); err != nil {
				return err
			}
			q.interrupt()
		}
		if changed.Revents != 0 && q.changes.Take() {
			if err := q.check(); err != nil {
				return err
			}
		}
	}
}

func (q *queue) interrupt() {
	if q.Call >= 0 {
		eventfd.FD(q.Call).Signal()
	}
}

// check returns an error if the adapter has given up on the ring.
func (q *queue) check() error {
	netq, err := query(prm.ObjectVirtq, q.virtq, prm.NetQ)
	if err != nil || prm.NetQState.Get(netq) != prm.VirtqError {
		return err
	}
	return fmt.Errorf("the adapter found an error in it (type %d), whose cause the counters show", prm.VirtqErrorType.Get(prm.NetQContext.In(netq)))
}
