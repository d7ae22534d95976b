package mlx5rdma

import (
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/rdma"
)

type cq struct {
	hca   *mlx5.Device
	queue *mlx5.CQ
	uar   *mlx5.UAR // also rung by the send queues that complete here, under the same lock
	qps   map[uint32]*qp
	// The queue pair of the last completion, which saves a lookup.
	last       *qp
	lastNumber uint32
	mlx5.Closers
}

func (d *device) NewCQ(config rdma.CQConfig) (_ rdma.CQBackend, err error) {
	c := &cq{hca: d.hca, qps: map[uint32]*qp{}}
	defer c.CloseIfFailed(&err)
	if c.uar, err = d.hca.NewUAR(); err != nil {
		return nil, err
	}
	c.Push(c.uar)
	if c.queue, err = d.hca.NewCQ(mlx5.CQConfig{Entries: config.Depth, UAR: c.uar}); err != nil {
		return nil, err
	}
	c.Push(c.queue)
	return c, nil
}

func (c *cq) Poll(completions []rdma.Completion) (n int) {
	if c.queue.Peek() == nil {
		if c.hca.Err() != nil {
			return c.abandon(completions)
		}
		return 0
	}
	for n < len(completions) {
		entry := c.queue.Next()
		if entry == nil {
			break
		}
		if c.decode(entry, &completions[n]) {
			n++
		}
	}
	c.queue.Release()
	return n
}

// decode reports false for a completion of nothing that is outstanding.
func (c *cq) decode(entry *prm.CQE, out *rdma.Completion) bool {
	number := entry.QPN()
	if c.last == nil || c.lastNumber != number {
		if c.last, c.lastNumber = c.qps[number], number; c.last == nil {
			return false
		}
	}
	q := c.last
	*out = rdma.Completion{QPN: number, Len: entry.ByteCount.Get(), Op: rdma.OpReceive}
	if entry.Failed() {
		out.Len, out.Status = 0, statusOf(entry.Syndrome())
	}
	switch entry.Opcode() {
	case prm.CQERequest, prm.CQERequestError:
		counter := entry.WQECounter.Get()
		if q.sendCQ != c || !q.Send.Complete(counter) {
			return false
		}
		ordinal := q.ordinals[int(counter)&(len(q.ordinals)-1)]
		out.Op, out.ID, q.finished = rdma.OpSend, uint64(ordinal), ordinal+1
		return true
	case prm.CQEResponseSendImm:
		out.Op, out.Imm = rdma.OpReceiveImm, entry.Immediate.Get()
	case prm.CQEResponseWriteImm:
		out.Op, out.Imm = rdma.OpReceiveWriteImm, entry.Immediate.Get()
	}
	return c.takeReceive(q)
}

func (c *cq) takeReceive(q *qp) bool {
	if q.recvCQ != c || q.Receive.Free() == q.Receive.Size() {
		return false
	}
	q.Receive.Complete()
	return true
}

// abandon fails the requests that a dead adapter will never complete.
func (c *cq) abandon(completions []rdma.Completion) (n int) {
	for number, q := range c.qps {
		for ; n < len(completions) && q.sendCQ == c && q.finished != q.posted; n++ {
			completions[n] = rdma.Completion{ID: uint64(q.finished), QPN: number, Status: rdma.DeviceError}
			q.finished++
		}
		for ; n < len(completions) && c.takeReceive(q); n++ {
			completions[n] = rdma.Completion{QPN: number, Op: rdma.OpReceive, Status: rdma.DeviceError}
		}
	}
	return n
}

var statuses = map[prm.CQESyndrome]rdma.Status{
	prm.SyndromeFlushed: rdma.Flushed, prm.SyndromeLocalLength: rdma.LocalLength, prm.SyndromeLocalProtection: rdma.LocalProtection,
	prm.SyndromeRemoteInvalid: rdma.RemoteInvalid, prm.SyndromeRemoteAccess: rdma.RemoteAccess, prm.SyndromeRemoteOperation: rdma.RemoteOperation,
	prm.SyndromeRetryExceeded: rdma.RetryExceeded, prm.SyndromeRNRExceeded: rdma.RNRExceeded,
}

func statusOf(syndrome prm.CQESyndrome) rdma.Status {
	if status, known := statuses[syndrome]; known {
		return status
	}
	return rdma.DeviceError
}
