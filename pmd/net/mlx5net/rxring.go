package mlx5net

import (
	"fmt"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// rxRing is an RQ and its completion queue. Each entry scatters one frame over
// stride buffers.
type rxRing struct {
	cq      *mlx5.CQ
	scatter []prm.DataSeg
	// bufs parallels scatter. With a stride of 1 only the posted entries count;
	// otherwise a zero handle marks each buffer that has left.
	bufs          []mbuf.Buf
	record        *prm.BE32
	posted, taken uint16 // counts of entries
	size, stride  int
	port          uint16

	queue workQueue
	parts mlx5.Closers
}

func (d *device) newRxRing(uar *mlx5.UAR, stride int) (_ *rxRing, err error) {
	count, pool := d.limits.descriptors, d.setup.Pool
	r := &rxRing{bufs: make([]mbuf.Buf, count), size: count / stride, stride: stride, port: d.setup.Port}
	undo := mlx5.Closers{r}
	defer undo.CloseIfFailed(&err)
	if r.cq, err = d.adapter.NewCQ(mlx5.CQConfig{Entries: r.size, UAR: uar, Events: true}); err != nil {
		return nil, err
	}
	r.parts.Push(r.cq)
	memory, err := d.adapter.NewQueueMemory(count * prm.SegmentSize)
	if err != nil {
		return nil, err
	}
	r.parts.Push(memory)
	r.scatter, r.record = prm.Array[prm.DataSeg](memory.Ring), memory.Counter(prm.RecordReceive)
	for i := range r.scatter {
		r.scatter[i].Set(uint32(pool.DataRoom()), d.poolKey, 0)
	}

	in := prm.CreateRQIn.Command(prm.OpCreateRQ, 0)
	rqc := prm.CreateRQContext.In(in)
	prm.RqcKeepVLAN.Set(rqc, !d.options.StripVLAN)
	prm.RqcFlushInError.Set(rqc, true)
	prm.RqcTSFormat.Set(rqc, timestampFormat(d.adapter, prm.CapRQTSFormat))
	prm.RqcCQN.Set(rqc, r.cq.Number())
	prm.RqcCounterSet.Set(rqc, d.counters.Number())
	memory.DescribeWQ(prm.RqcWQ.In(rqc), stride*prm.SegmentSize, nil)
	r.parts.Push(&r.queue)
	if err := r.queue.create(d.adapter, in, prm.OpQueryRQ, prm.OpModifyRQ); err != nil {
		return nil, err
	}
	cache := pool.NewCache()
	defer cache.Close()
	if !r.refill(cache) {
		return nil, fmt.Errorf("the pool lacks %d buffers to fill a ring: use a larger pool or fewer descriptors", count)
	}
	return r, nil
}

// waiting returns how many entries the adapter has.
func (r *rxRing) waiting() int { return int(r.posted - r.taken) }

func (r *rxRing) slot(counter uint16) int { return int(counter) & (r.size - 1) }

// refill posts every free entry, and reports false if the pool ran out first.
func (r *rxRing) refill(cache *mbuf.Cache) bool {
	for more := true; more && r.waiting() < r.size; {
		if r.stride == 1 {
			more = r.postRun(cache)
		} else {
			more = r.postScattered(cache)
		}
	}
	barrier.ToDevice()
	r.record.Publish(uint32(r.posted))
	return r.waiting() == r.size
}

func (r *rxRing) postRun(cache *mbuf.Cache) bool {
	at := r.slot(r.posted)
	run := r.bufs[at:min(r.size, at+r.size-r.waiting())]
	n := cache.AllocPackets(run, r.port, 0)
	offer(r.scatter[at:], run[:n])
	r.posted += uint16(n)
	return n == len(run)
}

// postScattered posts one entry, which keeps the buffers that its last frame did
// not reach.
func (r *rxRing) postScattered(cache *mbuf.Cache) bool {
	at := r.slot(r.posted) * r.stride
	entry, gone := r.bufs[at:at+r.stride], 0
	for gone < len(entry) && entry[gone].IsZero() {
		gone++
	}
	if n := cache.AllocPackets(entry[:gone], r.port, 0); n < gone {
		cache.Free(entry[:n]...)
		clear(entry[:n])
		return false
	}
	offer(r.scatter[at:], entry[:gone])
	r.posted++
	return true
}

// take gives up the buffers of the next entry that hold a frame of that length,
// which must fit.
func (r *rxRing) take(length, room int) mbuf.Buf {
	entry := r.bufs[r.slot(r.taken)*r.stride:][:r.stride]
	r.taken++
	head := entry[0]
	for i := 0; length > 0; i, length = i+1, length-room {
		if entry[i].SetLen(min(length, room)); i > 0 {
			head.Chain(entry[i])
		}
		entry[i] = mbuf.Buf{}
	}
	return head
}

// empty frees the buffers of a ring that the adapter has let go of.
func (r *rxRing) empty() {
	if r.stride > 1 {
		mbuf.Free(r.bufs...)
	} else {
		for ; r.taken != r.posted; r.taken++ {
			mbuf.Free(r.bufs[r.slot(r.taken)])
		}
	}
	clear(r.bufs)
	r.posted, r.taken = 0, 0
}

// discard takes all completions, and returns how many were of frames.
func (r *rxRing) discard() (frames int) {
	for range r.size {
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
		r.empty()
		r.record.Publish(0)
	})
	return lost, err
}

// Close destroys the ring and frees its buffers.
func (r *rxRing) Close() error {
	defer r.empty()
	return r.parts.Close()
}
