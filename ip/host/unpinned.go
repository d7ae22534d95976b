package host

import (
	"context"
	"errors"
	"sync"

	"github.com/gopmd/gopmd/ethdev"
)

// RunUnpinned is [Host.Run] on ordinary goroutines, one for each queue, which leaves the runtime's
// workers free. It suits work that feeds other goroutines on the same CPUs, and which therefore
// calls runtime.Gosched now and then. [Worker.EAL] is nil, and work must not call the Host's
// Source, LinkTo or Configure. End ctx, and wait for the return, before closing the runtime.
func (h *Host) RunUnpinned(ctx context.Context, work func(*Worker) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	errs := make([]error, len(h.workers))
	var running sync.WaitGroup
	for index := range errs {
		running.Go(func() {
			if errs[index] = h.runUnpinned(ctx, index, work); errs[index] != nil {
				cancel()
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

func (h *Host) runUnpinned(ctx context.Context, index int, work func(*Worker) error) (err error) {
	h.reading.RLock() // for each turn, in place of a grace period
	defer h.reading.RUnlock()
	w := h.newWorker(h.ports[0].Pool().NewCache(), h.rt.Now())
	defer w.cache.Close()
	w.unpinned, w.index = ctx, index
	for _, port := range h.ports {
		rx, err := port.LeaseRx(index, w.cache)
		if err != nil {
			return err
		}
		defer rx.Release()
		tx, err := port.LeaseTx(index, w.cache)
		if err != nil {
			return err
		}
		defer tx.Release()
		w.rx, w.tx = append(w.rx, rx), append(w.tx, tx)
	}
	if w.sleeper, err = ethdev.NewSleeper(ctx, w.rx...); err != nil {
		return err
	}
	defer w.sleeper.Close()
	h.workers[index].Store(w)
	return errors.Join(work(w), w.failure)
}

func (w *Worker) runningUnpinned() bool {
	w.host.reading.RUnlock()
	w.endTurn()
	w.host.reading.RLock()
	w.beginTurn(w.host.rt.Now())
	return w.unpinned.Err() == nil && !w.stranded
}
