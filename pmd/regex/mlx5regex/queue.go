package mlx5regex

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/internal/mlx5"
	"github.com/gopmd/gopmd/internal/mlx5/prm"
	"github.com/gopmd/gopmd/regexdev"
)

// maxSlots bounds a queue's memory and keys. Deeper queues wait for a slot.
const maxSlots = 1024

// queue carries operations through one of the adapter's queue pairs, in order.
type queue struct {
	// ops is a ring, with nil for one that ended without a job. Those from done to
	// posted have slots, by the same count, and those from there to added wait.
	ops                 []*regexdev.Op
	done, posted, added uint32
	start               uint16 // the send ring's head before the requests of done

	slots      []slot
	slotKey    uint32 // of their memory
	pools      mlx5.KeyCache
	maxMatches int

	hca    *mlx5.Device
	qp     *mlx5.QP
	cq     *mlx5.CQ
	log    zerolog.Logger
	broken bool // for good

	mu      sync.Mutex // orders a restart with stop
	stopped bool
}

// newQueue leaves what it makes in d.parts, even if it fails.
func (d *device) newQueue(s regexdev.Setup) (*queue, error) {
	const slotRequests = 2
	caps := d.hca.Caps()
	slots := int(max(1, min(uint64(s.Depth), maxSlots, caps.General.MaxQPEntries/slotBlocks, caps.General.MaxCQEntries/slotRequests)))
	q := &queue{
		ops: make([]*regexdev.Op, s.Depth), slots: make([]slot, slots), pools: d.hca.NewKeyCache(), maxMatches: d.capabilities.MaxMatches,
		hca: d.hca, log: s.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Second}),
	}
	memory, err := d.hca.NewQueueMemory(slots * slotSize)
	if err != nil {
		return nil, err
	}
	d.parts.Push(memory)
	key, err := d.hca.NewDirectKey(memory.Ring, mlx5.LocalWrite, mlx5.ForEngine)
	if err != nil {
		return nil, err
	}
	d.parts.Push(key)
	carve(q.slots, memory.Ring)
	q.slotKey = key.Value
	for i := 0; i < slots && d.capabilities.MaxSegments > 1; i++ {
		key, err := d.hca.NewIndirectKey(mlx5.IndirectKey{Capacity: d.capabilities.MaxSegments})
		if err != nil {
			return nil, err
		}
		d.parts.Push(key)
		q.slots[i].key = key.Value
	}
	uar, err := d.hca.NewUAR()
	if err != nil {
		return nil, err
	}
	d.parts.Push(uar)
	if q.cq, err = d.hca.NewCQ(mlx5.CQConfig{Entries: slots * slotRequests, UAR: uar}); err != nil {
		return nil, err
	}
	d.parts.Push(q.cq)
	if q.qp, err = d.hca.NewQP(mlx5.QPConfig{SendBlocks: slots * slotBlocks, SendCQ: q.cq, UAR: uar, MMO: caps.Regex.OnQP}); err != nil {
		return nil, err
	}
	d.parts.Push(q.qp)
	return q, q.qp.ConnectLoopback(q.qp.Number())
}

func (q *queue) at(i uint32) (**regexdev.Op, *slot) {
	return &q.ops[int(i)&(len(q.ops)-1)], &q.slots[int(i)&(len(q.slots)-1)]
}

func (q *queue) Submit(ops []*regexdev.Op) {
	// There is room, as every place is for an operation not yet dequeued.
	for _, op := range ops {
		place, _ := q.at(q.added)
		if *place, q.added = op, q.added+1; op.Status != regexdev.Pending {
			*place = nil
		}
	}
	q.fill()
}

// fill posts waiting operations while there are slots, with one doorbell and one
// completion for them all.
func (q *queue) fill() {
	send, written := &q.qp.Send, false
	for ; q.posted != q.added && int(q.posted-q.done) < len(q.slots); q.posted++ {
		op, s := q.at(q.posted)
		if *op != nil {
			status := regexdev.DeviceError
			if !q.broken {
				status = q.post(*op, s)
			}
			if status == regexdev.Pending {
				written = true
			} else {
				(*op).Status, *op = status, nil
			}
		}
		if s.limit = send.Head(); *op == nil && q.done == q.posted {
			q.done++
		}
	}
	if written {
		send.RequestCompletion()
		send.Ring()
	}
}

// finish ends the oldest job, and passes the places after it that have none.
func (q *queue) finish(status regexdev.Status) {
	op, s := q.at(q.done)
	(*op).Status, *op, q.start = status, nil, s.limit
	for q.done++; q.done != q.posted; q.done++ {
		if op, _ := q.at(q.done); *op != nil {
			break
		}
	}
}

func (q *queue) Poll() {
	if q.done == q.posted {
		return
	}
	c := q.cq.Next()
	if c == nil {
		if err := q.hca.Err(); err != nil {
			q.recoverFrom(err, true)
			q.fill()
		}
		return
	}
	for ; c != nil; c = q.cq.Next() {
		q.complete(c)
	}
	q.cq.Release()
	q.fill()
}

// complete finishes the jobs up to a completion's.
func (q *queue) complete(c *prm.CQE) {
	counter, failed := c.WQECounter.Get(), c.Failed()
	if c.QPN() != q.qp.Number() || counter-q.start >= q.qp.Send.Head()-q.start {
		q.recoverFrom(fmt.Errorf("the adapter completed request %d of queue %#x, which is not in flight", counter, c.QPN()), true)
		return
	}
	for reached := false; !reached; {
		op, s := q.at(q.done)
		if reached = counter-q.start < s.limit-q.start; reached && failed {
			q.recoverFrom(mlx5.CompletionError(c), false)
			return
		}
		q.finish(q.decode(*op, s))
	}
}

// recoverFrom fails the oldest job, or all. A scan changes nothing, so the rest
// wait to be posted again.
func (q *queue) recoverFrom(cause error, all bool) {
	if !q.restart() {
		return
	}
	q.log.Error().Err(cause).Msg("a scan failed")
	for more := true; more && q.done != q.posted; more = all {
		q.finish(regexdev.DeviceError)
	}
	q.posted, q.start = q.done, 0
}

func (q *queue) Abort() {
	if q.done != q.posted && q.restart() {
		q.start = 0
	}
	clear(q.ops)
	q.done, q.posted = q.added, q.added
}

// restart takes every job back from the adapter and makes the queue pair ready
// again, or else breaks the queue. It waits for firmware. Once the device is
// stopped it does nothing, and reports false.
func (q *queue) restart() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return false
	}
	err := cmp.Or(q.hca.Err(), q.qp.Reset())
	if q.cq.Drain(); err == nil {
		err = q.qp.ConnectLoopback(q.qp.Number())
	}
	if q.broken = err != nil; q.broken {
		q.log.Error().Err(err).Msg("cannot restart a queue; close the device and open it again")
	}
	return true
}

// stop ends DMA from any goroutine, leaving the rings to the one that uses them.
func (q *queue) stop() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	if err := q.qp.Modify(prm.OpToResetQP, nil); !errors.Is(err, mlx5.ErrFailed) { // a failed adapter does no DMA
		return err
	}
	return nil
}
