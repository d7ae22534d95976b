package ethdev

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/mbuf"
)

// Queues leases the receive and the transmit queue that have the worker's
// index. They share its cache of the port's pool, and are released when it returns.
func (p *Port) Queues(w *eal.Worker) (*RxQueue, *TxQueue, error) {
	rx, err := p.RxQueue(w, w.Index())
	if err != nil {
		return nil, nil, err
	}
	tx, err := p.TxQueue(w, w.Index())
	if err != nil {
		rx.Release()
		return nil, nil, err
	}
	return rx, tx, nil
}

// RxQueue leases any receive queue to a worker, with its cache of the port's
// pool, until it returns.
func (p *Port) RxQueue(w *eal.Worker, index int) (*RxQueue, error) {
	rx, err := p.LeaseRx(index, w.Cache(p.Pool()))
	if err == nil {
		w.Defer(rx.Release)
	}
	return rx, err
}

// TxQueue is [Port.RxQueue] for a transmit queue.
func (p *Port) TxQueue(w *eal.Worker, index int) (*TxQueue, error) {
	tx, err := p.LeaseTx(index, w.Cache(p.Pool()))
	if err == nil {
		w.Defer(tx.Release)
	}
	return tx, err
}

// LeaseRx leases a receive queue to the goroutine that owns cache, which must
// be of the port's pool. Release the queue before closing the cache.
func (p *Port) LeaseRx(index int, cache *mbuf.Cache) (*RxQueue, error) {
	q, _, err := p.lease(&p.rx, index, cache)
	if err != nil {
		return nil, fmt.Errorf("%s: receive queue %d: %w", p.name, index, err)
	}
	return &RxQueue{q: q}, nil
}

// LeaseTx leases a transmit queue to the goroutine that owns cache. It is
// fastest if most packets are of that cache's pool. Release the queue before
// closing the cache.
func (p *Port) LeaseTx(index int, cache *mbuf.Cache) (*TxQueue, error) {
	q, info, err := p.lease(&p.tx, index, cache)
	if err != nil {
		return nil, fmt.Errorf("%s: transmit queue %d: %w", p.name, index, err)
	}
	tx := &TxQueue{q: q, inSoftware: ^info.Offloads, cutsTunnels: info.CutsTunnels, minFrame: headerLen}
	if tx.plain, _ = tx.q.sender.(PlainSender); info.Runts {
		tx.minFrame = 0
	}
	return tx, nil
}

func (p *Port) lease(direction *[]*Queue, index int, cache *mbuf.Cache) (*Queue, Info, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var err error
	switch queues := *direction; {
	case p.life.Closed():
		err = ErrClosed
	case p.stopped.Load():
		err = ErrStopped
	case cache == nil:
		err = errors.New("no cache: pass one from Worker.Cache or Pool.NewCache")
	case direction == &p.rx && cache.Pool() != p.pool:
		err = errors.New("the cache is of another pool; make it from Port.Pool")
	case index < 0 || index >= len(queues):
		err = fmt.Errorf("the port has only %d; set Config.Queues to the number of workers, or use fewer (-l)", len(queues))
	case queues[index].leased:
		err = errors.New("it is already leased; a queue belongs to one goroutine at a time")
	}
	if err != nil {
		return nil, Info{}, err
	}
	q := (*direction)[index]
	q.leased, q.cache = true, cache
	q.finished.Store(false)
	q.worker = cmp.Or(p.crew.Owner(cache), new(workers.Worker))
	p.life.Take()
	return q, p.info, nil
}

func (q *Queue) release() {
	if r, ok := q.receiver.(Releaser); ok {
		r.Release(q)
	} else if r, ok := q.sender.(Releaser); ok {
		r.Release(q)
	}
	p := q.port
	p.mu.Lock()
	defer p.mu.Unlock()
	q.leased, q.cache, q.wake = false, nil, nil
	p.life.Release(&p.log)
	p.released.Broadcast()
}
