package mlx5crypto

import (
	"math/bits"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/proto/span"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// maxSlots bounds the indirect keys of a lane. Deeper queues wait for a slot.
const maxSlots = 1024

// codec writes and reads the requests of one algorithm.
type codec interface {
	// post writes the requests for op's bytes from at on, or for some of them, and
	// returns how far it got. If the status is not Pending it has written nothing.
	post(op *cryptodev.Op, at, slot int) (end int, status cryptodev.Status)
	// ring hands over what has been posted.
	ring()
	// finish returns the status of an operation whose last or failed job had that slot.
	finish(op *cryptodev.Op, slot int, failed bool) cryptodev.Status
}

// job is an operation, or one data unit of it, that the adapter has been given.
type job struct {
	op    uint32 // its place in lane.ops
	limit uint16 // the send ring's head after its requests
	last  bool   // of its operation
}

// lane carries one algorithm's operations through the adapter, in order. Each
// job has a slot, with an indirect key to itself.
type lane struct {
	*mlx5.EngineQueue
	codec codec
	keys  []uint32 // by slot
	pools mlx5.KeyCache
	list  []mlx5.Entry // being built

	ops         []*cryptodev.Op // a ring; nil once finished
	next, added uint32          // those from next to added are not fully posted
	at          int             // bytes of ops[next] that are

	jobs         []job  // a ring, by slot
	done, posted uint32 // those between are in flight
	start        uint16 // the send ring's head before the oldest of them
}

// newLane makes the completion queue and keys for jobs that take up to so many
// blocks of a send ring.
func (d *device) newLane(uar *mlx5.UAR, depth, jobBlocks int, key mlx5.IndirectKey) (l *lane, err error) {
	const mostRequests = 3 // of a job; each has a completion when it is flushed
	general := d.hca.Caps().General
	slots := int(min(general.MaxQPEntries/uint64(jobBlocks), general.MaxCQEntries/mostRequests, maxSlots))
	slots = 1 << (bits.Len(uint(max(1, min(slots, depth)))) - 1)
	l = &lane{
		pools: d.hca.NewKeyCache(),
		ops:   make([]*cryptodev.Op, depth), jobs: make([]job, slots), list: make([]mlx5.Entry, 0, 2*key.Capacity),
	}
	for range slots {
		k, err := d.hca.NewIndirectKey(key)
		if err != nil {
			return nil, err
		}
		d.parts.Push(k)
		l.keys = append(l.keys, k.Value)
	}
	if l.EngineQueue, err = d.hca.NewEngineQueue(mlx5.CQConfig{Entries: slots * mostRequests, UAR: uar}, d.log, &d.parts); err != nil {
		return nil, err
	}
	return l, nil
}

// addQP gives a lane a queue pair with room for so many blocks in each slot.
func (l *lane) addQP(blocks int, config mlx5.QPConfig) (*mlx5.QP, error) {
	config.SendBlocks = blocks * len(l.jobs)
	return l.AddQP(config)
}

func (l *lane) op(i uint32) **cryptodev.Op { return &l.ops[i&uint32(len(l.ops)-1)] }

func (l *lane) slot(job uint32) int { return int(job) & (len(l.jobs) - 1) }

func (l *lane) add(op *cryptodev.Op) {
	*l.op(l.added) = op
	l.added++
}

// end gives an operation its status. The application may reuse it at once, so
// the lane forgets it.
func (l *lane) end(i uint32, status cryptodev.Status) {
	if op := l.op(i); *op != nil {
		(*op).Status, *op = status, nil
	}
}

// gather appends a range of a packet to l.list.
func (l *lane) gather(b mbuf.Buf, offset, length int) bool {
	for p := range span.Pieces(b, offset, length) {
		key, err := l.pools.Lookup(p.Segment)
		if err != nil {
			l.Log.Error().Err(err).Msg("the adapter cannot reach a buffer's pool")
			return false
		}
		l.list = append(l.list, mlx5.Entry{Key: key, Addr: uint64(p.Segment.Addr()) + uint64(p.Offset), Len: uint64(p.Length)})
	}
	return true
}

// fill posts waiting operations while there are slots, with one doorbell and one
// completion for them all.
func (l *lane) fill() {
	before, send := l.posted, &l.QPs[0].Send
	for l.next != l.added && int(l.posted-l.done) < len(l.jobs) {
		op, status := *l.op(l.next), cryptodev.DeviceError
		if op != nil && !l.Broken {
			l.at, status = l.codec.post(op, l.at, l.slot(l.posted))
		}
		if status == cryptodev.Pending {
			l.jobs[l.slot(l.posted)] = job{l.next, send.Head(), l.at == op.Length}
			l.posted++
			if l.at < op.Length {
				continue
			}
		} else {
			l.end(l.next, status)
		}
		l.next, l.at = l.next+1, 0
	}
	if l.posted != before {
		send.RequestCompletion()
		l.codec.ring()
	}
}

func (l *lane) poll() {
	if l.done == l.posted {
		return
	}
	c := l.CQ.Next()
	if c == nil {
		if err := l.Err(); err != nil {
			l.failAll(err)
		}
		return
	}
	for c != nil && l.complete(c) {
		c = l.CQ.Next()
	}
	l.CQ.Release()
	l.fill()
}

// complete finishes the jobs up to a completion's, and reports whether the lane
// went on without a restart.
func (l *lane) complete(c *prm.CQE) bool {
	counter, failed := c.WQECounter.Get(), c.Failed()
	if !l.InFlight(c, l.start) {
		l.failAll(mlx5.StrayError(c))
		return false
	}
	for {
		slot := l.slot(l.done)
		j := l.jobs[slot]
		reached := counter-l.start < j.limit-l.start
		if reached && failed {
			l.recoverFrom(*c)
			return false
		}
		if j.last {
			l.end(j.op, l.codec.finish(*l.op(j.op), slot, false))
		}
		l.done, l.start = l.done+1, j.limit
		if reached {
			return true
		}
	}
}

// recoverFrom fails the operation of the oldest job. The adapter flushes the
// jobs after a failure without doing them, so those are posted again.
func (l *lane) recoverFrom(c prm.CQE) {
	slot := l.slot(l.done)
	failed := l.jobs[slot].op
	if !l.restart() {
		return
	}
	status := l.codec.finish(*l.op(failed), slot, true)
	if status == cryptodev.DeviceError {
		l.Log.Error().Err(mlx5.CompletionError(new(c))).Msg("an operation failed; the queue was restarted")
	}
	l.end(failed, status)
	l.next, l.at = failed+1, 0
}

// failAll fails every operation that the adapter has been given, when there is
// no telling how far it got.
func (l *lane) failAll(cause error) {
	oldest, newest := l.jobs[l.slot(l.done)].op, l.jobs[l.slot(l.posted-1)].op
	idle := l.done == l.posted
	if !l.restart() {
		return
	}
	l.Log.Error().Err(cause).Msg("the operations in flight failed")
	if !idle {
		for i := oldest; i != newest+1; i++ {
			l.end(i, cryptodev.DeviceError)
		}
		l.next, l.at = newest+1, 0
	}
	l.fill()
}

func (l *lane) abort() {
	if l.done != l.posted {
		l.restart()
	}
	clear(l.ops)
	l.done, l.next, l.at = l.posted, l.added, 0
}

// restart is Restart, after which no job is in flight.
func (l *lane) restart() bool {
	if !l.Restart() {
		return false
	}
	l.done, l.start = l.posted, 0
	return true
}
