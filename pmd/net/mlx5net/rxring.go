package mlx5net

import (
	"fmt"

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
	session session
	rows    *rows // nil unless it is a multi-packet ring, whose slots hold no buffers

	queue workQueue
	parts mlx5.Closers
}

func (d *device) newRxRing(owner *receiver, stride int) (_ *rxRing, err error) {
	r, shape := new(rxRing), d.limits.rows
	entrySize, completions := stride*prm.SegmentSize, d.limits.descriptors/stride
	if shape.count > 0 {
		r.Slots, entrySize, completions = kit.NewSlots(shape.count), 2*prm.SegmentSize, shape.count<<shape.logStrides
	} else {
		r.RxSlots = kit.NewRxSlots(d.setup, d.limits.descriptors, stride, func(at int, fresh []mbuf.Buf) { offer(r.scatter[at:], fresh) })
	}
	undo := mlx5.Closers{r}
	defer undo.CloseIfFailed(&err)
	compress := func(cqc []byte) { prm.CqcCompression.Set(cqc, d.limits.compress) }
	if r.cq, err = d.adapter.NewCQ(mlx5.CQConfig{Entries: completions, UAR: owner.uar, Events: true, Edit: compress}); err != nil {
		return nil, err
	}
	if r.parts.Push(r.cq); d.limits.compress {
		r.session = session{room: make([]prm.CQE, completions/prm.MinisPerEntry+1), total: owner.compressed}
	}
	memory, err := d.adapter.NewQueueMemory(r.Size() * entrySize)
	if err != nil {
		return nil, err
	}
	r.parts.Push(memory)
	r.scatter, r.record = prm.Array[prm.DataSeg](memory.Ring), prm.View[uint32](memory.Counter(prm.RecordReceive)[:])

	in := prm.CreateRQIn.Command(prm.OpCreateRQ, 0)
	rqc := prm.CreateRQContext.In(in)
	prm.RqcKeepVLAN.Set(rqc, !d.options.StripVLAN)
	prm.RqcFlushInError.Set(rqc, true)
	prm.RqcTSFormat.Set(rqc, timestampFormat(d.adapter, prm.CapRQTSFormat))
	prm.RqcCQN.Set(rqc, r.cq.Number())
	if d.counters != nil {
		prm.RqcCounterSet.Set(rqc, d.counters.Number())
	}
	if d.clock != nil {
		prm.RqcTSFormat.Set(rqc, d.clock.Format())
	}
	if memory.DescribeWQ(prm.RqcWQ.In(rqc), entrySize, nil); shape.count > 0 {
		err = d.addRows(r, prm.RqcWQ.In(rqc))
	} else {
		for i := range r.scatter {
			r.scatter[i].Set(uint32(d.setup.Pool.DataRoom()), d.poolKey, 0)
		}
		err = r.Prime()
	}
	if err != nil {
		return nil, err
	}
	r.parts.Push(&r.queue)
	if err := r.queue.create(d.adapter, in, prm.OpQueryRQ, prm.OpModifyRQ); err != nil {
		return nil, err
	}
	r.publish()
	return r, nil
}

func (r *rxRing) publish() { kit.Publish32(r.record, swapBigEndian(uint32(r.Next))) }

func (r *rxRing) refill(q *ethdev.Queue) {
	if r.rows != nil {
		r.Next = r.Tail + uint16(r.Size())
	} else {
		r.Refill(q)
	}
	r.publish()
}

// takeOne returns the frame in the oldest slot, or a zero Buf if it is too long.
func (r *rxRing) takeOne(q *ethdev.Queue, c *prm.CQE) (b mbuf.Buf, _ error) {
	switch length := c.ByteCount.Get(); {
	case r.Held() == 0 || r.Slot(c.WQECounter.Get()) != r.Slot(r.Tail):
		return b, fmt.Errorf("the adapter completed receive entry %d out of turn", c.WQECounter.Get())
	case length == 0 || length > uint32(r.Capacity()):
		return b, fmt.Errorf("the adapter claims to have received %d bytes into %d", length, r.Capacity())
	}
	if b = r.Take(q, c.ByteCount.Get()); !b.IsZero() {
		annotate(b, c)
	}
	r.skip(1)
	return b, nil
}

// discard takes all completions, and returns how many were of frames.
func (r *rxRing) discard() (frames int) {
	entries, _ := r.cq.Ring()
	for range 2 * len(entries) { // those of a session have left the ring
		c, err := r.peek()
		if c == nil || err != nil {
			break
		}
		if c.Failed() && c.Syndrome() != prm.SyndromeFlushed || !c.Failed() && c.ByteCount.Get()&prm.StrideFiller == 0 {
			frames++
		}
		r.skip(1)
	}
	r.cq.Release()
	return frames
}

// restart leaves the ring working but empty, and returns how many frames it held.
func (r *rxRing) restart() (lost int, err error) {
	err = r.queue.restart(func() {
		lost = r.discard()
		if r.Empty(); r.rows != nil {
			r.rows.used = 0
		}
		r.publish()
	})
	return lost, err
}

// Close destroys the ring and frees its buffers.
func (r *rxRing) Close() error {
	defer r.Empty()
	return r.parts.Close()
}
