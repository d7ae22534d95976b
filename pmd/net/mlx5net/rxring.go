package mlx5net

import (
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/kit"
)

// rxRing is an RQ and its completion queue.
type rxRing struct {
	kit.RxSlots
	cq      *mlx5.CQ
	scatter []prm.DataSeg // parallels Bufs
	record  *uint32       // big-endian

	queue workQueue
	parts mlx5.Closers
}

func (d *device) newRxRing(uar *mlx5.UAR, stride int) (_ *rxRing, err error) {
	count, pool := d.limits.descriptors, d.setup.Pool
	r := new(rxRing)
	r.RxSlots = kit.NewRxSlots(d.setup, count, stride, func(at int, fresh []mbuf.Buf) { offer(r.scatter[at:], fresh) })
	undo := mlx5.Closers{r}
	defer undo.CloseIfFailed(&err)
	if r.cq, err = d.adapter.NewCQ(mlx5.CQConfig{Entries: r.Size(), UAR: uar, Events: true}); err != nil {
		return nil, err
	}
	r.parts.Push(r.cq)
	memory, err := d.adapter.NewQueueMemory(count * prm.SegmentSize)
	if err != nil {
		return nil, err
	}
	r.parts.Push(memory)
	r.scatter, r.record = prm.Array[prm.DataSeg](memory.Ring), prm.View[uint32](memory.Counter(prm.RecordReceive)[:])
	for i := range r.scatter {
		r.scatter[i].Set(uint32(pool.DataRoom()), d.poolKey, 0)
	}

	in := prm.CreateRQIn.Command(prm.OpCreateRQ, 0)
	rqc := prm.CreateRQContext.In(in)
	prm.RqcKeepVLAN.Set(rqc, !d.options.StripVLAN)
	prm.RqcFlushInError.Set(rqc, true)
	prm.RqcTSFormat.Set(rqc, timestampFormat(d.adapter, prm.CapRQTSFormat))
	prm.RqcCQN.Set(rqc, r.cq.Number())
	if d.counters != nil {
		prm.RqcCounterSet.Set(rqc, d.counters.Number())
	}
	memory.DescribeWQ(prm.RqcWQ.In(rqc), stride*prm.SegmentSize, nil)
	r.parts.Push(&r.queue)
	if err := r.queue.create(d.adapter, in, prm.OpQueryRQ, prm.OpModifyRQ); err != nil {
		return nil, err
	}
	if err := r.Prime(); err != nil {
		return nil, err
	}
	r.publish()
	return r, nil
}

func (r *rxRing) publish() { kit.Publish32(r.record, swapBigEndian(uint32(r.Next))) }

func (r *rxRing) refill(q *ethdev.Queue) {
	r.Refill(q)
	r.publish()
}

// discard takes all completions, and returns how many were of frames.
func (r *rxRing) discard() (frames int) {
	for range r.Size() {
		if c := r.cq.Next(); c != nil && (!c.Failed() || c.Syndrome() != prm.SyndromeFlushed) {
			frames++
		}
	}
	r.cq.Release()
	return frames
}

// restart leaves the ring working but empty, and returns how many frames it held.
func (r *rxRing) restart() (lost int, err error) {
	err = r.queue.restart(func() {
		lost = r.discard()
		r.Empty()
		r.publish()
	})
	return lost, err
}

// Close destroys the ring and frees its buffers.
func (r *rxRing) Close() error {
	defer r.Empty()
	return r.parts.Close()
}
