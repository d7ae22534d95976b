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
	_      cpu.CacheLinePad
	ring   *rxRing
	room   int // of a buffer
	ended  bool
	device *device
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
	r := &receiver{device: d, room: d.setup.Pool.DataRoom()}
	// Receive queues ring a doorbell only to sleep, so one page serves all.
	if len(d.receivers) > 0 {
		r.uar = d.receivers[0].uar
	} else if r.uar, err = d.newUAR(); err != nil {
		return err
	}
	if r.ring, err = d.newRxRing(r.uar, kit.StrideFor(d.setup.Pool, d.info.MTU)); err != nil {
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
		c := ring.cq.Peek()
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
		if !ok {
			return n, bytes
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
	if ring.Stride > 1 {
		return 0, 0
	}
	entries, consumed := ring.cq.Ring()
	at, first := ring.Slot(ring.Tail), int(consumed)&(len(entries)-1)
	n = min(len(bufs), ring.Held(), ring.Size()-at, len(entries)-first)
	want := expectation{slot: uint32(at), mask: uint32(ring.Size() - 1), longest: uint32(min(maxFrame, r.room))}
	if int(consumed)&len(entries) != 0 {
		want.owner = 1
	}
	n, bytes = harvest(bufs[:n], ring.Bufs[at:], entries[first:], want)
	if r.marking.Load() {
		for i, b := range bufs[:n] {
			mark(b, &entries[first+i])
		}
	}
	ring.cq.Skip(n)
	ring.Tail += uint16(n)
	return n, bytes
}

// receiveOne handles any completion. It returns a zero Buf for a dropped frame,
// and false if the ring cannot go on as it was.
func (r *receiver) receiveOne(q *ethdev.Queue, completion *prm.CQE) (mbuf.Buf, bool) {
	ring, c := r.ring, *completion // read once
	length := c.ByteCount.Get()
	switch {
	case c.Failed():
		r.recover(q, c)
	case c.OpOwn&^ignoredOpOwn&^1 != receivedOpOwn:
		r.end(q, fmt.Errorf("the adapter wrote a receive completion of unknown kind %#x", c.OpOwn))
	case ring.Held() == 0 || ring.Slot(c.WQECounter.Get()) != ring.Slot(ring.Tail):
		r.end(q, fmt.Errorf("the adapter completed receive entry %d out of turn", c.WQECounter.Get()))
	case length == 0 || length > uint32(ring.Capacity()):
		r.end(q, fmt.Errorf("the adapter claims to have received %d bytes into %d", length, ring.Capacity()))
	default:
		ring.cq.Skip(1)
		b := ring.Take(q, length)
		if !b.IsZero() {
			annotate(b, &c)
			mark(b, &c)
		}
		return b, true
	}
	return mbuf.Buf{}, false
}

// idle does what can wait for an empty poll, and reports whether the ring is gone.
func (r *receiver) idle(q *ethdev.Queue) bool {
	if err := r.device.failure(); err != nil {
		r.end(q, err)
		return true
	}
	// A last frame may have come before the successor did.
	return r.successor.Load() != nil && r.ring.cq.Peek() == nil && r.adopt()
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
	return cq.Fd(), cq.Peek() != nil || r.successor.Load() != nil
}

func (r *receiver) Disarm(*ethdev.Queue) { r.ring.cq.TakeEvent() }

func (r *receiver) close() error {
	r.adopt()
	return r.ring.Close()
}
