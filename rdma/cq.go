package rdma

import (
	"slices"
)

const defaultCQDepth = 1024

// CQConfig describes a completion queue. The zero value works.
type CQConfig struct {
	// Depth is 1024 by default, and is rounded up to a power of two. So that the
	// queue can never overflow, it must be at least the sum of the depths of the
	// send and receive queues that will use it.
	Depth int

	_ [0]func() // not comparable, so that it can gain a list
}

// CQ is a completion queue.
type CQ struct {
	resource
	device          *Device
	depth, promised int // promised is the sum of its queues' depths

	mu      burstLock // also guards the send and receive queues that complete here
	backend CQBackend // nil once closed
	qps     map[uint32]*QP
	last    *QP          // saves a lookup
	held    []Completion // taken from the driver by forget
}

// NewCQ makes a completion queue.
func (d *Device) NewCQ(config CQConfig) (*CQ, error) {
	return create(d, &d.resource, func() (*CQ, error) {
		if err := settleDepth("completion queue's depth", &config.Depth, defaultCQDepth, d.capabilities.MaxCQDepth); err != nil {
			return nil, err
		}
		backend, err := d.backend.NewCQ(config)
		if err != nil {
			return nil, err
		}
		cq := &CQ{device: d, depth: config.Depth, backend: backend, qps: map[uint32]*QP{}}
		d.adopt(&cq.resource, "completion queue", cq.destroy)
		return cq, nil
	})
}

// Close closes the completion queue and the queue pairs that use it.
func (cq *CQ) Close() error { return cq.device.closeResource(&cq.resource) }

func (cq *CQ) destroy() error {
	for _, qp := range cq.qps {
		if err := qp.close(); err != nil {
			return err
		}
	}
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if err := cq.backend.Close(); err != nil {
		return err
	}
	cq.backend = nil
	return nil
}

// Poll fills the start of completions with those that are ready, and returns how
// many. It does not wait. A closed queue has none.
func (cq *CQ) Poll(completions []Completion) int {
	cq.mu.Lock()
	var n int
	if len(cq.held) > 0 {
		n = copy(completions, cq.held)
		cq.held = cq.held[n:]
	} else if cq.backend != nil {
		n = cq.backend.Poll(completions)
	}
	// Successes of the queue pair that completed last need no call.
	completions = completions[:n]
	for i := range completions {
		c, qp := &completions[i], cq.last
		if qp != nil && qp.number == c.QPN && c.Status == OK {
			if c.Op.IsReceive() {
				if qp.recvs.cq == cq && qp.recvs.finishReceive(c) {
					continue
				}
			} else if qp.sends.cq == cq && !qp.masked.looping && qp.sends.finishSend(c) {
				continue
			}
		}
		return cq.finishPoll(completions, i)
	}
	cq.mu.Unlock()
	return len(completions)
}

// finishPoll ties the driver's completions, after those that are already kept, to
// their requests, and keeps those that are for the application. It unlocks the
// queue, and then flushes the queue pairs that have just failed.
func (cq *CQ) finishPoll(completions []Completion, kept int) int {
	var failed []*QP
	qp := cq.last
	for i := kept; i < len(completions); i++ {
		c := &completions[i]
		if qp == nil || qp.number != c.QPN {
			if qp = cq.qps[c.QPN]; qp == nil {
				continue
			}
		}
		if c.Op.IsReceive() {
			if qp.recvs.cq != cq || !qp.recvs.finishReceive(c) {
				continue
			}
		} else if q := &qp.sends; q.cq != cq || !q.finishSend(c) || qp.masked.looping && q.tail == q.head && !qp.continueMasked(c) {
			continue
		}
		if c.Status != OK && qp.state < broken && !slices.Contains(failed, qp) {
			failed = append(failed, qp)
		}
		if kept != i {
			completions[kept] = *c
		}
		kept++
	}
	cq.last = qp
	cq.mu.Unlock()
	for _, qp := range failed {
		_ = qp.Flush() // it fails only once the queue pair or the device is gone
	}
	return kept
}

// finishSend describes c's request in it, and frees its slot and those of the
// unsignaled ones before it. It reports whether there was such a request.
func (q *queue) finishSend(c *Completion) bool {
	unsignaled := (uint32(c.ID) - q.tail) & q.mask
	if unsignaled >= q.head-q.tail {
		return false
	}
	s := &q.slots[uint32(c.ID)&q.mask]
	c.ID, c.Len, c.Op = s.id, s.length, s.op
	q.tail += unsignaled + 1
	return true
}

// finishReceive is finishSend for receives, which all complete, in order.
func (q *queue) finishReceive(c *Completion) bool {
	if q.head == q.tail {
		return false
	}
	c.ID = q.slots[q.tail&q.mask].id
	q.tail++
	return true
}

// forget drops a closed queue pair's completions, as its number may be used again.
func (cq *CQ) forget(qp *QP) {
	delete(cq.qps, qp.number)
	cq.last = nil
	waiting := make([]Completion, cq.depth)
	waiting = append(cq.held, waiting[:cq.backend.Poll(waiting)]...) //nolint:gocritic // it goes back to held
	cq.held = slices.DeleteFunc(waiting, func(c Completion) bool { return c.QPN == qp.number })
}
