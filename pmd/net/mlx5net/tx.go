package mlx5net

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/mlx5"
	"github.com/gopmd/gopmd/internal/mlx5/prm"
	"github.com/gopmd/gopmd/mbuf"
)

// sender is a transmit queue. Each burst ends with one doorbell, and asks for one
// completion, which covers all its requests.
type sender struct {
	_    cpu.CacheLinePad
	ring mlx5.SendRing
	data []prm.DataSeg // the ring's memory
	cq   *mlx5.CQ
	keys mlx5.KeyCache
	limits

	// held has the packets from tail to head, which the adapter may still read.
	// Those from posted on are not yet in a request.
	held               []mbuf.Buf
	head, posted, tail uint16
	spans              []span // of each request, by its first block

	// shared is the multi-packet request that is being built, if it has segments.
	shared struct {
		segments  int
		checksums uint8
	}
	ended  bool
	device *device

	header [maxInline]byte // staged for inlining
	frames []mbuf.Buf      // cut from a packet in software
	cuts   []cut           // among the held packets, oldest first
	queue  workQueue
	parts  mlx5.Closers
	_      cpu.CacheLinePad
}

// span is a range of held packets.
type span struct{ first, end uint16 }

// cut is the frames that software made of one packet, of that length.
type cut struct {
	span
	bytes int
}

func (d *device) addSender() (err error) {
	l := d.limits
	s := &sender{
		limits: l, device: d, keys: d.adapter.NewKeyCache(),
		held: make([]mbuf.Buf, l.descriptors), frames: make([]mbuf.Buf, l.descriptors), spans: make([]span, l.sendBlocks),
	}
	defer s.parts.CloseIfFailed(&err)
	uar, err := d.newUAR()
	if err != nil {
		return err
	}
	// After an error every request is completed, asked or not.
	if s.cq, err = d.adapter.NewCQ(mlx5.CQConfig{Entries: l.descriptors, UAR: uar}); err != nil {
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
	prm.SqcMinInline.Set(sqc, l.inlineMode)
	prm.SqcTSFormat.Set(sqc, timestampFormat(d.adapter, prm.CapSQTSFormat))
	prm.SqcCQN.Set(sqc, s.cq.Number())
	prm.SqcTISCount.Set(sqc, 1)
	prm.SqcTIS.Set(sqc, d.tis.Number())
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
	if !s.ended {
		s.reap(q)
	}
	if s.ended || s.device.fault.Load() != nil {
		q.Refuse(ethdev.TxLinkDown)
		return 0
	}
	before := s.head
	n := s.sendPlain(bufs)
	if n == len(bufs) {
		return n
	}
	for n < len(bufs) {
		if run := s.postRun(bufs[n:]); run > 0 {
			n += run
		} else if s.postOne(q, &bufs[n]) {
			n++
		} else {
			break
		}
	}
	if s.head != before {
		s.endShared()
		s.ring.RequestCompletion()
		s.ring.Ring()
	}
	if n < len(bufs) && s.device.failure() != nil { // a dead adapter's ring soon fills
		q.Refuse(ethdev.TxLinkDown)
	}
	return n
}

// vacant returns how many more packets can be held.
func (s *sender) vacant() int { return len(s.held) - int(s.head-s.tail) }

func (s *sender) hold(b mbuf.Buf) {
	s.held[int(s.head)&(len(s.held)-1)] = b
	s.head++
}

// post ends a request for the packets held since the last one.
func (s *sender) post(op prm.WQEOpcode, segments int) {
	counter := s.ring.Post(op, 0, segments, 0, 0)
	s.spans[int(counter)&(len(s.spans)-1)] = span{s.posted, s.head}
	s.posted = s.head
}

// reap frees the packets that have gone out.
func (s *sender) reap(q *ethdev.Queue) {
	done := s.tail
	// Each turn frees blocks or returns, so a faulty adapter cannot hold it here.
	for completion := s.cq.Next(); completion != nil; completion = s.cq.Next() {
		kind, counter := completion.Opcode(), completion.WQECounter.Get()
		packets := s.spans[int(counter)&(len(s.spans)-1)]
		switch {
		case !s.ring.Complete(counter) || packets.first-done >= s.head-done || packets.end-done > s.head-done:
			s.end(fmt.Errorf("the adapter completed send request %d, which is not outstanding", counter))
			return
		case kind == prm.CQERequestError:
			s.recover(q, mlx5.CompletionError(completion), packets.first)
			return
		case kind != prm.CQERequest:
			s.end(fmt.Errorf("the adapter wrote a send completion of unknown kind %d", kind))
			return
		}
		done = packets.end
	}
	if done != s.tail {
		s.cq.Release()
		s.free(q.Cache().Free, done)
	}
}

// free gives up the packets before end.
func (s *sender) free(free func(...mbuf.Buf), end uint16) {
	gone := 0
	for gone < len(s.cuts) && s.cuts[gone].end-s.tail <= end-s.tail {
		gone++
	}
	if gone > 0 {
		s.cuts = slices.Delete(s.cuts, 0, gone)
	}
	for s.tail != end {
		at := int(s.tail) & (len(s.held) - 1)
		n := min(int(end-s.tail), len(s.held)-at)
		free(s.held[at : at+n]...)
		s.tail += uint16(n)
	}
}

// recover restarts the queue after an error. The packets from failed on are lost.
func (s *sender) recover(q *ethdev.Queue, cause error, failed uint16) {
	s.retract(q, failed)
	err := s.queue.restart(func() {
		s.cq.Drain()
		s.ring.Reset()
		s.free(q.Cache().Free, s.head)
	})
	switch {
	case err == nil:
		s.device.setup.Log.Warn().Err(cause).Msg("restarted a transmit queue")
	case errors.Is(err, errStopped):
		s.ended = true
	default:
		s.end(fmt.Errorf("%w; restarting it: %w", cause, err))
	}
}

// retract counts the packets held from failed on as lost, and no longer as sent.
func (s *sender) retract(q *ethdev.Queue, failed uint16) {
	packets, bytes := 0, 0
	for at := failed; at != s.head; at++ {
		packets, bytes = packets+1, bytes+s.held[int(at)&(len(s.held)-1)].Len()
	}
	for _, c := range s.cuts { // each was counted as one packet
		if c.end-s.tail > failed-s.tail {
			at := failed
			if c.first-failed < s.head-failed {
				at = c.first
			}
			for ; at != c.end; at++ {
				packets, bytes = packets-1, bytes-s.held[int(at)&(len(s.held)-1)].Len()
			}
			packets, bytes = packets+1, bytes+c.bytes
		}
	}
	q.Retract(ethdev.TxError, packets, bytes)
}

// end gives up on the queue, whose packets stay held until it is closed.
func (s *sender) end(err error) {
	s.ended = true
	s.device.fail(err)
}

func (s *sender) close() error {
	defer s.free(mbuf.Free, s.head)
	return s.parts.Close()
}
