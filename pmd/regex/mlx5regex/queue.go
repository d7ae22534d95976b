package mlx5regex

import (
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/regexdev"
)

// maxSlots bounds a queue's memory and keys. Deeper queues wait for a slot.
const maxSlots = 1024

// queue carries operations through one of the adapter's queue pairs, in order.
type queue struct {
	*mlx5.EngineQueue
	qp *mlx5.QP // its only one

	// ops is a ring, with nil for one that ended without a job. Those from done to
	// posted have slots, by the same count, and those from there to added wait.
	ops                 []*regexdev.Op
	done, posted, added uint32
	start               uint16 // the send ring's head before the requests of done

	slots      []slot
	slotKey    uint32 // of their memory
	pools      mlx5.KeyCache
	maxMatches int
}

// newQueue leaves what it makes in d.parts, even if it fails.
func (d *device) newQueue(s regexdev.Setup) (*queue, error) {
	const slotRequests = 2
	caps := d.hca.Caps()
	slots := int(max(1, min(uint64(s.Depth), maxSlots, caps.General.MaxQPEntries/slotBlocks, caps.General.MaxCQEntries/slotRequests)))
	q := &queue{
		ops: make([]*regexdev.Op, s.Depth), slots: make([]slot, slots), pools: d.hca.NewKeyCache(), maxMatches: d.capabilities.MaxMatches,
	}
	memory, err := d.hca.NewQueueMemory(slots * slotSize)
	if err != nil {
		return nil, err
	}
	d.parts.Push(memory)
	key, err := d.hca.Register(memory.Ring, mlx5.LocalWrite, mlx5.Strict)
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
	if q.EngineQueue, err = d.hca.NewEngineQueue(mlx5.CQConfig{Entries: slots * slotRequests, UAR: uar}, s.Log, &d.parts); err != nil {
		return nil, err
	}
	q.qp, err = q.AddQP(mlx5.QPConfig{SendBlocks: slots * slotBlocks, UAR: uar, MMO: caps.Regex.OnQP})
	return q, err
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
			if !q.Broken {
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
	c := q.CQ.Next()
	if c == nil {
		if err := q.Err(); err != nil {
			q.recoverFrom(err, true)
			q.fill()
		}
		return
	}
	for ; c != nil; c = q.CQ.Next() {
		q.complete(c)
	}
	q.CQ.Release()
	q.fill()
}

// complete finishes the jobs up to a completion's.
func (q *queue) complete(c *prm.CQE) {
	counter, failed := c.WQECounter.Get(), c.Failed()
	if !q.InFlight(c, q.start) {
		q.recoverFrom(mlx5.StrayError(c), true)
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
	if !q.Restart() {
		return
	}
	q.Log.Error().Err(cause).Msg("a scan failed")
	for more := true; more && q.done != q.posted; more = all {
		q.finish(regexdev.DeviceError)
	}
	q.posted, q.start = q.done, 0
}

func (q *queue) Abort() {
	if q.done != q.posted && q.Restart() {
		q.start = 0
	}
	clear(q.ops)
	q.done, q.posted = q.added, q.added
}
