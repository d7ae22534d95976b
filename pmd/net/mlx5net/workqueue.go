package mlx5net

import (
	"errors"
	"sync"

	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

var errStopped = errors.New("the queue is stopped")

// workQueue is firmware's side of an SQ or RQ, whose commands have their number
// and states in the same places. Its own goroutine may restart it while the
// control side closes it.
type workQueue struct {
	query, modify prm.Opcode
	number        uint32

	mu     sync.Mutex
	object mlx5.Object // nil once closed
}

// create makes the queue and makes it ready.
func (w *workQueue) create(adapter *mlx5.Device, in []byte, query, modify prm.Opcode) error {
	object, err := adapter.Create(in, nil)
	if err != nil {
		return err
	}
	w.object, w.number, w.query, w.modify = object, object.Number(), query, modify
	return w.enter(prm.QueueReady)
}

// enter moves the queue to a state, from whichever the adapter has put it in.
func (w *workQueue) enter(state uint32) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.object == nil {
		return errStopped
	}
	in, out := prm.In.Command(w.query, 0), prm.QuerySQOut.New()
	prm.InNumber.Set(in, w.number)
	if err := w.object.Query(in, out); err != nil {
		return err
	}
	in = prm.ModifySQIn.Command(w.modify, 0)
	prm.InNumber.Set(in, w.number)
	prm.ModifySQState.Set(in, prm.SqcState.Get(prm.QuerySQContext.In(out)))
	prm.SqcState.Set(prm.ModifySQContext.In(in), state)
	return w.object.Modify(in, prm.Out.New())
}

// restart resets the queue, has rewind put its ring back to the start, and makes
// it ready. Nothing else gets a queue out of the error state.
func (w *workQueue) restart(rewind func()) error {
	if err := w.enter(prm.QueueReset); err != nil {
		return err
	}
	rewind()
	return w.enter(prm.QueueReady)
}

// Close ends the queue's DMA. After a success, another call does nothing.
func (w *workQueue) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.object == nil {
		return nil
	}
	err := w.object.Close()
	if err == nil {
		w.object = nil
	}
	return err
}

// timestampFormat returns a queue's ts_format, given that capability: 0 is the
// free-running clock, which firmware may lack, and 1 is firmware's own choice.
func timestampFormat(adapter *mlx5.Device, capability prm.Field) uint32 {
	return min(capability.Get(adapter.Caps().Page(prm.CapTypeGeneral)), 1)
}
