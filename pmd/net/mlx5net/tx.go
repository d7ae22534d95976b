package mlx5net

import (
	"errors"
	"fmt"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/kit"
)

// A queue that sends bursts of busyBurst or more frees packets once it holds
// busyReap of them, or a quarter of its ring.
const busyBurst, busyReap = 16, 128

// sender is a transmit queue. Each burst ends with one doorbell, and asks for at most
// one completion, which covers all requests before it.
type sender struct {
	_    cpu.CacheLinePad
	ring mlx5.SendRing
	data []prm.DataSeg // the ring's memory
	cq   *mlx5.CQ
	keys mlx5.KeyCache
	limits

	// Slots has the packets that the adapter may still read.
	kit.Slots
	reapAt   int
	requests []request // by their first block
	count    kit.Ledger

	// shared is the multi-packet request that is being built, if it has segments.
	shared struct {
		segments int
		work     work
	}
	inlineUpTo int // in this burst's multi-packet requests
	ended      bool
	device     *device

	copier copier
	header [maxInline]byte // staged for inlining
	cutter kit.Cutter
	queue  workQueue
	parts  mlx5.Closers
	_      cpu.CacheLinePad
}

func (d *device) addSender() (err error) {
	l := d.limits
	s := &sender{
		limits: l, device: d, keys: d.adapter.NewKeyCache(), reapAt: min(busyReap, l.descriptors/4),
		Slots: kit.NewSlots(l.descriptors), requests: make([]request, l.sendBlocks),
	}
	if l.multiPacket && l.inlineShared > 0 {
		s.copier.copied = make([]mbuf.Buf, 0, l.sendBlocks*segmentsPerBlock/segmentsFor(countLen+shortest))
	}
	defer s.parts.CloseIfFailed(&err)
	uar, err := d.newUAR()
	if err != nil {
		return err
	}
	// After an error every request is completed, asked or not.
	if s.cq, err = d.adapter.NewCQ(mlx5.CQConfig{Entries: l.sendBlocks, UAR: uar}); err != nil {
		return err
	}
	s.parts.Push(s.cq)
	memory, err := d.adapter.NewQueueMemory(l.sendBlocks * prm.BlockSize)
	if err != nil {
		return err
	}
	s.parts.Push(memory)

	in := prm.CreateSQIn.Command(prm.OpCreateSQ, 0)
	sqc := prm.CreateSQContext.In(in)
	prm.SqcFlushInError.Set(sqc, true)
	prm.SqcMultiPacket.Set(sqc, l.multiPacket)
	prm.SqcAllowOffsets.Set(sqc, l.tunnels.byOffsets)
	prm.SqcMinInline.Set(sqc, l.inlineMode)
	prm.SqcTSFormat.Set(sqc, timestampFormat(d.adapter, prm.CapSQTSFormat))
	prm.SqcCQN.Set(sqc, s.cq.Number())
	prm.SqcTISCount.Set(sqc, 1)
	prm.SqcTIS.Set(sqc, d.tises[len(d.senders)%len(d.tises)])
	memory.DescribeWQ(prm.SqcWQ.In(sqc), prm.BlockSize, uar)
	s.parts.Push(&s.queue)
	if err := s.queue.create(d.adapter, in, prm.OpQuerySQ, prm.OpModifySQ); err != nil {
		return err
	}
	s.ring = mlx5.NewSendRing(memory.Ring, memory.Counter(prm.RecordSend), uar, s.queue.number)
	s.data = prm.Array[prm.DataSeg](memory.Ring)
	d.senders = append(d.senders, s)
	return nil
}

func (s *sender) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	if s.copier.on() {
		s.copier.mu.Lock()
		defer s.copier.endBurst(q)
	}
	if !s.ended {
		s.reap(q)
	}
	if s.ended || !s.device.Up() {
		s.refuse(q)
		return 0
	}
	head, held, n := s.ring.Head(), s.Next, 0
	if s.inlineUpTo = s.inlineShared; s.worthInlining(bufs) {
		s.inlineUpTo = s.inlineShort
	}
	for n < len(bufs) {
		if s.plainBurst > 0 && s.inlineUpTo == 0 && bufs[n].Offloads() == 0 {
			if run := s.postRun(bufs[n:], q.MaxFrame()); run > 0 {
				n += run
				continue
			}
		}
		if v := s.postOne(q, &bufs[n], kit.TallyOf(1, bufs[n].Len())); !v.Settle(q, bufs[n]) {
			break
		}
		n++
	}
	if s.endShared(); s.ring.Head() != head {
		if !s.copier.on() || s.copier.asks(&s.ring, n < busyBurst || s.Next != held) {
			s.ring.RequestCompletion()
		}
		s.ring.Ring()
	}
	return n
}

// worthInlining picks out short bursts of small packets. Their queue has time to spare,
// and the reads that copying saves pay for the completion that each burst asks for.
func (s *sender) worthInlining(bufs []mbuf.Buf) bool {
	return len(bufs) < busyBurst && len(bufs) > 1 && bufs[0].Len() <= s.inlineShort && 2*s.ring.Free() > s.ring.Size()
}

// hold keeps a frame until its request completes, when it counts.
func (s *sender) hold(b mbuf.Buf, p *plan) {
	s.Push(b)
	s.count.Taken += p.worth
}

// post ends a request for the packets held since the last one.
func (s *sender) post(op prm.WQEOpcode, segments int) {
	s.note(s.ring.Post(op, 0, segments, 0, 0))
}

// note records that request, before the adapter is told of it.
func (s *sender) note(counter uint16) {
	r := &s.requests[int(counter)&(len(s.requests)-1)]
	r.counter, r.end = counter, s.Next
	s.count.Post(&r.Span)
}

// reap counts and frees the packets that have gone out.
func (s *sender) reap(q *ethdev.Queue) {
	done, sent, some := s.Tail, s.count.Settled(), false
	// Each turn frees blocks or returns, so a faulty adapter cannot hold it here.
	for completion := s.cq.Next(); completion != nil; completion = s.cq.Next() {
		kind, counter := completion.Opcode(), completion.WQECounter.Get()
		r := &s.requests[int(counter)&(len(s.requests)-1)]
		switch {
		case r.counter != counter || !s.ring.Complete(counter) || r.end-done > s.Next-done:
			s.end(q, sent, fmt.Errorf("the adapter completed send request %d, which is not outstanding", counter))
			return
		case kind == prm.CQERequestError:
			s.recover(q, r.Before(), mlx5.CompletionError(completion))
			return
		case kind != prm.CQERequest:
			s.end(q, sent, fmt.Errorf("the adapter wrote a send completion of unknown kind %d", kind))
			return
		}
		done, sent, some = r.end, r.After(), true
	}
	if some {
		s.settle(sent)
		s.cq.Release()
		s.Retire(int(done-s.Tail), q.Cache().Free)
	}
}

// Release counts the losses that no later Send would.
func (s *sender) Release(q *ethdev.Queue) { s.Send(q, nil) }

// recover restarts the queue after an error. The packets after sent are lost.
func (s *sender) recover(q *ethdev.Queue, sent kit.Tally, cause error) {
	s.abandon(q, sent)
	err := s.queue.restart(func() {
		s.cq.Drain()
		s.ring.Reset()
		s.copier.asked = 0
		s.Retire(s.Held(), q.Cache().Free)
	})
	switch {
	case err == nil:
		s.settle(sent)
		s.device.setup.Log.Warn().Err(cause).Msg("restarted a transmit queue")
	case errors.Is(err, errStopped):
		s.ended = true
	default:
		s.end(q, sent, fmt.Errorf("%w; restarting it: %w", cause, err))
	}
}

// end gives up on the queue, whose packets stay held until it is closed.
func (s *sender) end(q *ethdev.Queue, sent kit.Tally, err error) {
	s.abandon(q, sent)
	s.ended = true
	s.device.fail(err)
}

func (s *sender) abandon(q *ethdev.Queue, sent kit.Tally) {
	q.Count(ethdev.TxError, s.count.Abandon(sent))
	s.copier.owe(0)
}

// refuse turns a burst away from a port that is down.
func (s *sender) refuse(q *ethdev.Queue) {
	q.Refuse(ethdev.TxLinkDown)
	if err := s.device.adapter.Err(); err != nil && !s.ended { // it will complete nothing more
		if s.reap(q); !s.ended {
			s.end(q, s.count.Settled(), err)
		}
	}
	if err := s.device.failure(); err != nil {
		q.End(err)
	}
}

func (s *sender) close() error {
	defer s.Retire(s.Held(), mbuf.Free)
	return s.parts.Close()
}
