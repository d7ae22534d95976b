package mlx5net

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/kit"
)

// One part in so many of a ring may be empty before it is refilled. A queue that
// has no time to spare does so in larger batches.
const refillShare, busyRefillShare = 32, 8

// receiver is a receive queue.
type receiver struct {
	_          cpu.CacheLinePad
	ring       *rxRing
	room       int // of a buffer
	ended      bool
	compressed *uint64 // frames, in all its rings
	clock      *mlx5.Clock
	device     *device
	// marking is set before the first rule with a mark is added.
	marking atomic.Bool
	// successor is a ring that traffic has been moved to. The queue adopts it
	// when it has finished with the present one.
	successor atomic.Pointer[rxRing]

	// These belong to the control side.
	newest *rxRing
	uar    *mlx5.UAR
	_      cpu.CacheLinePad
}

func (d *device) addReceiver() (err error) {
	r := &receiver{device: d, compressed: new(uint64), room: d.setup.Pool.DataRoom()}
	if d.clock != nil {
		r.clock = new(*d.clock)
	}
	// Receive queues ring a doorbell only to sleep, so one page serves all.
	if len(d.receivers) > 0 {
		r.uar = d.receivers[0].uar
	} else if r.uar, err = d.newUAR(); err != nil {
		return err
	}
	if r.ring, err = d.newRxRing(r, kit.StrideFor(d.setup.Pool, d.info.MTU)); err != nil {
		return err
	}
	r.newest = r.ring
	d.receivers = append(d.receivers, r)
	return nil
}

func (r *receiver) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	if r.ended {
		return 0, 0
	}
	ring := r.ring
	// The adapter cannot hold the caller here by completing bad frames forever:
	// nothing is posted until the loop ends.
	for n < len(bufs) {
		c, err := ring.peek()
		if err != nil {
			r.end(q, err)
			return n, bytes
		}
		if c == nil {
			if n == 0 && r.idle(q) {
				return 0, 0
			}
			break
		}
		if got, length := r.receiveRun(bufs[n:], q.MaxFrame()); got > 0 {
			n, bytes = n+got, bytes+length
			continue
		}
		b, ok := r.receiveOne(q, c)
		if !ok && (r.ended || r.ring != ring) {
			return n, bytes
		} else if !ok {
			break
		}
		if !b.IsZero() {
			bufs[n] = b
			n, bytes = n+1, bytes+b.Len()
		}
	}
	if empty := ring.Room(); empty*busyRefillShare >= ring.Size() || n < len(bufs) && empty*refillShare > ring.Size() {
		ring.cq.Release() // first, so that a new entry always has room for its completion
		ring.refill(q)
	}
	return n, bytes
}

// receiveRun takes ordinary frames, up to the end of either ring.
func (r *receiver) receiveRun(bufs []mbuf.Buf, maxFrame int) (n, bytes int) {
	ring := r.ring
	if ring.Stride != 1 {
		return 0, 0
	}
	at, longest := ring.Slot(ring.Tail), uint32(min(maxFrame, r.room))
	bufs = bufs[:min(len(bufs), ring.Held(), ring.Size()-at)]
	if len(ring.session.minis) > 0 {
		n, bytes = ring.takeMinis(bufs, at, longest)
		ring.Tail += uint16(n)
		return n, bytes
	}
	entries, consumed := ring.cq.Ring()
	first := int(consumed) & (len(entries) - 1)
	want := expectation{slot: uint32(at), mask: uint32(ring.Size() - 1), longest: longest}
	if int(consumed)&len(entries) != 0 {
		want.owner = 1
	}
	n, bytes = harvest(bufs[:min(len(bufs), len(entries)-first)], ring.Bufs[at:], entries[first:], want)
	if r.marking.Load() || r.clock != nil {
		for i, b := range bufs[:n] {
			r.markAndStamp(b, &entries[first+i])
		}
	}
	ring.cq.Skip(n)
	ring.Tail += uint16(n)
	return n, bytes
}

func (r *receiver) markAndStamp(b mbuf.Buf, c *prm.CQE) {
	if mark(b, c); r.clock != nil {
		b.SetTimestamp(r.clock.Time(c.Timestamp.Get()))
	}
}

// receiveOne handles any completion. It returns a zero Buf for a dropped frame,
// and false if the ring cannot go on as it was.
func (r *receiver) receiveOne(q *ethdev.Queue, completion *prm.CQE) (b mbuf.Buf, ok bool) {
	c := *completion // read once
	var err error
	switch {
	case c.Failed():
		r.recover(q, c)
		return b, false
	case c.OpOwn&^ignoredOpOwn&^1 != receivedOpOwn:
		err = fmt.Errorf("the adapter wrote a receive completion of unknown kind %#x", c.OpOwn)
	case r.ring.rows != nil:
		b, err = r.ring.copyOut(q, &c)
	default:
		b, err = r.ring.takeOne(q, &c)
	}
	switch {
	case !b.IsZero():
		r.markAndStamp(b, &c)
	case errors.Is(err, errNoBuffer):
		q.Count(ethdev.RxNoBuffer, 1)
	case err != nil:
		r.end(q, err)
	}
	return b, err == nil
}

// idle does what can wait for an empty poll, and reports whether the ring is gone.
func (r *receiver) idle(q *ethdev.Queue) bool {
	if err := r.device.failure(); err != nil {
		r.end(q, err)
		return true
	}
	// A last frame may have come before the successor did.
	return r.successor.Load() != nil && !r.ring.pending() && r.adopt()
}

func (r *receiver) end(q *ethdev.Queue, err error) {
	r.ended = true
	r.device.fail(err)
	q.End(err)
}

// recover restarts the ring after an error completion, which it has not taken.
func (r *receiver) recover(q *ethdev.Queue, c prm.CQE) {
	if r.successor.Load() != nil {
		q.Count(ethdev.RxError, r.ring.discard())
		r.adopt()
		return
	}
	cause := mlx5.CompletionError(new(c))
	lost, err := r.ring.restart()
	switch q.Count(ethdev.RxError, lost); {
	case err == nil:
		r.device.setup.Log.Warn().Err(cause).Msg("restarted a receive queue")
		r.ring.refill(q)
	case errors.Is(err, errStopped):
		r.ended = true
	default:
		r.end(q, fmt.Errorf("%w; restarting it: %w", cause, err))
	}
}

// replace hands the queue a ring that traffic has been moved to. It returns how
// many frames are lost, in a ring that the queue never came to.
func (r *receiver) replace(ring *rxRing) (lost uint64) {
	old := r.newest
	r.newest = ring
	var err error
	if skipped := r.successor.Swap(ring); skipped != nil {
		lost = uint64(skipped.discard())
		err = skipped.Close()
	} else {
		// Flushing ends the old ring's DMA, and wakes a queue that sleeps on it.
		err = old.queue.enter(prm.QueueError)
	}
	if err != nil && !errors.Is(err, errStopped) {
		r.device.setup.Log.Warn().Err(err).Msg("cannot retire a receive ring")
	}
	return lost
}

// adopt moves to the successor, if there is one.
func (r *receiver) adopt() bool {
	next := r.successor.Swap(nil)
	if next == nil {
		return false
	}
	if err := r.ring.Close(); err != nil {
		r.device.setup.Log.Warn().Err(err).Msg("cannot destroy a receive ring")
	}
	r.ring = next
	return true
}

func (r *receiver) Arm(*ethdev.Queue) (fd int, ready bool) {
	cq := r.ring.cq
	if r.ended || r.ring.Held() == 0 { // only polling finds buffers again
		return -1, false
	}
	cq.TakeEvent()
	cq.Arm()
	return cq.Fd(), r.ring.pending() || r.successor.Load() != nil
}

func (r *receiver) Disarm(*ethdev.Queue) { r.ring.cq.TakeEvent() }

func (r *receiver) close() error {
	r.adopt()
	return r.ring.Close()
}
