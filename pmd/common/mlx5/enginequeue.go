package mlx5

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// EngineQueue carries jobs to one of the adapter's engines: queue pairs that are
// looped back, and their completion queue. It belongs to one
// goroutine, but any may call Stop.
type EngineQueue struct {
	CQ  *CQ
	QPs []*QP // jobs complete on the first
	// Log is sampled, as a fault can recur with every job.
	Log zerolog.Logger
	// Broken is set by a restart that failed. Post nothing then.
	Broken bool

	device *Device
	parts  *Closers

	mu      sync.Mutex // orders a restart with Stop
	stopped bool
}

// NewEngineQueue makes the completion queue. That and the queue pairs are left to parts.
func (d *Device) NewEngineQueue(config CQConfig, log zerolog.Logger, parts *Closers) (*EngineQueue, error) {
	cq, err := d.NewCQ(config)
	if err != nil {
		return nil, err
	}
	parts.Push(cq)
	return &EngineQueue{CQ: cq, Log: log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Second}), device: d, parts: parts}, nil
}

// AddQP adds a queue pair that is ready to send. It sets config.SendCQ, and
// config.Access as DPDK does.
func (q *EngineQueue) AddQP(config QPConfig) (*QP, error) {
	config.SendCQ, config.Access = q.CQ, RemoteRead|RemoteWrite
	qp, err := q.device.NewQP(config)
	if err != nil {
		return nil, err
	}
	q.parts.Push(qp)
	q.QPs = append(q.QPs, qp)
	return qp, qp.connectEngine()
}

// connectEngine connects a queue pair to itself, unless it is for an engine, which
// needs no peer.
func (q *QP) connectEngine() error {
	if q.config.MMO {
		return q.ConnectLoopback(0)
	}
	return q.ConnectLoopback(q.Number())
}

// Err returns the adapter's failure, after which no completion comes.
func (q *EngineQueue) Err() error { return q.device.Err() }

// InFlight reports whether a completion is of a request of the first queue pair,
// from the counter start on. If not, [StrayError] describes it.
func (q *EngineQueue) InFlight(c *prm.CQE, start uint16) bool {
	qp := q.QPs[0]
	return c.QPN() == qp.Number() && c.WQECounter.Get()-start < qp.Send.Head()-start
}

// StrayError describes a completion that was not expected.
func StrayError(c *prm.CQE) error {
	if c.Failed() {
		return CompletionError(c)
	}
	return fmt.Errorf("the adapter completed request %d of queue %#x, which is not in flight", c.WQECounter.Get(), c.QPN())
}

// Restart takes every job back from the adapter and makes the queue pairs ready
// again, with their counters at 0, or else sets Broken. It waits for firmware.
// After Stop it does nothing, and reports false.
func (q *EngineQueue) Restart() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return false
	}
	err := q.Err()
	for _, qp := range q.QPs {
		err = errors.Join(err, qp.Reset())
	}
	q.CQ.Drain()
	for _, qp := range q.QPs {
		if err == nil {
			err = qp.connectEngine()
		}
	}
	if q.Broken = err != nil; q.Broken {
		q.Log.Error().Err(err).Msg("cannot restart a queue; close the device and open it again")
	}
	return true
}

// Stop ends DMA, leaving the rings to the goroutine that uses them.
func (q *EngineQueue) Stop() (err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	for _, qp := range q.QPs {
		err = errors.Join(err, qp.Modify(prm.OpToResetQP, nil))
	}
	if q.Err() != nil {
		return nil // a failed adapter does no DMA
	}
	return err
}
